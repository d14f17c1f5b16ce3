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
    means = np.stack([readings.states(need).mean(axis=0, dtype=np.float64) for need in needs])
    return means - means.mean(axis=0) if recipe.center == "panel" else means


def plan_centroid_cosine(recipe: CentroidRecipe, panel: Panel) -> Plan:
    needs = centroid_needs(recipe, panel)
    if not isinstance(recipe, Cosine) and not panel.trained:
        raise LeakError("it needs panel.trained, the contexts that were trained on")
    if recipe.center == "panel" and isinstance(recipe, MidpointCosine) and set(panel.trained) == set(panel.names):
        raise LeakError("every context is in panel.trained, so their centred midpoint is zero")
    sources, trained = places(panel, panel.source_names), places(panel, panel.trained)

    def compute(readings: Readings) -> Column:
        points = centroids(recipe, needs, readings)
        names = ", ".join(panel.trained)
        if isinstance(recipe, Cosine):
            values, what = cosines(points[sources], points), "Cosine between the source's centroid and the target's"
        elif isinstance(recipe, MidpointCosine):
            values = cosines(points[trained].mean(axis=0, keepdims=True), points)
            what = f"Cosine between the target's centroid and the mean centroid of the trained contexts ({names})"
        else:
            values = cosines(points[trained], points).mean(axis=0)
            what = f"Mean cosine between the target's centroid and those of the trained contexts ({names})"
        how = centroid_in_words(recipe, needs)
        return Column(pairs(panel, values), f"{what}. {how}.", readings.prompt(needs[sources[0]]))

    return Plan(needs, compute)
