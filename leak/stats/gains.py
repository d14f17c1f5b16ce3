"""The gain in held-out ρ of one rule over another: its interval, its tests and its power."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from leak.results.decisions import Interval, Power
from leak.stats.design import Design
from leak.stats.hypotheses import Tests, Untested
from leak.stats.power import Thresholds, analyse_power
from leak.stats.precision import GainPowerModel
from leak.stats.ranks import Floats


@dataclass(frozen=True, eq=False)
class Gain:
    """A gain, with its jackknife."""

    estimate: float
    replicates: Floats  # without each context in turn, everything fitted again
    df: int
    n: int

    @property
    def error(self) -> float | None:
        """None where the gain does not survive the loss of some context."""
        if np.isnan(self.replicates).any():
            return None
        # Two rules that agree in every fold show no spread, and no ranking of n cells is finer than this.
        return max(math.sqrt((len(self.replicates) - 1) * self.replicates.var()), 1 / self.n)

    @property
    def interval(self) -> Interval | None:
        if self.error is None:
            return None
        reach = float(stdtrit(self.df, 0.975)) * self.error
        return max(self.estimate - reach, -1.0), min(self.estimate + reach, 1.0)

    @property
    def method(self) -> str:
        return (
            f"Jackknife over {len(self.replicates)} contexts, each left out of both sides, choosing and fitting "
            f"every rule again; t with {self.df} degrees of freedom."
        )

    def test(self, thresholds: Thresholds) -> Tests | Untested:
        """Supported when no gain is rejected, and refuted when the smallest one is."""
        if self.error is None:
            why = "Without one of the contexts the gain does not exist, so there is no telling how far it would hold."
            return Untested("inconclusive", why)
        distances = np.array([-self.estimate, self.estimate - thresholds.smallest_effect])
        p_real, p_small = map(float, stdtr(self.df, distances / self.error))
        return Tests(
            "positive", p_real, p_small, 1.0, thresholds.alpha, thresholds.alpha / len(thresholds.expectations)
        )


def gain_power(
    design: Design, *, alpha: float, smallest_effect: float, shared_by: int = 1, planned_effect: float | None = None
) -> Power:
    thresholds = Thresholds.checked(["positive"], alpha, smallest_effect, shared_by, planned_effect)
    return analyse_power(thresholds, GainPowerModel.of(design, 0))
