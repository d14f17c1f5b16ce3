"""One outcome on one split: every rule's held-out forecasts, and how good they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from leak.errors import LeakError
from leak.rules.board import Board
from leak.rules.fitting import Fit, Training
from leak.rules.folds import Folds
from leak.rules.records import Split
from leak.rules.spec import Entered
from leak.stats.ranks import Floats, Ints

CELLS_PER_BATCH = 1_000_000  # folds × rows
MOST_WORK = 300_000_000  # folds × rows: some minutes
BEST = ""  # the name of whichever rule a fold's training rows favour


@dataclass(frozen=True, eq=False)
class Forecasts:
    """NaN where a cell is not scored."""

    board: Board
    scores: Floats  # (replicates, rows)
    values: Floats  # (rows,), in the outcome's units

    @cached_property
    def rho(self) -> Floats:
        """(replicates, behaviours). A constant forecast scores 0, and a constant outcome NaN."""
        return self._correlations(self.scores)

    @cached_property
    def pooled_rho(self) -> Floats:
        """(behaviours,): of the forecasts as they stand, each with its fold's mean."""
        return np.asarray(self._correlations(self.values[None])[0])

    def _correlations(self, forecasts: Floats) -> Floats:
        each = []
        for behavior in range(self.board.behaviors):
            own = self.board.behavior == behavior
            scores = np.round(forecasts[:, own], 10)
            x, y = np.split(_ranks(np.vstack([scores, np.where(np.isnan(scores), np.nan, self.board.y[own])])), 2)
            xx, yy = np.square(x).sum(axis=1), np.square(y).sum(axis=1)
            each.append((x * y).sum(axis=1) / np.sqrt(np.where(yy > 0, np.maximum(xx, 1e-9) * yy, np.nan)))
        return np.column_stack(each)

    @cached_property
    def r2(self) -> Floats:
        """(behaviours,)"""
        board = self.board
        cells = [board.scored & (board.behavior == behavior) for behavior in range(board.behaviors)]
        return np.array([_r2(board.y[own], self.values[own]) for own in cells])

    def unexplained(self, other: "Forecasts", behaviors: Sequence[int]) -> float:
        """The share of the other's unexplained variance that these leave. Its R² below 0 counts as 0, as in a gain."""
        own, others = (1 - r2[list(behaviors)].mean() for r2 in (self.r2, np.maximum(other.r2, 0)))
        return float(own / others) if others > 0 else np.nan

    def gain_over(self, other: "Forecasts") -> Floats:
        """A fit to noise scores below 0, since leaving a cell out tilts the fit against it. Beating that is no gain."""
        return np.asarray(np.maximum(self.rho, 0) - np.maximum(other.rho, 0))


def eligible(entrants: Sequence[Entered], split: Split) -> tuple[Entered, ...]:
    return tuple(each for each in entrants if split == "targets" or not each.needs_the_run)


def favourite(entrants: Sequence[Entered], fits: Sequence[Fit]) -> Ints:
    """Each fold's rule. The choice is by forecasts for unseen contexts, of which learned effects know nothing."""
    errors = [
        fit.error + (np.inf if each.rule.learns_contexts else 0) for each, fit in zip(entrants, fits, strict=True)
    ]
    return np.asarray(np.round(errors, 8).argmin(axis=0))


@lru_cache(maxsize=64)
def run_heat(board: Board, entrants: tuple[Entered, ...], split: Split, jackknife: bool) -> dict[str, Forecasts]:
    folds = Folds.of(board, split, jackknife=jackknife)
    if len(folds) * len(board.y) > MOST_WORK:
        raise LeakError(
            f"a contest over {board.contexts} contexts and {len(board.y):,} cells takes {len(folds):,} folds, which is "
            'too many; choose fewer contexts, or split = "sources"'
        )
    results = np.full((len(entrants) + 1, 2, 1 + jackknife * board.contexts, len(board.y)), np.nan)
    step = max(CELLS_PER_BATCH // len(board.y), 1)
    for start in range(0, len(folds), step):
        training = Training(board, folds.training(slice(start, start + step)))
        here = (folds.fold >= start) & (folds.fold < start + step)
        fold, row = folds.fold[here] - start, folds.row[here]
        fits = [training.fit(each) for each in entrants]
        made = np.array([training.forecast(each, fit, fold, row) for each, fit in zip(entrants, fits, strict=True)])
        best = np.take_along_axis(made, favourite(entrants, fits)[None, None, fold], axis=0)
        results[:, :, folds.replicate[here], row] = np.concatenate([made, best])
    names = [*(each.rule.name for each in entrants), BEST]
    return {name: Forecasts(board, scores, values[0]) for name, (scores, values) in zip(names, results, strict=True)}


def _ranks(values: Floats) -> Floats:
    """Centred within each row, and zero where there is no value."""
    ranks = pd.DataFrame(values.T).rank().to_numpy().T
    return np.asarray(np.nan_to_num(ranks - (np.isfinite(values).sum(axis=1, keepdims=True) + 1) / 2))


def _r2(actual: Floats, predicted: Floats) -> float:
    if len(actual) == 0 or np.ptp(actual) == 0:
        return np.nan
    return float(1 - np.square(actual - predicted).mean() / actual.var())
