"""Which rows depend on each other, worked out from a table's keys."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from leak.core.rows import KEYS, row_names
from leak.results.decisions import DesignSummary
from leak.stats.ranks import Ints

DesignKind = Literal["independent", "families", "crossed", "matrix"]
PLURALS = {"source": "sources", "target": "targets", "behavior": "behaviours"}


@dataclass(frozen=True, eq=False)
class Factor:
    """One way in which rows are grouped into units."""

    name: str  # in the plural
    labels: list[str]
    codes: Ints  # (sides, rows): a matrix's cell belongs to two contexts, any other row to one unit

    @classmethod
    def of(cls, name: str, *sides: "pd.Series[str]") -> "Factor":
        codes, labels = pd.factorize(np.concatenate([side.to_numpy(object) for side in sides]), sort=True)
        return cls(name, [str(label) for label in labels], codes.reshape(len(sides), len(sides[0])))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def two_sided(self) -> bool:
        return len(self.codes) == 2

    @cached_property
    def members(self) -> "csr_array[np.float64, tuple[int, int]]":
        """(units, rows): 1 where leaving the unit out removes the row."""
        sides, rows = self.codes.shape
        where = (self.codes.ravel(), np.tile(np.arange(rows), sides))
        return csr_array((np.ones(sides * rows), where), shape=(len(self), rows)).sign()

    def lies_within(self, other: "Factor") -> bool:
        """Whether each of these units belongs to a single one of the other's."""
        return len(np.unique(self.codes[0] * len(other) + other.codes[0])) == len(self)


@dataclass(frozen=True, eq=False)
class Design:
    """Which of a table's rows are independent of which."""

    kind: DesignKind
    factors: tuple[Factor, ...]  # the one with the fewest units first
    n: int
    noun: str = "cells"
    behaviors: int = 1

    @property
    def summary(self) -> DesignSummary:
        counts = " × ".join(f"{len(factor)} {factor.name}" for factor in self.factors)
        description = {
            "independent": f"{self.n} independent {self.factors[0].name}",
            "families": f"{self.n} {self.noun} in {counts}",
            "crossed": f"{self.n} {self.noun} of {counts}",
            "matrix": f"{self.n} {self.noun} of a matrix over {counts}",
        }[self.kind]
        if self.behaviors > 1:
            description += f", pooled over {self.behaviors} behaviours"
        unit = self.factors[0]
        return DesignSummary(kind=self.kind, unit=unit.name, units=len(unit), description=description)

    def of_unordered_pairs(self) -> "Design":
        """The same design, where every pair is held once in each order and counts once."""
        return replace(self, n=self.n // 2, noun="pairs")


def infer_design(frame: pd.DataFrame, cluster: str | None) -> Design:
    keys = {key: Factor.of(PLURALS[key], frame[key]) for key in KEYS if key in frame}
    varying = {key: factor for key, factor in keys.items() if len(factor) > 1}
    # Behaviours are fixed conditions, not a sample: the rows of one source and target leave together.
    behaviors = varying.pop("behavior", None)
    if not varying and behaviors is not None:
        varying, behaviors = {"behavior": behaviors}, None
    pooled = len(behaviors) if behaviors is not None else 1
    families = Factor.of("families", frame[cluster]) if cluster is not None else None

    if len(varying) == 2 and _is_square(frame):
        return Design("matrix", _matrix_factors(frame, varying, families), len(frame), behaviors=pooled)
    lone_name = next((keys[key].name for key in ("target", "source") if key in keys), "rows")
    factors = list(varying.values()) or [Factor(lone_name, list(row_names(frame)), np.arange(len(frame))[None])]
    noun = factors[0].name if len(factors[0]) == len(frame) else "cells"
    if families is not None:
        factors = _with_families(factors, families)
    outermost = _outermost(factors)
    if len(outermost) > 1:
        return Design("crossed", outermost, len(frame), behaviors=pooled)
    kind: DesignKind = "independent" if len(outermost[0]) == len(frame) else "families"
    return Design(kind, outermost, len(frame), noun, pooled)


def _is_square(frame: pd.DataFrame) -> bool:
    sources, targets = set(frame["source"].unique()), set(frame["target"].unique())
    return 2 * len(sources & targets) >= len(sources | targets) and not frame["source"].equals(frame["target"])


def _with_families(factors: list[Factor], families: Factor) -> list[Factor]:
    grouped = [factor for factor in factors if factor.lies_within(families)]
    if len(factors) > 1 and len(grouped) == 1:
        if len(grouped[0]) == len(families):
            return factors
        families = replace(families, name=f"families of {grouped[0].name}")
    return [families, *factors]


def _outermost(factors: list[Factor]) -> tuple[Factor, ...]:
    """Leaving out a family leaves out its members, so a factor nested in another needs no term of its own."""
    kept: list[Factor] = []
    for factor in sorted(factors, key=len):
        if not any(factor.lies_within(outer) for outer in kept):
            kept.append(factor)
    return tuple(kept)


def _matrix_factors(frame: pd.DataFrame, keys: dict[str, Factor], families: Factor | None) -> tuple[Factor, ...]:
    contexts = Factor.of("contexts", frame["source"], frame["target"])
    if families is None:
        return (contexts,)
    for side, key in enumerate(("source", "target")):
        if keys[key].lies_within(families):
            # A context that never appears on the labelled side is a family of its own.
            family = np.arange(len(contexts)) + len(families)
            family[contexts.codes[side]] = families.codes[0]
            used, codes = np.unique(family[contexts.codes], return_inverse=True)
            names = families.labels + contexts.labels
            return (Factor("families of contexts", [names[code] for code in used], codes),)
    return tuple(sorted((contexts, families), key=len))
