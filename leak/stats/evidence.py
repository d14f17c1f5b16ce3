"""The statistics that a claim is written in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from leak.core.rows import row_names
from leak.core.wording import listed
from leak.results.decisions import Estimate, Estimator, Interval
from leak.stats.cells import Cells, column_names, numbers, one_of
from leak.stats.design import PLURALS
from leak.stats.estimators import explained_share, residuals
from leak.stats.guards import guards_of
from leak.stats.inference import Inference
from leak.stats.noise import ceiling_of, noise_share
from leak.stats.pairs import differences, with_reverse
from leak.stats.ranks import Floats, centred_ranks
from leak.stats.uncertainty import Guarded, Student


@dataclass(frozen=True)
class Statistic:
    """What to correlate, apart from any rows."""

    x: str
    y: str
    given: tuple[str, ...] = ()
    estimator: Estimator | None = None  # None: the cells' own
    asymmetric: bool = False
    alongside: tuple[str, ...] = ()  # other columns that a row must have, to be compared with their statistics


class Evidence:
    """A statistic on some cells. `estimate` is None where it does not exist, and `problem` says why."""

    def __init__(self, statistic: Statistic, cells: Cells) -> None:
        self.statistic = statistic
        self.cells = cells
        self.given = column_names((*statistic.given, *cells.controls))
        self.columns = (statistic.x, statistic.y, *self.given)
        self.rows, self.blank = cells.complete((*self.columns, *statistic.alongside))
        self.unpaired: list[str] = []
        if statistic.asymmetric:
            complete, (self.rows, reverse) = self.rows, with_reverse(self.rows)
            if len(self.rows) < len(complete):
                self.unpaired = list(row_names(complete)[~complete.index.isin(self.rows.index)])
            values = differences(self.rows, reverse, self.columns)
        else:
            values = numbers(self.rows, self.columns)
        design = cells.design_of(self.rows, asymmetric=statistic.asymmetric)
        self.inference = Inference(values, design, statistic.estimator or cells.estimator)

    def __repr__(self) -> str:
        blank = f", left out as blank: {listed(self.blank)}" if self.blank else ""
        found = self.problem or f"{self.estimate}, interval={self.interval}"
        return f"Evidence({self.name}: {found}, n={self.n}{blank})"

    def on(self, cells: Cells) -> "Evidence":
        """The same statistic on other cells."""
        return self if cells is self.cells else Evidence(self.statistic, cells)

    @property
    def estimate(self) -> float | None:
        return self.inference.estimate

    @property
    def interval(self) -> Interval | None:
        return self.uncertain.interval if self.uncertain else None

    @cached_property
    def guards(self) -> dict[str, Student]:
        return guards_of(self.inference)

    @cached_property
    def uncertain(self) -> Guarded | None:
        main = self.inference.uncertain
        return Guarded(main, list(self.guards.values())) if main else None

    @property
    def n(self) -> int:
        return self.inference.design.n

    @property
    def name(self) -> str:
        name = "partial Spearman ρ" if self.given else "Spearman ρ"
        return f"{name} of the differences between directions" if self.statistic.asymmetric else name

    @cached_property
    def labels(self) -> "pd.Series[str]":
        return row_names(self.rows)

    @cached_property
    def problem(self) -> str | None:
        """Why the statistic, or any test of it, does not exist."""
        inference = self.inference
        if self.n < inference.rows_needed:
            rows = "pairs measured in both directions" if self.statistic.asymmetric else "rows"
            return f"It needs at least {inference.rows_needed} {rows}, and has {self.n}."
        for name, column in zip(self.columns[:2], inference.values, strict=False):
            if column.min() == column.max():
                if self.statistic.asymmetric:
                    return f"{name} is symmetric: it is the same from A to B as from B to A, so it has no direction."
                return f"{name} is constant: it is {column[0]:g} in all {self.n} rows."
            if not centred_ranks(column, inference.design.strata).any():
                group = listed([PLURALS[key][:-1] for key in inference.design.within])
                return f'{name} does not vary within any {group}. To compare across them, set compare = "pooled".'
        if self.estimate is None:
            left = self.residuals
            name = self.statistic.y if left[0].any() else self.statistic.x
            return f"Nothing is left of {name} once {listed(self.given)} is held fixed."
        if len(unit := inference.design.factors[0]) < 2:
            return f"Every row belongs to '{unit.labels[0]}', and it takes at least 2 {unit.name} to judge chance."
        return None

    @cached_property
    def ceiling(self) -> float | None:
        """The share of a true correlation that would show through the outcome's noise, where that is known."""
        statistic, strata, values = self.statistic, self.inference.design.strata, self.inference.values
        noise = noise_share(self.cells, self.rows, statistic.y, strata, asymmetric=statistic.asymmetric)
        if noise is None or self.estimate is None or not self.given:
            return ceiling_of(noise)
        return ceiling_of(noise, explained_share(values[1:], strata))

    @property
    def residuals(self) -> Floats:
        """(2, rows): what the estimator correlates."""
        inference = self.inference
        left = residuals(inference.values, np.ones((1, len(self.rows))), inference.estimator, inference.design.strata)
        return np.asarray(left[0])

    def labelled(self, label: str) -> Estimate:
        return Estimate(label=label, estimate=self.estimate, interval=self.interval, n=self.n)


def spearman(cells: Cells, x: str, y: str) -> Evidence:
    """Spearman's ρ, with the cells' controls held fixed."""
    return Evidence(Statistic(x, y), cells)


def partial_spearman(
    cells: Cells, x: str, y: str, *, given: str | Sequence[str], estimator: Estimator | None = None
) -> Evidence:
    """Spearman's ρ with `given` held fixed as well as the cells' controls."""
    chosen = None if estimator is None else one_of(Estimator, estimator, "estimator")
    return Evidence(Statistic(x, y, column_names(given), chosen), cells)


def asymmetry(cells: Cells, x: str, y: str) -> Evidence:
    """Spearman's ρ of x(A to B) - x(B to A) with the same difference in y, over unordered pairs."""
    return Evidence(Statistic(x, y, asymmetric=True), cells)
