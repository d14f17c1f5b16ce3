"""Figures of a contest's held-out forecasts, with the jackknife that makes every choice and fit again."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leak.results.decisions import Interval
from leak.stats.design import Design
from leak.stats.precision import PowerModel, SignModel
from leak.stats.ranks import Floats
from leak.stats.uncertainty import CORRELATION, GAIN, Quantity, Student

# Assumed before there are outcomes: the symmetric rule's ρ, and the antisymmetric share of the outcome's variance.
TYPICAL_BASELINE, TYPICAL_ANTISYMMETRY = 0.6, 0.3
# This jackknife runs high, and rises with the estimate, so a test's result varies less than it says. From simulation.
SCATTER = {GAIN: 0.5, CORRELATION: 0.7}


@dataclass(frozen=True, eq=False)
class Refitted:
    """A gain or a correlation of forecasts."""

    quantity: Quantity
    estimate: float
    replicates: Floats  # without each context in turn, everything fitted again
    df: int
    n: int

    @cached_property
    def uncertain(self) -> Student | None:
        """None where it does not survive the loss of some context."""
        if np.isnan(self.replicates).any() or np.isnan(self.estimate) or not len(self.replicates):
            return None
        replicates = np.array(list(map(self.quantity.to_scale, self.replicates)))
        # Two rules that agree in every fold show no spread, and no ranking of n cells is finer than this.
        least = 1 / self.n if self.quantity is GAIN else self.n**-0.5
        error = max(math.sqrt((len(replicates) - 1) * replicates.var()), least)
        return Student(self.quantity, self.quantity.to_scale(self.estimate), error, self.df)

    @property
    def interval(self) -> Interval | None:
        return self.uncertain.interval if self.uncertain else None

    @property
    def method(self) -> str:
        return (
            f"Jackknife over {len(self.replicates)} contexts, each left out of both sides, choosing and fitting "
            f"every rule again; t with {self.df} degrees of freedom."
        )


def gain_model(design: Design, *, is_measured: bool = False) -> PowerModel:
    return replace(PowerModel.of(design, quantity=GAIN), scatter=SCATTER[GAIN] if is_measured else 1)


def direction_model(
    design: Design,
    pairs: Design,
    differences: Student | None = None,
    baseline: float = TYPICAL_BASELINE,
    antisymmetry: float = TYPICAL_ANTISYMMETRY,
) -> PowerModel:
    """The power of a gain that is looked for in the differences between the directions of some pairs."""
    model = replace(
        PowerModel.of(pairs).with_noise(differences, None), scatter=SCATTER[CORRELATION] if differences else 1
    )
    sign = SignModel(model, round(baseline, 2), round(antisymmetry, 2))
    return replace(gain_model(design, is_measured=differences is not None), sign=sign)
