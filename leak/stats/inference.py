"""A correlation's interval and p values under a design."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, stdtr, stdtrit

from leak.results.decisions import Estimator, Interval
from leak.stats.design import Design
from leak.stats.estimators import correlations
from leak.stats.jackknife import combine, is_huge, leave_one_out
from leak.stats.permutation import permutation_method, permutation_p
from leak.stats.ranks import Floats, above_floor, largest_correlation

# The ceiling where about 70% of a column is one value.
LOW_TIE_CEILING = 0.8


@dataclass(frozen=True, eq=False)
class Inference:
    """A correlation with its uncertainty."""

    values: Floats  # (columns, rows), all finite: x, y, then the controls
    design: Design
    estimator: Estimator = "textbook"

    @property
    def controls(self) -> int:
        return len(self.values) - 2

    @property
    def rows_needed(self) -> int:
        return 4 + self.controls

    @property
    def by_permutation(self) -> bool:
        """Only independent rows with nothing held fixed can be exchanged."""
        return self.design.kind == "independent" and not self.controls

    @cached_property
    def estimate(self) -> float | None:
        if self.design.n < self.rows_needed:
            return None
        estimate = correlations(self.values, np.ones((1, self.values.shape[1])), self.estimator)[0]
        return None if np.isnan(estimate) else float(estimate)

    @cached_property
    def replicates(self) -> list[Floats]:
        """For each factor, the estimate without each of its units."""
        return [leave_one_out(self.values, factor, self.estimator) for factor in self.design.factors]

    @cached_property
    def deviations(self) -> list[Floats]:
        """For each factor, the terms whose squares sum to its jackknife variance of z."""
        each = [self._fisher(replicates) for replicates in self.replicates]
        return [(z - z.mean()) * math.sqrt(1 - 1 / len(z)) for z in each]

    @cached_property
    def spread(self) -> tuple[float, float] | None:
        """The standard error of z and its degrees of freedom. None where the estimate rests on one unit."""
        if self.estimate is None:
            return None
        independent = 1 / (self.design.n - 3 - self.controls)
        if self.by_permutation:
            return math.sqrt((1 + self.estimate**2 / 2) * independent), math.inf
        jackknives = [np.array(terms @ terms) for terms in self.deviations]
        if np.isnan(jackknives).any():
            return None
        units = [len(factor) for factor in self.design.factors]
        if np.max(jackknives) < 1e-12:
            # A perfect ordering survives every deletion, which is no proof of precision: count each unit as one row.
            return math.sqrt(1 / max(min(units) - 3 - self.controls, 1)), min(units) - 1
        variance, df = combine(self.design.kind, jackknives, units, independent, self._off_floor)
        return math.sqrt(variance), float(df)

    @property
    def interval(self) -> Interval | None:
        if self.estimate is None or self.spread is None:
            return None
        error, df = self.spread
        reach = float(stdtrit(df, 0.975)) * error
        sign = 1 if self.estimate >= 0 else -1
        inner, outer = math.tanh(self._z - sign * reach), math.tanh(self._z + sign * reach * self._widening(sign))
        return min(inner, outer, self.estimate), max(inner, outer, self.estimate)

    def p_effect(self, sign: int, level: float | None = None) -> float:
        """Against no effect, towards `sign`. `level` is the one that it will be compared with."""
        if self.by_permutation:
            return permutation_p(self.values[0], self.values[1], sign, level)
        return max(self._upper_tail(sign * self._z), self._rarest_pairing)

    def p_smaller(self, sign: int, bound: float) -> float:
        """Against an effect of at least `bound` towards `sign`."""
        return self._upper_tail((math.atanh(bound) - sign * self._z) / self._widening(sign))

    @cached_property
    def tie_ceilings(self) -> dict[int, float]:
        """For each sign, the largest correlation that the ties allow."""
        return {sign: largest_correlation(self.values[0], self.values[1], sign) for sign in (1, -1)}

    @property
    def method(self) -> str:
        if self.spread is None:
            return "No interval or p value exists."
        if self.by_permutation:
            return (
                f"The p against no effect comes from {permutation_method(self.values[0], self.values[1])}; "
                "the interval and the test against the smallest effect are Bonett and Wright's."
            )
        deleted = " and over ".join(f"{len(factor)} {factor.name}" for factor in self.design.factors)
        expanded = any(map(is_huge, self.design.factors))
        return (
            f"Jackknife of Fisher's z over {deleted}, "
            + ("each left out of both sides, " if self.design.kind == "matrix" else "")
            + ("by a first-order expansion where the units are many" if expanded else "ranking again each time")
            + f"; t with {round(self.spread[1], 1):g} degrees of freedom."
        )

    @cached_property
    def _z(self) -> float:
        return float(self._fisher(np.array(self.estimate, dtype=float)))

    @cached_property
    def _rarest_pairing(self) -> float:
        """No test can find the data rarer than one of the ways to arrange a column's values."""
        rows = self.values.shape[1]
        ties = max(gammaln(np.unique(column, return_counts=True)[1] + 1).sum() for column in self.values[:2])
        return math.exp(ties - gammaln(rows + 1))

    @property
    def _off_floor(self) -> float:
        unit = self.design.factors[0]
        holders = min(len(np.unique(unit.codes[0, above_floor(column) != 0])) for column in self.values[:2])
        return max(holders, 1) / len(unit)

    def _widening(self, sign: int) -> float:
        """A sample with more zeros than its population has both too small an estimate and too small a jackknife."""
        return 1.0 if self.by_permutation else math.cbrt(max(LOW_TIE_CEILING / self.tie_ceilings[sign], 1))

    def _fisher(self, r: Floats) -> Floats:
        # A perfect correlation counts as half a swap of neighbours short of perfect, which keeps z finite.
        limit = 1 - max(6 / (self.design.n**3 - self.design.n), 1e-12)
        return np.arctanh(np.clip(r, -limit, limit))

    def _upper_tail(self, distance: float) -> float:
        if self.spread is None:
            return 1.0
        error, df = self.spread
        return float(stdtr(df, -distance / error))
