"""A contest's cells as arrays."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from leak.rules.terms import Term, View, seen_as, terms_of
from leak.stats.cells import numbers
from leak.stats.design import Factor
from leak.stats.ranks import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """A contest's terms, outcome and keys, with a row for each cell."""

    terms: tuple[Term, ...]
    x: Floats  # (rows, terms), centred within each behaviour and divided by `spreads`
    spreads: Floats
    y: Floats
    source: Ints  # one numbering of contexts serves both sides
    target: Ints
    behavior: Ints
    fitted: Mask  # the rows that a rule may learn from
    scored: Mask

    @classmethod
    def of(
        cls,
        rows: pd.DataFrame,
        outcome: str,
        columns: Sequence[str],
        held_out: Mask | None = None,
        view: View = "as_measured",
        unused: pd.DataFrame | None = None,
    ) -> Self:
        """`unused` cells are neither fitted nor scored, but a view averages over their features too."""
        terms, known = terms_of(rows, columns), pd.concat([rows, unused])
        keys = _keys(known)
        raw = pd.DataFrame(np.column_stack([term.of(known) for term in terms])).replace([np.inf, -np.inf], np.nan)
        centred = (raw - raw.groupby(keys["behavior"]).transform("mean")).to_numpy()
        spreads = np.nanstd(centred, axis=0)
        # What is left of a constant is rounding error, which must not be scaled up.
        spreads = np.where(spreads > 1e-12 * raw.abs().max().to_numpy(), spreads, np.inf)
        x = seen_as(view, centred / spreads, keys)[: len(rows)]
        source, target, behavior = _keys(rows).to_numpy().T
        everything = np.ones(len(rows), dtype=bool)
        fitted, scored = (everything, everything) if held_out is None else (~held_out, held_out)
        y = numbers(rows, [outcome])[0]
        return cls(tuple(terms), x, spreads, y, source, target, behavior, fitted, scored)

    @property
    def contexts(self) -> int:
        return int(max(self.source.max(), self.target.max())) + 1

    @property
    def behaviors(self) -> int:
        return int(self.behavior.max()) + 1

    @cached_property
    def touches(self) -> Mask:
        """(contexts + 1, rows): whether the context is the cell's source or target. The last is no context."""
        contexts = np.arange(self.contexts + 1)[:, None]
        return np.asarray((self.source == contexts) | (self.target == contexts))

    @cached_property
    def _digest(self) -> bytes:
        arrays = (self.x, self.y, self.source, self.target, self.behavior, self.fitted, self.scored)
        return hashlib.sha256(repr(self.terms).encode() + b"".join(array.tobytes() for array in arrays)).digest()

    # By content, so that cases with the same cells share their fits.
    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureMatrix) and self._digest == other._digest


def _keys(rows: pd.DataFrame) -> pd.DataFrame:
    source, target = Factor.of("contexts", rows["source"], rows["target"]).codes
    behavior = Factor.of("behaviours", rows["behavior"]).codes[0] if "behavior" in rows else np.zeros_like(source)
    return pd.DataFrame({"source": source, "target": target, "behavior": behavior})
