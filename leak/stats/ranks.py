"""Ranks, and the ties that float arithmetic would break."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

ROUNDING = 16 * np.finfo(np.float64).eps


def weight_below(values: Floats, weights: Floats) -> Floats:
    """For each of N values, the weight of the smaller ones plus half that of the equal ones. Weights are (B, N).

    With weights of 0 and 1 this is the midrank within each of B subsets, less a half, from a single sort.
    """
    level = np.unique(values, return_inverse=True)[1]
    below = np.empty_like(weights)
    # One subset at a time stays in the processor's cache, which beats a single pass over them all.
    for own, out in zip(weights, below, strict=True):
        tied = np.bincount(level, own)
        out[:] = (tied.cumsum() - tied / 2)[level]
    return below


def centred_ranks(values: Floats) -> Floats:
    ranks: Floats = weight_below(values, np.ones((1, len(values))))[0] - len(values) / 2
    return ranks


def above_floor(values: Floats) -> Floats:
    """Each value less the commonest one."""
    levels, counts = np.unique(values, return_counts=True)
    lifted: Floats = values - levels[counts.argmax()]
    return lifted


def restore_ties(values: Floats, magnitudes: Floats) -> Floats:
    """Make equal again the values that differ only by the rounding of sums of terms as large as `magnitudes`."""
    order = np.argsort(values)
    ordered, slack = values[order], ROUNDING * magnitudes[order]
    with np.errstate(invalid="ignore"):
        gaps = np.diff(ordered, prepend=np.nan)
    tied = np.isfinite(gaps) & (gaps <= np.maximum(slack, np.roll(slack, 1)))
    restored = np.empty_like(values)
    restored[order] = ordered[~tied][np.cumsum(~tied) - 1]
    return restored


def largest_correlation(x: Floats, y: Floats, sign: int) -> float:
    """The largest Spearman correlation of that sign that the ties in x and y allow."""
    a, b = np.sort(centred_ranks(x)), np.sort(sign * centred_ranks(y))
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))
