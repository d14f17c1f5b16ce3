"""Spearman's correlation and its three partial forms, on many subsets of the rows at once.

`values` is (columns, N): x, y, then the controls. `keep` is (B, N), with 1 for the rows of each of B subsets.
"""

import numpy as np

from leak.results.decisions import Estimator
from leak.stats.ranks import Floats, Strata, ranks_of_known, weight_balance

# A residual with less than this share of its column's variance is rounding error.
EXPLAINED = 1e-10


def correlations(values: Floats, keep: Floats, estimator: Estimator, strata: Strata) -> Floats:
    """(B,) correlations, NaN where one does not exist."""
    if estimator == "textbook" or len(values) == 2:
        return partial_from_gram(gram(subset_ranks(values, keep, strata)))
    return partial_from_gram(gram(residuals(values, keep, estimator, strata)))


def pearson(values: Floats, strata: Strata) -> float:
    """Pearson's r of all the rows, with each stratum on one scale. NaN where it does not exist."""
    columns = standardised(values, np.ones((1, values.shape[1])), strata)
    variances = strata.sums(columns**2) / strata.sizes[strata.codes]
    return float(partial_from_gram(gram(columns / np.sqrt(np.where(variances > EXPLAINED**2, variances, np.inf))))[0])


def explained_share(values: Floats, strata: Strata) -> float:
    """How much of the first column's ranks the others' explain."""
    products = gram(subset_ranks(values[[0, *range(len(values))]], np.ones((1, values.shape[1])), strata))
    return float((_slopes(products) @ products[:, 2:, :2])[0, 0, 0] / products[0, 0, 0])


def residuals(values: Floats, keep: Floats, estimator: Estimator, strata: Strata) -> Floats:
    """(B, 2, N): what the estimator correlates. A column that the controls explain entirely is all zero."""
    columns = (standardised if estimator == "residuals_then_ranks" else subset_ranks)(values, keep, strata)
    products = gram(columns)
    left = columns[:, :2] - _slopes(products) @ columns[:, 2:]
    variance = np.diagonal(products, axis1=1, axis2=2)[:, :2, None]
    left *= np.square(left).sum(axis=2, keepdims=True) > EXPLAINED * variance
    if estimator == "textbook":
        return left
    # Rounded, so that equal residuals tie whatever the order of the arithmetic.
    rounded = np.where(keep[:, None] > 0, np.round(left / np.sqrt(np.maximum(variance, 1)), 11), np.nan)
    return ranks_of_known(rounded.reshape(-1, keep.shape[1]), strata).reshape(left.shape)


def subset_ranks(values: Floats, keep: Floats, strata: Strata) -> Floats:
    """(B, columns, N) ranks within each subset and stratum, centred, and zero outside the subset."""
    ranks = np.stack([weight_balance(column, keep, strata) for column in values], axis=1)
    ranks *= (keep * strata.stretch(keep) if len(strata) > 1 else keep)[:, None]
    return ranks


def gram(columns: Floats) -> Floats:
    return columns @ columns.transpose(0, 2, 1)


def partial_from_gram(products: Floats) -> Floats:
    """The correlation of the first two columns given the rest, from (B, columns, columns) sums of products."""
    left = products[:, :2, :2] - _slopes(products) @ products[:, 2:, :2]
    xx, yy = left[:, 0, 0], left[:, 1, 1]
    exists = (xx > EXPLAINED * products[:, 0, 0]) & (yy > EXPLAINED * products[:, 1, 1])
    return np.clip(left[:, 0, 1] / np.sqrt(np.where(exists, xx * yy, np.nan)), -1, 1)


def _slopes(products: Floats) -> Floats:
    if products.shape[1] == 2:
        return products[:, :, :0]
    # The pseudo-inverse lets a control be constant, or a copy of another.
    slopes: Floats = products[:, :2, 2:] @ np.linalg.pinv(products[:, 2:, 2:], rcond=EXPLAINED, hermitian=True)
    return slopes


def standardised(values: Floats, keep: Floats, strata: Strata) -> Floats:
    """(B, columns, N) values, centred in each stratum and of unit length in each subset. A constant is all zero."""
    spread = np.ptp(values, axis=1, keepdims=True)
    scaled = (values - values.min(axis=1, keepdims=True)) / np.where(spread > 0, spread, 1) * keep[:, None]
    centred: Floats = scaled - strata.sums(scaled) * (keep / np.maximum(strata.sums(keep), 1))[:, None]
    norms = np.linalg.norm(centred, axis=2, keepdims=True)
    return centred / np.where(norms > EXPLAINED, norms, np.inf)
