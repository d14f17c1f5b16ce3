"""The estimate without each unit in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leak.results.decisions import Estimator
from leak.stats.design import Design, DesignKind, Factor
from leak.stats.estimators import correlations, partial_from_gram, residuals
from leak.stats.ranks import Floats, Strata, above_floor, centred_ranks, weight_balance
from leak.stats.uncertainty import Student

MOST_UNITS_RERANKED = 100
CHEAP_TO_RERANK = 50_000  # units × rows
CELLS_PER_BATCH = 250_000


@dataclass(frozen=True, eq=False)
class Jackknifed:
    """A correlation, and for each factor of its design, the same without each unit."""

    estimate: float
    replicates: list[Floats]
    inflation: float = 1.0  # of the deviations, for what was fitted once and not again in each replicate


def is_huge(factor: Factor) -> bool:
    """Ranking again costs units × rows. With so many units a first-order expansion, which costs rows, is as good."""
    return len(factor) > MOST_UNITS_RERANKED and len(factor) * factor.codes.shape[1] > CHEAP_TO_RERANK


def leave_one_out(values: Floats, factor: Factor, estimator: Estimator, strata: Strata) -> Floats:
    """(units,) correlations, NaN where the remaining rows have none."""
    method = expanded if is_huge(factor) else reranked
    return method(values, factor, estimator, strata)


def reranked(values: Floats, factor: Factor, estimator: Estimator, strata: Strata) -> Floats:
    units = np.arange(len(factor))[:, None, None]
    batches = np.array_split(units, min(len(factor), 1 + len(factor) * values.shape[1] // CELLS_PER_BATCH))
    kept = ((factor.codes != batch).all(axis=1).astype(float) for batch in batches)
    return np.concatenate([correlations(values, keep, estimator, strata) for keep in kept])


def expanded(values: Floats, factor: Factor, estimator: Estimator, strata: Strata) -> Floats:
    """From each row's influence on the ranks' covariances: its own product, and its push on the other rows' ranks."""
    rows = values.shape[1]
    if estimator != "textbook" and len(values) > 2:
        values = residuals(values, np.ones((1, rows)), estimator, strata)[0]
    ranks = np.stack([centred_ranks(column, strata) for column in values]) / rows
    push = strata.centred(np.stack([-weight_balance(column, ranks, strata) for column in values]))
    push *= strata.stretch(np.ones(rows)) / rows
    influence = (ranks[:, None] * ranks + push + push.transpose(1, 0, 2)).reshape(-1, rows).T
    removed = factor.members @ (influence - influence.mean(axis=0))
    remaining = np.maximum(rows - factor.members.sum(axis=1), 1)
    covariances = ranks @ ranks.T / rows - (removed / remaining[:, None]).reshape(-1, len(ranks), len(ranks))
    # An expansion cannot see that x or y has become constant, so count what is left off each one's commonest value.
    for column in values[:2]:
        unusual = (above_floor(column) != 0).astype(float)
        covariances[factor.members @ unusual == unusual.sum()] = 0
    return partial_from_gram(covariances)


def by_row(values: Floats, estimator: Estimator, strata: Strata) -> Floats:
    """(rows,) correlations, without each row in turn."""
    rows = values.shape[1]
    return expanded(values, Factor("rows", [""] * rows, np.arange(rows)[None]), estimator, strata)


def deviations(replicates: Floats) -> Floats:
    """The terms whose squares sum to the jackknife's variance."""
    return np.asarray((replicates - replicates.mean()) * math.sqrt(1 - 1 / len(replicates)))


def jackknife_spread(
    design: Design,
    each: Sequence[Floats],
    independent: float,
    off_floor: float = 1.0,
    controls: int = 0,
    *,
    runs_high: bool = True,
) -> tuple[float, float] | None:
    """The standard error and its degrees of freedom, from each factor's deviations. None where some are NaN."""
    jackknives, units = [np.array(terms @ terms) for terms in each], [len(factor) for factor in design.factors]
    if np.isnan(jackknives).any() or min(units) < 2:
        return None
    if np.max(jackknives) < 1e-12:
        # A perfect ordering survives every deletion, which is no proof of precision: count each unit as one row.
        return math.sqrt(1 / max(min(units) - 3 - controls, 1)), min(units) - 1
    # That of independent rows runs high only for one correlation that is ranked again.
    kind = "families" if design.kind == "independent" and not runs_high else design.kind
    variance, df = combine(kind, jackknives, units, independent, off_floor)
    return math.sqrt(variance), float(df)


def wary_of_a_giant(design: Design, estimate: Student) -> Student | None:
    """Where one unit holds most of the rows, the jackknife rests on it, and has few degrees of freedom."""
    df = min(filter(None, (factor.uneven_df for factor in design.factors)), default=math.inf)
    return replace(estimate, df=df) if df < estimate.df < math.inf else None


def combine(
    kind: DesignKind, jackknives: Sequence[Floats], units: Sequence[int], independent: float, off_floor: float = 1.0
) -> tuple[Floats, Floats]:
    """Elementwise in the jackknife variances, so that power can average this very rule over their distribution.

    `independent` is the variance that as many independent rows would have. `off_floor` is the share of the scarcest
    units that hold anything but a column's commonest value.
    """
    fewest = min(units)
    if kind in ("independent", "families"):
        # Over few rows the jackknife runs high. On a floor it rests on the few units that rise above it.
        excess = 3 * off_floor / fewest if kind == "independent" else 0
        return jackknives[0] * (1 - excess), np.full_like(jackknives[0], min(fewest, 2 * off_floor * fewest) - 1)
    # Every factor's jackknife holds the cells' own noise, and a matrix's holds it twice: once for each side.
    repeats = 2 if kind == "matrix" and len(units) == 1 else 1
    variance = independent + np.sum([np.maximum(each - repeats * independent, 0) for each in jackknives], axis=0)
    # Satterthwaite's: where the many targets make most of the variance, the few sources do not set its precision.
    doubt = np.sum([np.maximum(each, independent) ** 2 / (n - 1) for each, n in zip(jackknives, units, strict=True)], 0)
    return variance, np.clip(variance**2 / doubt, fewest - 1, max(units) - 1)
