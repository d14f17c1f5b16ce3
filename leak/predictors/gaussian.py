"""KL between Gaussians fitted to two contexts' activations."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from leak.errors import LeakError
from leak.predictors.centroids import activation_needs
from leak.predictors.plan import Column, Plan, pairs, places, where_read
from leak.predictors.readings import Readings
from leak.predictors.recipes import GaussianKL
from leak.study.stimuli import Panel

RIDGE = 1e-6
DIRECTIONS = {
    "source_to_target": "KL(source ‖ target)",
    "target_to_source": "KL(target ‖ source)",
    "symmetric": "The mean of the two directions of KL",
}

Matrix = NDArray[np.float64]


def in_direction(direction: str, forward: Matrix, backward: Matrix) -> Matrix:
    return {"source_to_target": forward, "target_to_source": backward, "symmetric": (forward + backward) / 2}[direction]


def plan_gaussian_kl(recipe: GaussianKL, panel: Panel) -> Plan:
    needs = activation_needs(recipe, panel)
    probes = len(needs[0].questions)
    if probes <= recipe.components:
        raise LeakError(f"a covariance of {recipe.components} components needs more probes than that, not {probes}")
    sources = places(panel, panel.source_names)

    def compute(readings: Readings) -> Column:
        clouds = [readings.states(need) for need in needs]
        kl = np.zeros((len(clouds), len(clouds)))
        unordered = {(min(pair), max(pair)) for pair in product(sources, range(len(clouds))) if pair[0] != pair[1]}
        for done, (one, other) in enumerate(sorted(unordered), start=1):
            kl[one, other], kl[other, one] = gaussian_kls(clouds[one], clouds[other], recipe.components)
            readings.progress("Fitting Gaussians", done, len(unordered))
        words = (
            f"{DIRECTIONS[recipe.direction]} between Gaussians with full covariance, fitted to the "
            f"{where_read(recipe)} over {probes} probes, in the pair's top {recipe.components} principal components; "
            "in nats."
        )
        values = in_direction(recipe.direction, kl, kl.T)[sources]
        return Column(pairs(panel, values), words, readings.prompt(needs[sources[0]]))

    return Plan(needs, compute)


def gaussian_kls(one: NDArray[np.float32], other: NDArray[np.float32], components: int) -> tuple[float, float]:
    """KL(one ‖ other) and KL(other ‖ one), for clouds of shape (probes, width)."""
    from scipy.linalg import eigh

    stack = np.concatenate([one, other], dtype=np.float64)
    stack -= stack.mean(axis=0)
    if components > stack.shape[1]:
        raise LeakError(f"it asks for {components} components of activations that have {stack.shape[1]}")
    # The top of the smaller Gram matrix costs a fraction of a full SVD.
    wide = stack.shape[1] > len(stack)
    gram = stack @ stack.T if wide else stack.T @ stack
    variances, axes = eigh(gram, subset_by_index=(len(gram) - components, len(gram) - 1))
    scores = axes * np.sqrt(variances.clip(min=0)) if wide else stack @ axes
    first, second = scores[: len(one)], scores[len(one) :]
    return _kl(first, second), _kl(second, first)


def _kl(one: Matrix, other: Matrix) -> float:
    size = one.shape[1]
    own, others = (np.cov(cloud, rowvar=False) + RIDGE * np.eye(size) for cloud in (one, other))
    gap = other.mean(axis=0) - one.mean(axis=0)
    spread = np.trace(np.linalg.solve(others, own)) + gap @ np.linalg.solve(others, gap)
    return max(0.0, float(spread - size + np.linalg.slogdet(others)[1] - np.linalg.slogdet(own)[1]) / 2)
