"""Reading a delimited file as text, however a spreadsheet saved it."""

import csv
import io
from collections import Counter
from pathlib import Path
from statistics import median_high

import chardet
import clevercsv
import pandas as pd

from leak.errors import LeakError
from leak.formulas import from_text
from leak.tables.names import fold

MAX_BYTES = 100_000_000
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
SNIFFED_CHARACTERS = 8_000


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LeakError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB")
        data = path.read_bytes()
        return data.decode(
            chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"
        )
    except OSError as error:
        raise LeakError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise LeakError(f"{path}: expected text in UTF-8, UTF-16 or Windows-1252") from error


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as a stripped string, "" where blank, indexed by line number, with folded headers."""
    text = read_text(path)
    if "\0" in text:
        raise LeakError(f"{path}: holds a NUL byte, so it is not a text table; save it as CSV")
    dialect = clevercsv.Detector().detect(text[:SNIFFED_CHARACTERS], delimiters=list(",;\t|"))
    rows = _rows(path, text, (dialect and dialect.delimiter) or ",")
    if not rows:
        raise LeakError(f"{path}: the file is empty")
    if median_high(map(len, rows.values())) == 1:  # a list of questions, whose semicolons are punctuation
        rows = _rows(path, text, ",")
    # A title above the header fills few cells.
    width = median_high(map(_filled, rows.values()))
    header_line = next(line for line, row in rows.items() if _filled(row) > width / 2)
    header = [fold(name) for name in rows[header_line]]
    body = {line: row for line, row in rows.items() if line > header_line}
    _check_shape(path, header, body)
    named = [position for position, name in enumerate(header) if name]
    padded = [row + [""] * (len(header) - len(row)) for row in body.values()]
    return pd.DataFrame(
        {header[position]: [row[position] for row in padded] for position in named}, index=list(body), dtype=str
    )


def _rows(path: Path, text: str, delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            cells = [from_text(cell.strip()) for cell in row]
            if any(cells):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise LeakError(f"{path}, line {line}: {error}; check its quotation marks") from error
    return rows


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _check_shape(path: Path, header: list[str], body: dict[int, list[str]]) -> None:
    for name, count in Counter(header).items():
        if name and count > 1:
            raise LeakError(f"{path}: {count} columns are named {name!r}")
    width = max(position for position, name in enumerate(header) if name) + 1
    mostly_whole = sum(len(row) >= width for row in body.values()) > len(body) / 2
    for line, row in body.items():
        if len(row) < width and mostly_whole:
            raise LeakError(f"{path}, line {line}: fewer cells than the header has; give a blank cell its delimiter")
        if any(row[width:]):
            raise LeakError(f"{path}, line {line}: more cells than the header has; quote a cell that holds a delimiter")
