"""From rows of cells to a table of text, whatever kind of file they came from."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import median_high

import numpy as np
import pandas as pd

from leak.core.errors import LeakError
from leak.core.limits import check_cells
from leak.core.names import normalize_name
from leak.core.spreadsheets import from_text
from leak.tables.numbers import BLANKS

ROW_NAME = "row_name"
Grid = dict[int, list[str]]


def cell_text(cell: object) -> str:
    """A typed value as a clean CSV file would hold it."""
    if isinstance(cell, str):
        return from_text(cell.strip())
    if isinstance(cell, float | np.floating):
        # A fourth decimal keeps 1.234 from ever being taken for a thousand.
        return "" if np.isnan(cell) else re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", str(cell).removesuffix(".0"))
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False) if cell else ""
    return "" if cell is None or cell is pd.NA or cell is pd.NaT else str(cell)


def text_rows(rows: Iterable[Iterable[object]], first: int = 1) -> Grid:
    numbered = ((number, [cell_text(cell) for cell in row]) for number, row in enumerate(rows, first))
    return {number: row for number, row in numbered if any(row)}


def table_under_title(path: Path, rows: Grid, unit: str) -> pd.DataFrame:
    """For a file that people lay out, in which a title may stand above the header."""
    if not rows:
        raise LeakError(f"{path}: the file is empty")
    width = median_high(map(_filled, rows.values()))
    # A title fills few cells, but so does the header of one column and its row names.
    start = next(
        number
        for number, row in rows.items()
        if _filled(row) > width / 2 or (len(row) == width and not row[0] and all(row[1:]))
    )
    return table_of(path, rows[start], {number: row for number, row in rows.items() if number > start}, unit)


def table_of_records(path: Path, records: Mapping[int, Mapping[str, object]], unit: str) -> pd.DataFrame:
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    check_cells(path, len(records), len(header))
    body = {number: [cell_text(record.get(name)) for name in header] for number, record in records.items()}
    return table_of(path, [cell_text(name) for name in header], {n: row for n, row in body.items() if any(row)}, unit)


def table_of(path: Path, header: list[str], body: Grid, unit: str) -> pd.DataFrame:
    """The index holds each row's number, and its name says what those count: lines, rows or records."""
    if not any(header):
        raise LeakError(f"{path}: the file is empty")
    check_cells(path, len(body), len(header))
    _check_shape(path, header, body, unit)
    padded = [row + [""] * (len(header) - len(row)) for row in body.values()]
    first = next(position for position, name in enumerate(header) if name)
    # Before the first header, pandas and R write the rows' names, or their numbers, which say nothing.
    if first and ROW_NAME not in header and not all(re.fullmatch(r"\d*", row[first - 1]) for row in padded):
        header = [*header[: first - 1], ROW_NAME, *header[first:]]
    return pd.DataFrame(
        {name: [row[position] for row in padded] for position, name in enumerate(header) if name},
        index=pd.Index(list(body), name=unit),
        dtype=str,
    )


def transposed(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """The first column as the header."""
    header, *body = table.T.reset_index().to_numpy().tolist()
    return table_of(path, header, dict(enumerate(body, 2)), "column")


def place(file: str | Path | None, index: pd.Index, label: object) -> str:
    """Where a message sends the reader: "results.xlsx, row 7"."""
    return f"{file}, {index.name or 'line'} {label}"


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _check_shape(path: Path, header: list[str], body: Grid, unit: str) -> None:
    for name, count in Counter(map(normalize_name, header)).items():
        if name and count > 1:
            raise LeakError(f"{path}: {count} columns are named {name!r}; expected one header row of different names")
    width = max(position for position, name in enumerate(header) if name) + 1
    mostly_whole = sum(len(row) >= width for row in body.values()) > len(body) / 2
    for number, row in body.items():
        if len(row) < width and mostly_whole:
            hint = "; give a blank cell its delimiter" if unit == "line" else ""
            raise LeakError(f"{path}, {unit} {number}: fewer cells than the header has{hint}")
        if any(row[width:]):
            hint = "give every column a header"
            if unit == "line" and len(row) > len(header):
                hint = "quote a cell that holds a delimiter"
                if all(len(each) == len(header) + 1 for each in body.values()):
                    hint += ", or give the row names a header (in R, col.names = NA)"
            raise LeakError(f"{path}, {unit} {number}: more cells than the header has; {hint}")


def long_form(path: Path, matrix: pd.DataFrame, name: str, *, unordered: bool) -> pd.DataFrame:
    """The first column names the sources, and the header the targets."""
    sources, targets = matrix.iloc[:, 0], list(matrix.columns[1:])
    if not targets or sources.str.fullmatch(r"[-−]?\d*[.,]\d+%?").any():
        raise LeakError(f"{path}: expected a matrix, with names down its first column and across its header")
    check_cells(path, len(sources) * len(targets))
    table = pd.DataFrame(
        {
            "source": sources.repeat(len(targets)).to_numpy(),
            "target": targets * len(sources),
            name: matrix.iloc[:, 1:].to_numpy().ravel(),
        },
        index=pd.Index([f"{row} under {target}" for row in matrix.index for target in targets], name=matrix.index.name),
        dtype=str,
    )
    return _each_pair_once(table, name) if unordered else table


def _each_pair_once(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One triangle may be blank, or repeat the other. Two that disagree are left to be refused as duplicates."""
    pairs = [frozenset(map(normalize_name, pair)) for pair in zip(table.source, table.target, strict=True)]
    blank = table[name].str.casefold().isin(BLANKS)
    cells = pd.DataFrame({"pair": pairs, "cell": table[name].mask(blank, "")})
    return table[~cells.duplicated() & ~(blank & cells.pair.isin(set(cells.pair[~blank])))]
