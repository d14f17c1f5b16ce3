"""The CSV files that the page offers."""

import csv
import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from leak.core.files import write_atomically
from leak.core.spreadsheets import as_text
from leak.results import Matrix, Results
from leak.results.contests import Contest, Forecast
from leak.results.decisions import Interval, Part

Cell = str | float | None
FOLDER = "report-data"
LINK = re.compile(f'(?<=href="){FOLDER}/[^"]+')


class Downloads:
    """Each plot's rows. They go into their links as far as the page has room, and otherwise into files beside it."""

    def __init__(self) -> None:
        self._beside: dict[str, str] = {}

    def link(self, text: str) -> str:
        path = _path_of(text.encode())
        self._beside[path] = text
        return path

    def embed(self, html: str, most_bytes: int) -> str:
        """Smallest first, so that as many links as possible need nothing but the page."""
        room = most_bytes - len(html.encode())
        embedded = {}
        for path, uses in sorted(Counter(LINK.findall(html)).items(), key=lambda item: len(self._beside[item[0]])):
            link = data_link(self._beside[path])
            room -= uses * len(link)
            if room < 0:
                break
            embedded[path] = link
            del self._beside[path]
        return LINK.sub(lambda match: embedded.get(match[0], match[0]), html)

    def write_beside(self, folder: Path) -> None:
        """Write what was not embedded."""
        for path, text in self._beside.items():
            write_atomically(folder / path, text)

    def remove_others(self, folder: Path) -> None:
        """Remove what an earlier page left: the files whose names are the hashes of their content."""
        for file in folder.glob(f"{FOLDER}/{'[0-9a-f]' * 16}.csv"):
            if (path := f"{FOLDER}/{file.name}") not in self._beside and path == _path_of(file.read_bytes()):
                file.unlink(missing_ok=True)


def _path_of(content: bytes) -> str:
    return f"{FOLDER}/{hashlib.sha256(content).hexdigest()[:16]}.csv"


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


def matrix_csv(matrix: Matrix) -> str:
    rows: list[list[Cell]] = [[source, *row] for source, row in zip(matrix.sources, matrix.values, strict=True)]
    return _csv([["source", *matrix.targets], *rows])


def scores_csv(contest: Contest) -> str:
    of_rule = ["name", "role", "formula"]
    of_score = ["outcome", "split", "behavior", "n", "rho", "pooled_rho", "r2", "unexplained", "gain"]
    rows = [
        [
            *(getattr(rule, name) for name in of_rule),
            *(getattr(score, name) for name in of_score),
            *_ends(score.gain_interval),
        ]
        for rule in contest.leaderboard
        for score in rule.scores
    ]
    return _csv([[*of_rule, *of_score, "gain_low", "gain_high"], *rows])


def forecasts_csv(contest: Contest) -> str:
    return _csv([list(Forecast.model_fields), *([value for _, value in cell] for cell in contest.forecasts)])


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
        return as_text(value)
    return "" if value is None else f"{value:.9g}"
