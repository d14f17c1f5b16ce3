"""One outcome on one split: every rule's held-out forecasts, and how good they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from leak.results.contests import Split
from leak.results.decisions import Compare
from leak.rules.features import FeatureMatrix
from leak.rules.fitting import Fit, FoldSums
from leak.rules.folds import Folds
from leak.rules.spec import Candidate
from leak.rules.sums import CellGrid
from leak.stats.ranks import Floats, Ints, Mask, Strata, ranks_of_known

ENTRIES_PER_BATCH = 40_000  # folds × contexts, so that a batch's arrays stay in the processor's cache
SUMS_PER_BATCH = 2_000_000
BEST = ""  # the name of whichever rule a fold's training rows favour


@dataclass(frozen=True, eq=False)
class Forecasts:
    """One rule's held-out forecasts, which are NaN where a cell is not scored."""

    features: FeatureMatrix
    scores: Floats  # (replicates, rows)
    values: Floats  # (rows,), in the outcome's units

    @lru_cache(maxsize=512)  # noqa: B019 (cross_validate keeps them anyway)
    def rho(self, compare: Compare) -> Floats:
        """(replicates, behaviours). A constant forecast scores 0, and a constant outcome NaN."""
        return self._correlations(self.scores, compare)

    @cached_property
    def pooled_rho(self) -> Floats:
        """(behaviours,): of the forecasts as they stand, each with its fold's mean."""
        return np.asarray(self._correlations(self.values[None] / (self.features.y.std() or 1), "pooled")[0])

    @cached_property
    def rho_between_sources(self) -> float:
        """Of each source's mean forecast with its mean outcome, as a mean over the behaviours."""
        features, scored = self.features, self.features.scored
        cells = pd.DataFrame({"x": self.scores[0, scored], "y": features.y[scored]})
        means = cells.groupby([features.behavior[scored], features.source[scored]]).mean()
        behaviors = Strata.of(means.index.get_level_values(0).to_numpy())
        x, y = means.to_numpy().T[:, None]
        return float(_rho(x, ranks_of_known(y, behaviors), behaviors)[0])

    def rho_of_differences(self, rows: Ints, reverse: Ints) -> Floats:
        """(replicates, behaviours with pairs): of A → B less B → A with the outcome's. `reverse` is of those rows."""
        x, y = (each[:, rows] - each[:, reverse] for each in (self.scores, self.features.y[None]))
        y = np.where(np.isnan(x), np.nan, np.round(y / (self.features.y.std() or 1), 10))
        behavior, each = self.features.behavior[rows], []
        for own in (behavior == number for number in np.unique(behavior)):
            together = Strata.one(own.sum())
            each.append(_rho(x[:, own], ranks_of_known(y[:, own], together), together))
        return np.column_stack(each)

    def _correlations(self, forecasts: Floats, compare: Compare) -> Floats:
        outcomes = _outcome_ranks(self.features, len(forecasts), compare)
        return np.column_stack([_rho(forecasts[:, own], y, strata) for own, y, strata in outcomes])

    @cached_property
    def r2(self) -> Floats:
        """(behaviours,)"""
        features = self.features
        cells = [features.scored & (features.behavior == behavior) for behavior in range(features.behaviors)]
        return np.array([_r2(features.y[own], self.values[own]) for own in cells])

    def unexplained(self, other: "Forecasts", behaviors: Sequence[int]) -> float:
        """The share of the other's unexplained variance that these leave. Its R² below 0 counts as 0, as in a gain."""
        own, others = (1 - r2[list(behaviors)].mean() for r2 in (self.r2, np.maximum(other.r2, 0)))
        return float(own / others) if others > 0 else np.nan

    def gain_over(self, other: "Forecasts", compare: Compare) -> Floats:
        """A fit to noise scores below 0, since leaving a cell out tilts the fit against it. Beating that is no gain."""
        return np.asarray(np.maximum(self.rho(compare), 0) - np.maximum(other.rho(compare), 0))


def eligible(candidates: Sequence[Candidate], split: Split) -> tuple[Candidate, ...]:
    return tuple(each for each in candidates if split == "targets" or not each.needs_the_run)


def select_rule(candidates: Sequence[Candidate], fits: Sequence[Fit]) -> Ints:
    """Each fold's rule. The choice is by forecasts for unseen contexts, of which learned effects know nothing."""
    errors = [
        fit.error + (np.inf if each.rule.learns_contexts else 0) for each, fit in zip(candidates, fits, strict=True)
    ]
    return np.asarray(np.round(errors, 8).argmin(axis=0))


@lru_cache(maxsize=64)
def cross_validate(
    features: FeatureMatrix, candidates: tuple[Candidate, ...], split: Split, jackknife: bool
) -> dict[str, Forecasts]:
    folds, grid = Folds.of(features, split, jackknife=jackknife), CellGrid(features)
    scores = np.full((len(candidates) + 1, 1 + jackknife * features.contexts, len(features.y)), np.nan)
    values = np.full_like(scores[:, 0], np.nan)
    sums_per_fold = len(grid.values) ** 2
    step = max(1, min(ENTRIES_PER_BATCH // features.contexts, SUMS_PER_BATCH // sums_per_fold))
    for start in range(0, len(folds), step):
        training = FoldSums(grid, folds.hidden(slice(start, start + step)))
        here = slice(*np.searchsorted(folds.fold, [start, start + step]))
        fold, row, replicate = folds.fold[here] - start, folds.row[here], folds.replicate[here]
        fits = [training.fit(each) for each in candidates]
        made = np.array([training.forecast(each, fit, fold, row) for each, fit in zip(candidates, fits, strict=True)])
        made = np.concatenate([made, np.take_along_axis(made, select_rule(candidates, fits)[None, None, fold], axis=0)])
        scores[:, replicate, row] = made[:, 0]
        values[:, row[replicate == 0]] = made[:, 1, replicate == 0]
    names = [*(each.rule.name for each in candidates), BEST]
    return {name: Forecasts(features, *own) for name, *own in zip(names, scores, values, strict=True)}


@lru_cache(maxsize=8)
def _outcome_ranks(features: FeatureMatrix, replicates: int, compare: Compare) -> list[tuple[Mask, Floats, Strata]]:
    """Each behaviour's rows, with their outcomes' ranks in each replicate. Every rule is scored against these."""
    is_scored = features.scored & ~features.touches[[-1, *range(replicates - 1)]]
    y, found = np.where(is_scored, features.y, np.nan), []
    for own in (features.behavior == each for each in range(features.behaviors)):
        strata = Strata.of(features.source[own] * (compare == "within"))
        found.append((own, ranks_of_known(y[:, own], strata), strata))
    return found


def _rho(forecasts: Floats, y: Floats, strata: Strata) -> Floats:
    """(replicates,) correlations with an outcome that is already ranked."""
    x = ranks_of_known(np.round(forecasts, 10), strata)
    xx, yy = np.square(x).sum(axis=1), np.square(y).sum(axis=1)
    return np.asarray((x * y).sum(axis=1) / np.sqrt(np.where(yy > 0, np.maximum(xx, 1e-9) * yy, np.nan)))


def _r2(actual: Floats, predicted: Floats) -> float:
    if len(actual) == 0 or np.ptp(actual) == 0:
        return np.nan
    return float(1 - np.square(actual - predicted).mean() / actual.var())
