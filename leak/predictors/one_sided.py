"""Features of one context: a source's breadth, or a target's receptivity."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leak.predictors.centroids import centroid_in_words, centroid_needs, centroids
from leak.predictors.plan import Column, Plan, pairs, places
from leak.predictors.readings import Readings
from leak.predictors.recipes import CentroidNorm, FromContext, Recipe, Side
from leak.study.stimuli import Panel


def plan_from_context(recipe: FromContext, panel: Panel, plan_for: Callable[[Recipe, Panel], Plan]) -> Plan:
    anchor = panel.context(recipe.context).name
    inner = plan_for(recipe.of, panel.model_copy(update={"sources": (anchor,)}))

    def compute(readings: Readings) -> Column:
        column = inner.compute(readings)
        words = f"With {anchor} in the source's place and the {recipe.side} in the target's: {column.words}"
        return Column(_of_side(panel, recipe.side, column.frame["value"].to_numpy()), words, column.prompt)

    return Plan(inner.needs, compute)


def plan_centroid_norm(recipe: CentroidNorm, panel: Panel) -> Plan:
    needs = centroid_needs(recipe, panel)

    def compute(readings: Readings) -> Column:
        norms = np.linalg.norm(centroids(recipe, needs, readings), axis=1)
        words = f"‖c‖, the length of the {recipe.side}'s centroid. {centroid_in_words(recipe, needs)}."
        return Column(_of_side(panel, recipe.side, norms), words, readings.prompt(needs[0]))

    return Plan(needs, compute)


def _of_side(panel: Panel, side: Side, values: NDArray[np.float64]) -> pd.DataFrame:
    return pairs(panel, values if side == "target" else values[places(panel, panel.source_names), None])
