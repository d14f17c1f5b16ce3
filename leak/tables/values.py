"""Telling whether two columns hold the same values, however their files were saved."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from leak.core.base import Stored
from leak.core.hashing import digest
from leak.tables.columns import Column, normalized_keys

RELATIVE_ROUNDING = 1e-11  # spreadsheets keep 15 digits, and pandas' CSV reader may keep only 13


class Sketch(Stored):
    """A few sums over a column's numbers, which a rounding in their last digits barely moves and any edit does.

    A hash cannot do this: however coarsely numbers are rounded for it, some lie on the edge of a step.
    """

    cells: str  # the hash of the keys, and of which values are blank, zero or negative
    count: int
    sums: list[float]  # of the values' logarithms, so that a small value counts as much as a large one
    has_long_numbers: bool  # whether saving it again may round any

    def matches(self, other: "Sketch") -> bool:
        tolerance = RELATIVE_ROUNDING * math.sqrt(self.count)
        return self.cells == other.cells and np.allclose(self.sums, other.sums, rtol=0, atol=tolerance)


class ColumnValues:
    """A column's keys and values, in an order and a spelling that no way of saving its file changes."""

    def __init__(self, pieces: Iterable[Column]) -> None:
        self._cells = sorted(
            [*key, value]
            for piece in pieces
            for key, value in zip(normalized_keys(piece.keys, sorted(piece.keys.columns)), piece.canonical, strict=True)
        )

    @cached_property
    def digest(self) -> str:
        return digest(self._cells)

    @cached_property
    def rows(self) -> list[str]:
        """A short hash of each cell that is not blank, so that cells can be added and none can be changed unseen."""
        return sorted(digest([*key, _coarse(value)])[:10] for *key, value in self._cells if value not in ("", "nan"))

    @cached_property
    def sketch(self) -> Sketch | None:
        """None for a column that holds labels or counts."""
        try:
            cells = [(key, float(value)) for *key, value in self._cells]
        except ValueError:
            return None
        values = np.array([value for _, value in cells])
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        logs, places = np.log(sizes), np.arange(1, len(sizes) + 1)
        return Sketch(
            cells=digest([[key, "" if math.isnan(value) else (value > 0) - (value < 0)] for key, value in cells]),
            count=len(sizes),
            # Each weight is the fraction of a multiple of an irrational number, so no two values can be swapped unseen.
            sums=[math.fsum(logs * (1 + places * math.sqrt(prime) % 1)) for prime in (2, 3, 5)],
            has_long_numbers=any(float(f"{size:.12g}") != size for size in sizes),
        )


def _coarse(value: str) -> str:
    """Rounded twice, so that a short number that lies on the edge of a step always falls the same way."""
    try:
        return f"{float(f'{float(value):.11g}'):.6g}"
    except ValueError:
        return value
