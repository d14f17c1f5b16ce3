"""CSV and TSV, however a spreadsheet saved them."""

import csv
import io
import re
from pathlib import Path
from statistics import median_high

import clevercsv
import pandas as pd

from leak.core.errors import LeakError
from leak.core.limits import check_cells
from leak.core.names import normalize_name
from leak.tables.grid import Grid, cell_text, table_under_title

SNIFFED_CHARACTERS = 8_000
NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"


def delimited_table(path: Path, text: str, list_of: str | None = None) -> pd.DataFrame:
    if "\0" in text:
        raise LeakError(f"{path}: holds a NUL byte, so it is not a text table; check the file's extension")
    lines = max(text.count("\n"), text.count("\r"), 1)
    check_cells(path, lines - 1)
    if list_of and normalize_name(re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0].strip('" ')) == normalize_name(
        list_of
    ):
        return table_under_title(path, _rows(path, text, NO_DELIMITER), "line")
    dialect = clevercsv.Detector().detect(text[:SNIFFED_CHARACTERS], delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    check_cells(path, lines, text.count(delimiter) // lines)
    rows = _rows(path, text, delimiter)
    if rows and median_high(map(len, rows.values())) == 1:  # a list of questions, whose semicolons are punctuation
        rows = _rows(path, text, ",")
    return table_under_title(path, rows, "line")


def _rows(path: Path, text: str, delimiter: str) -> Grid:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for row in reader:
            cells = [cell_text(cell) for cell in row]
            if any(cells):
                rows[line] = cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = "check its quotation marks, and that commas, semicolons, tabs or bars part its cells"
        raise LeakError(f"{path}, line {line}: {error}; {hint}") from error
    return rows
