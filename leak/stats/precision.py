"""How precise a design's estimate will be, from its keys and assumed shares of variance."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit

from leak.stats.design import Design, Kind
from leak.stats.ranks import Floats
from leak.stats.variance import combine

# The share of each column's variance that lies between units, split evenly where factors are crossed.
SHARED_VARIANCE = 0.4
RANKING_COST = 0.5
QUANTILES = (np.arange(24) + 0.5) / 24


@dataclass(frozen=True)
class Grouping:
    name: str
    units: int
    evenness: float  # 1 for units of equal size, less for unequal ones
    two_sided: bool


@dataclass(frozen=True)
class Layout:
    """All that power depends on."""

    kind: Kind
    n: float
    groupings: tuple[Grouping, ...]
    controls: int

    @classmethod
    def of(cls, design: Design, controls: int) -> "Layout":
        groupings = []
        for factor in design.factors:
            sizes = np.bincount(factor.codes.ravel())
            evenness = float(sizes.sum() ** 2 / (len(sizes) * sizes @ sizes)) if design.n else 1.0
            groupings.append(Grouping(factor.name, len(factor), evenness, factor.two_sided))
        return cls(design.kind, design.n, tuple(groupings), controls)

    @property
    def units(self) -> int:
        return self.groupings[0].units

    @property
    def share(self) -> float:
        return 0.0 if self.kind == "independent" else SHARED_VARIANCE / len(self.groupings)

    @property
    def testable(self) -> bool:
        return self.n >= 4 + self.controls and self.units >= (3 if self.groupings[0].two_sided else 2)

    def resized(self, units: int) -> "Layout":
        """With that many of the scarcest unit, and no fewer of any other."""
        n, groupings = self.n, []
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
        mean, deviation = math.atanh(effect), math.sqrt(self.variance * (1 + RANKING_COST * effect**2))
        return float(np.maximum(ndtr((high - mean) / deviation) - ndtr((low - mean) / deviation), 0).mean())

    def margin(self, alpha: float) -> Floats:
        """How far z must lie from a hypothesis to reject it, for each equally likely standard error."""
        if self.kind == "independent" and not self.controls:
            return np.array([-ndtri(alpha) * math.sqrt(self._independent)])
        variance, df = self._estimated_variances
        margin: Floats = -stdtrit(df, alpha) * np.sqrt(variance)
        return margin

    @property
    def _independent(self) -> float:
        return 1 / (self.n - 3 - self.controls)

    @cached_property
    def _components(self) -> list[float]:
        """What each grouping adds to the variance of z, beyond that of independent rows."""
        components = []
        for grouping in self.groupings:
            effective = max(grouping.units * grouping.evenness, 1.5)
            components.append(self.share**2 * max(1 / effective - 1 / self.n, 0))
        return components

    @property
    def variance(self) -> float:
        return self._independent + sum(self._components)

    @cached_property
    def _estimated_variances(self) -> tuple[Floats, Floats]:
        each = []
        for grouping, component in zip(self.groupings, self._components, strict=True):
            units = grouping.units
            mean = (component + self._independent * (2 if grouping.two_sided else 1)) * (1 + 1 / units)
            df = max(units * grouping.evenness - 1, 1)
            each.append(mean * 2 * gammaincinv(df / 2, QUANTILES) / df)
        jackknives = [grid.ravel() for grid in np.meshgrid(*each)]
        return combine(self.kind, jackknives, [grouping.units for grouping in self.groupings], self._independent)
