"""The CSV files that the page offers."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from leak.results import Results
from leak.stats.records import Interval, Part

Cell = str | float | None
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Downloads:
    """Links that hold their file. One too large for the page goes in `beside`, to be written next to it."""

    def __init__(self, most_rows: int) -> None:
        self.most_rows = most_rows
        self.beside: dict[str, str] = {}

    def link(self, part: Part) -> str:
        text = points_csv(part)
        if len(part.points) <= self.most_rows:
            return data_link(text)
        path = f"data/{hashlib.sha256(text.encode()).hexdigest()[:16]}.csv"
        self.beside[path] = text
        return path


def data_link(text: str) -> str:
    return "data:text/csv;charset=utf-8," + quote(text, safe=",:/+")


def file_stem(name: str) -> str:
    return re.sub(r"[^\w]+", "-", name).strip("-")[:120]


def points_csv(part: Part) -> str:
    x, y = part.predictor, part.outcome
    if part.antisymmetric_share is not None:
        x, y = f"{x}_difference", f"{y}_difference"
    header: list[Cell] = ["row", "group", x, y, f"{y}_low", f"{y}_high", f"{x}_residual", f"{y}_residual"]
    rows: list[list[Cell]] = [
        [point.label, point.group, point.x, point.y, *_ends(point.y_interval), point.x_residual, point.y_residual]
        for point in part.points
    ]
    filled = [index for index in range(len(header)) if any(row[index] is not None for row in rows)]
    return _csv([row[index] for index in filled] for row in [header, *rows])


def summary_csv(results: Results) -> str:
    """One row for each part of each case."""
    of_case = ["id", "study", "claim", "verdict", "role", "registration", "p", "p_adjusted", "n", "power"]
    of_part = ["predictor", "outcome", "expectation", "verdict", "p", "estimate"]
    rows: list[list[Cell]] = [[*of_case, *(f"part_{name}" for name in [*of_part, "low", "high"])]]
    for case in results.claims:
        start = [getattr(case, name) for name in of_case]
        ends = [[*(getattr(part, name) for name in of_part), *_ends(part.interval)] for part in case.parts]
        rows += [start + end for end in ends or [[None] * (len(of_part) + 2)]]
    return _csv(rows)


def _ends(interval: Interval | None) -> tuple[Cell, Cell]:
    return interval or (None, None)


def _csv(rows: Iterable[Sequence[Cell]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows(map(_cell, row) for row in rows)
    # Without the mark, Excel misreads every name that is not ASCII.
    return "\N{BYTE ORDER MARK}" + file.getvalue()


def _cell(value: Cell) -> str:
    if isinstance(value, str):
        # The apostrophe stops a spreadsheet from running a name as a formula.
        return f"'{value}" if FORMULA.match(value) else value
    return "" if value is None else f"{value:.9g}"
