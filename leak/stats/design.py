"""Which rows depend on each other, worked out from a table's keys."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from leak.core.rows import KEYS, SIDES, row_names
from leak.core.wording import listed
from leak.results.decisions import Compare, DesignSummary, Sources
from leak.stats.ranks import Ints, Strata

DesignKind = Literal["independent", "families", "crossed", "matrix"]
PLURALS = {"source": "sources", "target": "targets", "behavior": "behaviours", "arm": "arms"}
CONDITIONS = ("behavior", "arm")  # chosen, and not a sample: the rows of one source and target leave together
SOURCES_TO_GENERALISE = 8
DF_PER_EVEN_UNIT = 4  # set by simulation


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

    @cached_property
    def uneven_df(self) -> float | None:
        return uneven_df(len(self), self.codes.size**2 / np.sum(np.bincount(self.codes.ravel()) ** 2))

    def lies_within(self, other: "Factor") -> bool:
        """Whether each of these units belongs to a single one of the other's."""
        return len(np.unique(self.codes[0] * len(other) + other.codes[0])) == len(self)


@dataclass(frozen=True, eq=False)
class Design:
    """Which of a table's rows are independent of which."""

    kind: DesignKind
    factors: tuple[Factor, ...]  # the one with the fewest units first
    n: int
    strata: Strata
    noun: str = "cells"
    within: tuple[str, ...] = ()  # the keys that make the strata
    pooled: tuple[str, ...] = ()  # those that would, were the rows not pooled
    fixed: tuple[tuple[str, int], ...] = ()  # the keys of which a verdict covers these values alone, with their counts
    sampled: tuple[str, ...] = ()

    @property
    def summary(self) -> DesignSummary:
        counts = " × ".join(f"{len(factor)} {factor.name}" for factor in self.factors)
        description = {
            "independent": f"{self.n} independent {self.factors[0].name}",
            "families": f"{self.n} {self.noun} in {counts}",
            "crossed": f"{self.n} {self.noun} of {counts}",
            "matrix": f"{self.n} {self.noun} of a matrix over {counts}",
        }[self.kind]
        if self.within:
            description += f", ranked within each {listed([PLURALS[key][:-1] for key in self.within])}"
        elif conditions := [f"{count} {PLURALS[key]}" for key, count in self.fixed if key in CONDITIONS]:
            description += f", pooled over {listed(conditions)}"
        unit = self.factors[0]
        return DesignSummary(
            kind=self.kind,
            unit=unit.name,
            units=len(unit),
            description=description,
            covers=self._covers,
            compare="within" if self.within else "pooled" if self.pooled else None,
        )

    @property
    def units_in_words(self) -> str:
        return " and over ".join(f"{len(factor)} {factor.name}" for factor in self.factors)

    @property
    def _covers(self) -> str:
        sampled = listed([PLURALS.get(key, key) for key in self.sampled]) or "rows"
        fixed = [f"these {count} {PLURALS[key]}" if count > 1 else f"this one {key}" for key, count in self.fixed]
        return f"{sampled} like these" + f", for {listed(fixed)}" * bool(fixed)

    def of_unordered_pairs(self) -> "Design":
        """The same design, where every pair is held once in each order and counts once."""
        return replace(self, n=self.n // 2, noun="pairs")


def uneven_df(units: int, even_units: float) -> float | None:
    """The degrees of freedom of units that are as good as so few equal ones. None where they lose none by it."""
    df = DF_PER_EVEN_UNIT * max(even_units - 1, 0) + 1
    return df if df < units - 1 else None


def infer_design(
    frame: pd.DataFrame, cluster: str | None = None, compare: Compare = "pooled", sources: Sources | None = None
) -> Design:
    """With no `sources`, they are fixed where they are compared within and are too few to generalise from."""
    keys = {key: Factor.of(PLURALS[key], frame[key]) for key in KEYS if key in frame}
    varying = {key: factor for key, factor in keys.items() if len(factor) > 1}
    conditions = {key: varying.pop(key) for key in CONDITIONS if key in varying}
    if compare == "within" and len(varying) == 2 and _are_one(varying["target"], conditions.get("behavior")):
        del varying["target"]  # each behaviour has its one broad persona
    if not varying:
        varying, conditions = conditions, {}
    families = Factor.of("families", frame[cluster]) if cluster is not None else None
    has_many_targets = len(varying) == 2 == len(varying.keys() & set(SIDES)) and _ranks_targets(varying, conditions)
    is_matrix = varying.keys() == set(SIDES) and _is_square(frame)
    # Where each pair is there once, which of the two is its source may be an accident of writing.
    is_unordered = is_matrix and len(_pairs(frame)) == len(frame.drop_duplicates(list(SIDES)))
    has_many_targets &= not is_unordered
    groups = ({"source": varying["source"]} if has_many_targets else {}) | conditions
    fixed = {key: len(each) for key, each in conditions.items() if not (families and each.lies_within(families))}
    sampled = ("contexts",) if is_matrix else tuple(varying)
    if has_many_targets and (sources or _default_sources(varying, families, compare)) == "fixed":
        fixed, sampled = {"source": len(varying.pop("source"))} | fixed, ("target",)
    elif "target" in varying and "source" not in varying:
        fixed = {"source": 1} | fixed

    kind, factors, noun = _units(frame, keys, varying, families, is_matrix=is_matrix)
    within = groups if compare == "within" else {}
    strata = _strata(within.values()) if within else Strata.one(len(frame))
    pooled = () if within else (*groups, *["pair"] * is_unordered)
    return Design(kind, factors, len(frame), strata, noun, tuple(within), pooled, tuple(fixed.items()), sampled)


def _units(
    frame: pd.DataFrame,
    keys: dict[str, Factor],
    varying: dict[str, Factor],
    families: Factor | None,
    *,
    is_matrix: bool,
) -> tuple[DesignKind, tuple[Factor, ...], str]:
    if is_matrix and "source" in varying:
        return "matrix", _matrix_factors(frame, varying, families), "cells"
    lone_name = next((keys[key].name for key in ("target", "source") if key in keys), "rows")
    factors = list(varying.values()) or [Factor(lone_name, list(row_names(frame)), np.arange(len(frame))[None])]
    noun = factors[0].name if len(factors[0]) == len(frame) else "cells"
    if families is not None:
        factors = _with_families(factors, families)
    if is_matrix:
        # With the sources fixed, A → B and B → A are in two targets' units, and still depend on each other.
        factors.append(_pairs(frame))
    outermost = _outermost(factors)
    if len(outermost) > 1:
        return "crossed", outermost, "cells"
    return "independent" if len(outermost[0]) == len(frame) else "families", outermost, noun


def _pairs(frame: pd.DataFrame) -> Factor:
    contexts = Factor.of("contexts", frame["source"], frame["target"])
    low, high = np.sort(contexts.codes, axis=0)
    pairs, codes = np.unique(low * len(contexts) + high, return_inverse=True)
    names = contexts.labels
    return Factor(
        "pairs",
        [f"{names[one]} and {names[other]}" for one, other in zip(*np.divmod(pairs, len(names)), strict=True)],
        codes[None],
    )


def _are_one(factor: Factor, other: Factor | None) -> bool:
    return other is not None and len(factor) == len(other) and factor.lies_within(other)


def _strata(factors: Iterable[Factor]) -> Strata:
    return Strata.of(*(factor.codes[0] for factor in factors))


def _ranks_targets(varying: dict[str, Factor], conditions: dict[str, Factor]) -> bool:
    """Whether most rows have another of their source to be compared with."""
    strata = _strata([varying["source"], *conditions.values()])
    return bool(2 * np.count_nonzero(strata.sizes == 1) < len(strata.codes))


def _default_sources(varying: dict[str, Factor], families: Factor | None, compare: Compare) -> Sources:
    sources, targets = varying["source"], varying["target"]
    are_grouped = families is not None and sources.lies_within(families) and not targets.lies_within(families)
    are_few = len(sources) < min(SOURCES_TO_GENERALISE, len(targets))
    return "fixed" if compare == "within" and are_few and not are_grouped else "sampled"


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
