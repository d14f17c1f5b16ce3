"""How precise a design's estimate will be, from its keys and assumed shares of variance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit

from leak.stats.design import Design, DesignKind, Factor
from leak.stats.jackknife import combine
from leak.stats.ranks import Floats

# The share of each column's variance that lies between units, split evenly where factors are crossed.
SHARED_VARIANCE = 0.4
CONTROL_CORRELATION = 0.5
# A gain's jackknife error over that of one correlation's z: the median of the published contests' 0.8, 1.2 and 1.5.
GAIN_ERROR = 1.2
FEWEST_CONTEXTS = 5  # in a contest, where a fold of the jackknife loses three
QUANTILES = (np.arange(24) + 0.5) / 24


@dataclass(frozen=True)
class Grouping:
    """One way in which rows are grouped, as power sees it."""

    name: str
    units: int
    two_sided: bool
    evenness: float = 1.0  # less than 1 for units of unequal size
    overlap: float = 1.0  # how much variance a unit's effect adds once centred, against that of equal units

    @classmethod
    def of(cls, factor: Factor) -> "Grouping":
        units = len(factor)
        if units < 2:
            return cls(factor.name, units, factor.two_sided)
        shares = np.sort(np.bincount(factor.codes.ravel())) / factor.codes.size
        squares, cubes = float(np.sum(shares**2)), float(np.sum(shares**3))
        overlap = (squares - 2 * cubes + squares**2) * units**2 / (units - 1)
        return cls(factor.name, units, factor.two_sided, 1 / (units * squares), overlap)


@dataclass(frozen=True)
class PowerModel:
    """All that power depends on."""

    kind: DesignKind
    n: float
    groupings: tuple[Grouping, ...]
    controls: int
    of_differences: bool
    quantity: ClassVar[str] = "correlation"
    relative_error: ClassVar[float] = 1.0
    fewest_units: ClassVar[int] = 2

    @classmethod
    def of(cls, design: Design, controls: int) -> "PowerModel":
        return cls(design.kind, design.n, tuple(map(Grouping.of, design.factors)), controls, design.noun == "pairs")

    @property
    def units(self) -> int:
        return self.groupings[0].units

    @property
    def share(self) -> float:
        return 0.0 if self.kind == "independent" else SHARED_VARIANCE / len(self.groupings)

    @property
    def testable(self) -> bool:
        return self.n >= 4 + self.controls and self.units >= 2

    def resized(self, units: int) -> "PowerModel":
        """With that many of the scarcest unit, and no fewer of any other."""
        n = self.n
        groupings: list[Grouping] = []
        for grouping in self.groupings:
            count = max(units, grouping.units) if groupings else units
            n *= count / grouping.units * ((count - 1) / max(grouping.units - 1, 1) if grouping.two_sided else 1)
            groupings.append(replace(grouping, units=count))
        return replace(self, n=n, groupings=tuple(groupings))

    @property
    def size(self) -> str:
        return " × ".join(f"{grouping.units:,} {grouping.name}" for grouping in self.groupings)

    def between(self, effect: float, low: Floats | float, high: Floats | float) -> float:
        """The chance, at a true effect, that z lies between two limits that depend on its standard error."""
        mean, deviation = math.atanh(effect), self.relative_error * math.sqrt(self._variance * _growth(effect))
        return float(np.maximum(ndtr((high - mean) / deviation) - ndtr((low - mean) / deviation), 0).mean())

    @lru_cache(maxsize=4096)  # noqa: B019 (a model is a few numbers, and many cases share one)
    def margin(self, alpha: float, effect: float) -> Floats:
        """How far z must lie from a hypothesis to reject it, for each equally likely standard error."""
        if self.kind == "independent" and not self.controls:
            return np.array([-ndtri(alpha) * self.relative_error * math.sqrt(self._independent)])
        jackknives = [each * _growth(effect) for each in self._jackknives]
        variance, df = combine(self.kind, jackknives, [each.units for each in self.groupings], self._independent)
        return np.asarray(-stdtrit(df, alpha) * self.relative_error * np.sqrt(variance), dtype=float)

    @property
    def _independent(self) -> float:
        return 1 / (self.n - 3 - self.controls)

    @cached_property
    def _variance(self) -> float:
        """Of z: that of independent rows, and what each grouping adds to it."""
        added = (max(each.overlap * (each.units - 1) / each.units**2 - 1 / self.n, 0) for each in self.groupings)
        return self._independent + self.share**2 * sum(added)

    @cached_property
    def _jackknives(self) -> list[Floats]:
        """The jackknife as a scaled χ². Its upward bias over few rows and its heavy tail are fitted to simulation."""
        each = []
        for grouping in self.groupings:
            even = grouping.units * grouping.evenness
            # What is left of very few units holds little of what lies between them, and of two, nothing.
            seen = self.share**2 * max(1 / even - 1 / self.n, 0) * (1 - (2 / grouping.units) ** 2)
            rows = self.n * (1 - 1 / max(even, 1.5)) if len(self.groupings) == 1 else 2 * self.n
            mean = (seen + self._independent * (2 if grouping.two_sided else 1)) * (1 + 5 / rows)
            df = max(0.8 * (even - 1), 1)
            each.append(mean * 2 * gammaincinv(df / 2, QUANTILES) / df)
        return [grid.ravel() for grid in np.meshgrid(*each)]


class GainPowerModel(PowerModel):
    """The power of a gain: the difference between two rules' correlations, each chosen again in every fold."""

    quantity = "gain"
    relative_error = GAIN_ERROR
    fewest_units = FEWEST_CONTEXTS


def _growth(effect: float) -> float:
    """Fisher's z of ranks varies a little more as the correlation grows."""
    return 1 + effect**2 / 3
