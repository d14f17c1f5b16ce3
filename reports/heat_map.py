"""The layout of a heat map. Cells of one shade share a path, so that 24,000 of them take little room."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from leak.reports import wording
from leak.reports.labels import shorten, text_width
from leak.reports.scales import WIDTH, evenly
from leak.results import Matrix

SHADES = 12
SMALLEST_CELL, LARGEST_CELL = 7, 24
LONGEST_NAME = 110
TOP = 16
TAIL = 0.02  # of the cells, at each end, share the last shade, so that one outlier does not wash out the rest


class Shade(NamedTuple):
    """The cells of a heat map that share a colour."""

    negative: bool
    opacity: float
    cells: str  # path data, a unit to a cell


@dataclass(frozen=True)
class HeatMap:
    """A heat map, laid out."""

    width: int
    left: int
    top: int
    bottom: int
    cell: int
    font_size: int
    sources: list[str]
    targets: list[str]
    shades: list[Shade]  # from the lowest values to the highest
    minus_signs: str
    blanks: str
    ends: tuple[str, str]  # of the key


def lay_out(matrix: Matrix, most_cells: int) -> HeatMap:
    """Draw at most `most_cells`, from sources and targets at even steps."""
    kept = min(math.sqrt(most_cells / max(len(matrix.sources) * len(matrix.targets), 1)), 1)
    rows, columns = (
        evenly(range(len(side)), max(int(len(side) * kept), 3)) for side in (matrix.sources, matrix.targets)
    )
    names = [matrix.sources[row] for row in rows], [matrix.targets[column] for column in columns]
    room = WIDTH - min(max((text_width(name, 9) for name in names[0]), default=0), LONGEST_NAME) - 6
    cell = min(max(room // max(len(columns), 1), SMALLEST_CELL), LARGEST_CELL)
    font_size = min(cell, 9)
    sources, targets = ([shorten(name, LONGEST_NAME, font_size) for name in side] for side in names)
    left, above = (max((text_width(name, font_size) for name in side), default=0) + 6 for side in (sources, targets))

    low, high = _range(matrix)
    grid = [[_shade(matrix.values[row][column], low, high) for column in columns] for row in rows]
    runs: dict[int | None, list[tuple[int, int, int]]] = defaultdict(list)
    for y, row in enumerate(grid):
        x = 0
        for shade, run in groupby(row):
            runs[shade].append((x, y, length := len(list(run))))
            x += length
    negative = range(SHADES // 2 if matrix.diverging else 0)
    values = [value for row in matrix.values for value in row if value is not None]
    return HeatMap(
        width=max(WIDTH, left + cell * len(columns)),
        left=left,
        top=TOP + above,
        bottom=TOP + above + cell * len(rows),
        cell=cell,
        font_size=font_size,
        sources=sources,
        targets=targets,
        shades=[
            Shade(shade in negative, _opacity(shade, matrix.diverging), _path(runs[shade])) for shade in range(SHADES)
        ],
        # The palest shade is as good as zero, and gets no sign.
        minus_signs=_path(run for shade in negative[:-1] for run in runs[shade]),
        blanks=_path(runs[None]),
        ends=(
            ("≤ " if min(values, default=low) < low else "") + wording.measure(low, high - low),
            ("≥ " if max(values, default=high) > high else "") + wording.measure(high, high - low),
        ),
    )


def _range(matrix: Matrix) -> tuple[float, float]:
    """A context is most like itself, which says nothing, so its own cell does not set the scale."""
    values = sorted(
        abs(value) if matrix.diverging else value
        for source, row in zip(matrix.sources, matrix.values, strict=True)
        for target, value in zip(matrix.targets, row, strict=True)
        if value is not None and source != target
    ) or [0.0]
    tail = int(TAIL * len(values))
    low, high = (values[tail], values[-1 - tail]) if values[tail] < values[-1 - tail] else (values[0], values[-1])
    return (-high, high) if matrix.diverging else (low, high)


def _shade(value: float | None, low: float, high: float) -> int | None:
    if value is None:
        return None
    share = (value - low) / (high - low) if high > low else 0.5
    return min(int(SHADES * min(max(share, 0), 1)), SHADES - 1)


def _opacity(shade: int, diverging: bool) -> float:
    middle = (shade + 0.5) / SHADES
    return round(abs(2 * middle - 1) if diverging else middle, 2)


def _path(runs: Iterable[tuple[int, int, int]]) -> str:
    steps, at_x, at_y = [], 0, 0
    for x, y, length in runs:
        steps.append(f"m{x - at_x} {y - at_y}h{length}")
        at_x, at_y = x + length, y
    return "".join(steps)
