"""Cosines between the mean activations of contexts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from leak.errors import LeakError
from leak.predictors.needs import Need
from leak.predictors.plan import Column, Plan, cosines, pairs, places, questions_of, where_read
from leak.predictors.readings import Readings, prompt_key
from leak.predictors.recipes import ActivationRecipe, CentroidRecipe, Cosine, MidpointCosine
from leak.study.stimuli import Panel


def activation_needs(recipe: ActivationRecipe, panel: Panel) -> list[Need]:
    questions = questions_of(recipe, panel)
    return [Need(context, questions, recipe.layer, recipe.position) for context in panel.contexts]


def centroid_needs(recipe: CentroidRecipe, panel: Panel) -> list[Need]:
    needs = activation_needs(recipe, panel)
    if recipe.center == "panel" and len({prompt_key(context) for context in panel.contexts}) < 2:
        raise LeakError('centring leaves nothing of a single prompt; add contexts, or set center = "none"')
    return needs


def centroid_in_words(recipe: CentroidRecipe, needs: Sequence[Need]) -> str:
    centring = f"less the mean centroid of the {len(needs)} contexts" if recipe.center == "panel" else "not centred"
    return f"A centroid is the {where_read(recipe)}, averaged over {len(needs[0].questions)} probes, {centring}"


def centroids(recipe: CentroidRecipe, needs: Sequence[Need], readings: Readings) -> NDArray[np.float64]:
    """(contexts, width)"""
    return centred(recipe, np.stack([readings.states(need).mean(axis=0, dtype=np.float64) for need in needs]))


def centred(recipe: CentroidRecipe, means: NDArray[np.float64]) -> NDArray[np.float64]:
    return means - means.mean(axis=0) if recipe.center == "panel" else means


def check_trained(recipe: CentroidRecipe, panel: Panel) -> None:
    if not isinstance(recipe, Cosine) and not panel.trained:
        raise LeakError("it needs panel.trained, the contexts that were trained on")
    if recipe.center == "panel" and isinstance(recipe, MidpointCosine) and set(panel.trained) == set(panel.names):
        raise LeakError("every context is in panel.trained, so their centred midpoint is zero")


def centroid_cosines(
    recipe: CentroidRecipe, points: NDArray[np.float64], panel: Panel
) -> tuple[NDArray[np.float64], str]:
    """The values, and what they are."""
    if isinstance(recipe, Cosine):
        sources = points[places(panel, panel.source_names)]
        return cosines(sources, points), "Cosine between the source's centroid and the target's"
    trained, whose = points[places(panel, panel.trained)], f"the trained contexts ({', '.join(panel.trained)})"
    if isinstance(recipe, MidpointCosine):
        values = cosines(trained.mean(axis=0, keepdims=True), points)
        return values, f"Cosine between the target's centroid and the mean centroid of {whose}"
    return cosines(trained, points).mean(axis=0), f"Mean cosine between the target's centroid and those of {whose}"


def plan_centroid_cosine(recipe: CentroidRecipe, panel: Panel) -> Plan:
    needs, sources = centroid_needs(recipe, panel), places(panel, panel.source_names)
    check_trained(recipe, panel)

    def compute(readings: Readings) -> Column:
        values, what = centroid_cosines(recipe, centroids(recipe, needs, readings), panel)
        how = centroid_in_words(recipe, needs)
        return Column(pairs(panel, values), f"{what}. {how}.", readings.prompt(needs[sources[0]]))

    return Plan(needs, compute)
