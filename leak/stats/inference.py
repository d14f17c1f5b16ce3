"""A correlation's interval and p values under a design."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from leak.results.decisions import Estimator, Interval
from leak.stats.design import Design
from leak.stats.estimators import correlations
from leak.stats.jackknife import Jackknifed, deviations, is_huge, jackknife_spread, leave_one_out
from leak.stats.permutation import permutation_method, permutation_p
from leak.stats.ranks import Floats, above_floor, largest_correlation
from leak.stats.uncertainty import CORRELATION, Student, Uncertain

# The ceiling where about 70% of a column is one value.
LOW_TIE_CEILING = 0.8


@dataclass(frozen=True, eq=False)
class Inference:
    """A correlation and its jackknife. Either may not exist."""

    values: Floats  # (columns, rows), all finite: x, y, then the controls
    design: Design
    estimator: Estimator = "textbook"

    @property
    def controls(self) -> int:
        return len(self.values) - 2

    @property
    def rows_needed(self) -> int:
        return 3 + self.controls + len(self.design.strata)

    @property
    def by_permutation(self) -> bool:
        """Only independent rows with nothing held fixed can be exchanged."""
        return self.design.kind == "independent" and not self.controls and len(self.design.strata) == 1

    @cached_property
    def estimate(self) -> float | None:
        if self.design.n < self.rows_needed:
            return None
        everything = np.ones((1, self.values.shape[1]))
        estimate = correlations(self.values, everything, self.estimator, self.design.strata)[0]
        return None if np.isnan(estimate) else float(estimate)

    @cached_property
    def replicates(self) -> list[Floats]:
        """For each factor, the estimate without each of its units."""
        return [leave_one_out(self.values, each, self.estimator, self.design.strata) for each in self.design.factors]

    @property
    def jackknifed(self) -> Jackknifed:
        return Jackknifed(math.nan if self.estimate is None else self.estimate, self.replicates)

    @cached_property
    def deviations(self) -> list[Floats]:
        return [deviations(self.fisher(replicates)) for replicates in self.replicates]

    @property
    def independent_variance(self) -> float:
        """Of z, if the rows were independent."""
        return 1 / (self.design.n - self.rows_needed + 1)

    @cached_property
    def jackknife(self) -> tuple[float, float] | None:
        """The standard error of z and its degrees of freedom. None where the estimate rests on one unit."""
        return jackknife_spread(self.design, self.deviations, self.independent_variance, self.off_floor, self.controls)

    @cached_property
    def uncertain(self) -> "UncertainCorrelation | None":
        if self.estimate is None:
            return None
        by_formula = (math.sqrt((1 + self.estimate**2 / 2) * self.independent_variance), math.inf)
        if (spread := by_formula if self.by_permutation else self.jackknife) is None:
            return None
        return UncertainCorrelation(self, Student(CORRELATION, float(self.fisher(np.array(self.estimate))), *spread))

    @property
    def interval(self) -> Interval | None:
        return self.uncertain.interval if self.uncertain else None

    @property
    def method(self) -> str:
        if self.uncertain is None:
            return "No interval or p value exists."
        if self.by_permutation:
            return (
                f"The p against no effect comes from {permutation_method(self.values[0], self.values[1])}; "
                "the interval and the test against the smallest effect are Bonett and Wright's."
            )
        expanded = any(map(is_huge, self.design.factors))
        return (
            f"Jackknife of Fisher's z over {self.design.units_in_words}, "
            + ("each left out of both sides, " if self.design.kind == "matrix" else "")
            + ("by a first-order expansion where the units are many" if expanded else "ranking again each time")
            + f"; t with {round(self.uncertain.spread[1], 1):g} degrees of freedom."
        )

    @cached_property
    def off_floor(self) -> float:
        """The share of the scarcest units that hold anything but a column's commonest value."""
        unit = self.design.factors[0]
        holders = min(len(np.unique(unit.codes[0, above_floor(column) != 0])) for column in self.values[:2])
        return max(holders, 1) / len(unit)

    def fisher(self, r: Floats) -> Floats:
        # A perfect correlation counts as half a swap of neighbours short of perfect, which keeps z finite.
        limit = 1 - max(6 / (self.design.n**3 - self.design.n), 1e-12)
        return np.arctanh(np.clip(r, -limit, limit))


@dataclass(frozen=True, eq=False)
class UncertainCorrelation(Uncertain):
    """A correlation's t test, with what ties and permutations change in it."""

    inference: Inference
    z: Student

    @property
    def value(self) -> float:
        return self.inference.estimate or 0.0

    @property
    def spread(self) -> tuple[float, float]:
        return self.z.spread

    def p_effect(self, sign: int, level: float | None = None) -> float:
        if self.inference.by_permutation:
            return permutation_p(self.inference.values[0], self.inference.values[1], sign, level)
        return max(self.z.p_effect(sign), self._rarest_pairing)

    def p_smaller(self, sign: int, bound: float) -> float:
        return self._widened(sign).p_smaller(sign, bound)

    def limit(self, side: int, level: float) -> float:
        is_outer = (side > 0) == (self.value >= 0)
        return side * max(side * (self._widened(side) if is_outer else self.z).limit(side, level), side * self.value)

    def tie_ceiling(self, sign: int) -> float:
        return self._tie_ceilings[sign]

    def _widened(self, sign: int) -> Student:
        """A sample with more zeros than its population has both too small an estimate and too small a jackknife."""
        factor = 1 if self.inference.by_permutation else math.cbrt(max(LOW_TIE_CEILING / self.tie_ceiling(sign), 1))
        strata = self.inference.design.strata
        # Spearman's ρ of m rows runs low by about one part in m, which many strata do not average away.
        shortfall = len(strata) / len(strata.codes) if len(strata) > 1 else 0
        error = factor * self.z.error * (1 + shortfall * (1 - self.value**2))
        return Student(CORRELATION, self.z.centre + shortfall * self.value, error, self.z.df)

    @cached_property
    def _tie_ceilings(self) -> dict[int, float]:
        (x, y), strata = self.inference.values[:2], self.inference.design.strata
        return {sign: max(largest_correlation(x, y, sign, strata), 1e-9) for sign in (1, -1)}

    @cached_property
    def _rarest_pairing(self) -> float:
        """No test can find the data rarer than one of the ways to arrange a column's values."""
        columns = self.inference.values[:2]
        ties = max(gammaln(np.unique(column, return_counts=True)[1] + 1).sum() for column in columns)
        return math.exp(ties - gammaln(columns.shape[1] + 1))
