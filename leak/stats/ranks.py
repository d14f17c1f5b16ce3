"""Ranks, and the ties that float arithmetic would break."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

ROUNDING = 16 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Strata:
    """The groups of rows within which values are ranked."""

    codes: Ints  # from 0, with none missing

    @classmethod
    def of(cls, *keys: Ints) -> "Strata":
        """One for each combination of these codes that occurs."""
        return cls(np.unique(np.ravel_multi_index(keys, [each.max() + 1 for each in keys]), return_inverse=True)[1])

    @classmethod
    def one(cls, rows: int) -> "Strata":
        return cls(np.zeros(rows, dtype=np.intp))

    def __len__(self) -> int:
        return max(len(self.sizes), 1)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @property
    def rows(self) -> list[Ints]:
        return np.split(np.argsort(self.codes, kind="stable"), self.sizes.cumsum()[:-1])

    def sums(self, values: Floats) -> Floats:
        """From (..., rows) to the same shape, with the sum over its stratum in each place."""
        if len(self) == 1:
            return np.broadcast_to(values.sum(axis=-1, keepdims=True), values.shape)
        sums = np.stack([np.bincount(self.codes, row) for row in values.reshape(-1, len(self.codes))])
        return np.asarray(sums[:, self.codes].reshape(values.shape))

    def centred(self, values: Floats) -> Floats:
        return values - self.sums(values) / self.sizes[self.codes]

    def stretch(self, keep: Floats) -> Floats:
        """What gives the ranks of every stratum one range, among the (..., rows) that are kept."""
        return np.asarray(keep.sum(axis=-1, keepdims=True) / len(self) / np.maximum(self.sums(keep), 1))


def weight_balance(values: Floats, weights: Floats, strata: Strata) -> Floats:
    """For each of N values, half the weight of its stratum's smaller ones less half that of its larger ones.

    Weights are (B, N). With weights of 0 and 1 this is the centred midrank in each of B subsets, from a single sort.
    """
    level = np.unique(values, return_inverse=True)[1]
    if len(strata) > 1:
        level = np.unique(strata.codes * len(values) + level, return_inverse=True)[1]
    balance = np.empty_like(weights)
    # One subset at a time stays in the processor's cache, which beats a single pass over them all.
    for own, out in zip(weights, balance, strict=True):
        out[:] = _middles(level, own) - (_middles(strata.codes, own) if len(strata) > 1 else own.sum() / 2)
    return balance


def _middles(codes: Ints, weights: Floats) -> Floats:
    each = np.bincount(codes, weights)
    return np.asarray((each.cumsum() - each / 2)[codes])


def centred_ranks(values: Floats, strata: Strata | None = None) -> Floats:
    strata, everything = strata or Strata.one(len(values)), np.ones((1, len(values)))
    ranks: Floats = (weight_balance(values, everything, strata) * strata.stretch(everything))[0]
    return ranks


def ranks_of_known(values: Floats, strata: Strata) -> Floats:
    """The same for each row of (B, N) values, and zero where a value is NaN."""
    known, frame = np.isfinite(values).astype(float), pd.DataFrame(values.T)
    ranks = (frame.groupby(strata.codes) if len(strata) > 1 else frame).rank().to_numpy().T
    return np.asarray(np.nan_to_num(ranks - (strata.sums(known) + 1) / 2) * strata.stretch(known))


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


def largest_correlation(x: Floats, y: Floats, sign: int, strata: Strata) -> float:
    """The largest Spearman correlation of that sign that the ties in x and y allow."""
    ranks = centred_ranks(x, strata), sign * centred_ranks(y, strata)
    a, b = (each[np.lexsort((each, strata.codes))] for each in ranks)
    return float(a @ b / np.sqrt((a @ a) * (b @ b)))
