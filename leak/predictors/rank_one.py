"""How much of a rank-one update, keyed on the source's centroid, reaches the target."""

import numpy as np
from numpy.typing import NDArray

from leak.predictors.behavioral import slots_in_words
from leak.predictors.centroids import centroid_in_words, centroid_needs, centroids
from leak.predictors.plan import Column, Plan, pairs, places, triples, unit_length
from leak.predictors.readings import Readings
from leak.predictors.recipes import RankOne
from leak.predictors.training import Training, required
from leak.study.stimuli import Panel

Matrix = NDArray[np.float64]


def plan_rank_one(recipe: RankOne, panel: Panel, training: Training | None) -> Plan:
    needs, sources = centroid_needs(recipe, panel), places(panel, panel.source_names)
    questions = required(training).questions_for(recipe) if recipe.behavior else ()

    def compute(readings: Readings) -> Column:
        points = centroids(recipe, needs, readings)
        keys, formula, notes = points[sources], "⟨c_s, c_t⟩ / ‖c_s‖²", centroid_in_words(recipe, needs)
        if recipe.whiten:
            cloud = np.concatenate([readings.states(need) for need in needs], dtype=np.float64)
            covariance, share = shrunk_covariance(cloud - cloud.mean(axis=0) if recipe.center == "panel" else cloud)
            keys, formula = np.linalg.solve(covariance, keys.T).T.astype(np.float64), "c_sᵀΣ⁻¹c_t / c_sᵀΣ⁻¹c_s"
            notes += f". Σ is the second moment of all {len(cloud)} activations, shrunk by {share:.2g} (Ledoit-Wolf)"
        products = np.stack([(points * key).sum(axis=1) for key in keys])
        with np.errstate(invalid="ignore"):
            gains = products / products[range(len(sources)), sources][:, None]
        prompt = readings.prompt(needs[sources[0]])
        if not (recipe.behavior and training):
            return Column(
                pairs(panel, gains), f"{formula}, of the source's and the target's centroids. {notes}.", prompt
            )
        shifts = readings.slot_shifts(panel.contexts, questions, training, recipe.max_new_tokens)[:, recipe.layer]
        factors = (shifts[sources] * unit_length(shifts.mean(axis=0))).sum(axis=-1)
        words = (
            f"(rᵀδ) {formula}. {notes}. δ is that block's output in the source at the behaviour's last token, less "
            f"that at the token written otherwise, over {len(questions)} training questions "
            f"({slots_in_words(training, recipe.max_new_tokens)}); r is the direction of all the contexts' mean δ."
        )
        return Column(triples(panel, training, gains[..., None] * factors[:, None]), words, prompt)

    return Plan(needs, compute)


def shrunk_covariance(rows: Matrix) -> tuple[Matrix, float]:
    """The second moment of the rows, moved towards a multiple of I by the share of Ledoit and Wolf (2004)."""
    count, width = rows.shape
    moment = rows.T @ rows / count
    sphere = np.trace(moment) / width * np.eye(width)
    noise = (((rows**2).sum(axis=1) ** 2).mean() - (moment**2).sum()) / count
    # Two centred rows show no noise at all, and would leave the matrix singular.
    share = float(np.clip(noise / ((moment - sphere) ** 2).sum(), 1e-6, 1))
    return (1 - share) * moment + share * sphere, share
