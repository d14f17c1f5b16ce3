"""One effect from several studies' effects, which may really differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtrit

from leak.results.decisions import Expectation, Interval
from leak.stats.hypotheses import Thresholds
from leak.stats.ranks import Floats
from leak.stats.uncertainty import Quantity, Student, wariness

FEWEST_TO_POOL = 3


def as_normal(quantity: Quantity, estimate: float, interval: Interval) -> Student:
    """With the error that gives so wide an interval, which pays for an error from few units and for any guard."""
    low, high = map(quantity.to_scale, interval)
    return Student(quantity, quantity.to_scale(estimate), max((high - low) / 2 / ndtri(0.975), 1e-9), math.inf)


def mean_of(effects: Sequence[Student], correlations: Floats) -> Student:
    """The plain mean of effects whose errors correlate so."""
    errors = np.array([each.error for each in effects])
    centre = float(np.mean([each.centre for each in effects]))
    return replace(effects[0], centre=centre, error=math.sqrt(errors @ correlations @ errors) / len(effects))


@dataclass(frozen=True, eq=False)
class Synthesis:
    """A random-effects mean of independent effects, with Paule and Mandel's variance between them."""

    effects: Sequence[Student]

    @cached_property
    def between(self) -> float:
        """τ², at which the effects scatter as much as their weights expect."""
        if len(self.effects) < 2 or self._excess(0) <= 0:
            return 0.0
        return float(brentq(self._excess, 0, 2 * self._centres.var(ddof=1), xtol=1e-14))

    @cached_property
    def mean(self) -> Student:
        """Too few studies can say nothing of others, so its error is then that of their own mean."""
        weights = self._weights(self.between)
        mean = replace(self.effects[0], centre=float(np.average(self._centres, weights=weights)))
        if len(self.effects) >= FEWEST_TO_POOL:
            return replace(mean, error=float(weights.sum() ** -0.5), df=len(self.effects) - 1)
        return replace(
            mean, error=float(np.linalg.norm(weights * [each.error for each in self.effects]) / weights.sum())
        )

    @property
    def next_study(self) -> Student:
        """The true effect in one more study. Its intervals cover a little less than they say."""
        return replace(self.mean, error=math.sqrt(self.mean.error**2 + self.between))

    def to_support(self, expectation: Expectation, thresholds: Thresholds, studies: int | None = None) -> float:
        """The chance of support with that many studies like these, if the effect is as planned, or for a null, zero."""
        mean, count = self.mean, studies or len(self.effects)
        error = mean.error * math.sqrt(len(self.effects) / count) * wariness(count - 1) ** 0.5
        critical = -float(stdtrit(count - 1, thresholds.to_support / (2 if expectation == "nonzero" else 1)))
        if expectation != "negligible":
            return float(ndtr(mean.quantity.to_scale(thresholds.planned_effect) / error - critical))
        room = mean.quantity.to_scale(thresholds.smallest_effect) - critical * math.sqrt(error**2 + self.between)
        return max(2 * float(ndtr(room / error)) - 1, 0)

    @cached_property
    def _centres(self) -> Floats:
        return np.array([each.centre for each in self.effects])

    def _weights(self, between: float) -> Floats:
        return np.array([1 / (each.error**2 + between) for each in self.effects])

    def _excess(self, between: float) -> float:
        weights = self._weights(between)
        return float(weights @ (self._centres - np.average(self._centres, weights=weights)) ** 2 - len(weights) + 1)
