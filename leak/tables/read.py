"""Reading a file as a table of text, by its extension."""

from pathlib import Path

import pandas as pd

from leak.core.errors import LeakError
from leak.core.names import normalize_name
from leak.core.text import read_text, within_limit
from leak.tables.json_tables import json_lines_table, json_table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(path: Path, *, list_of: str | None = None) -> pd.DataFrame:
    """As `read_as_saved`, with normalized headers."""
    return read_as_saved(path, list_of=list_of).rename(columns=normalize_name)


def read_as_saved(
    path: Path, *, sheet: str | None = None, key: str | None = None, list_of: str | None = None
) -> pd.DataFrame:
    """Every cell as a stripped string, "" where blank, indexed by its line, row or record.

    A text file whose first line is just `list_of` has that one column, whatever its other lines hold.
    A format's library is slow to import, so only the one that is needed is.
    """
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in WORKBOOKS:
        raise LeakError(f"{path}: `sheet` applies only to a workbook")
    if key is not None and suffix != ".json":
        raise LeakError(f"{path}: `key` applies only to a .json file")
    with within_limit(path):
        if suffix in WORKBOOKS:
            from leak.tables.workbooks import sheet_table

            return sheet_table(path, sheet)
        if suffix in (".parquet", ".pq"):
            from leak.tables.parquet import parquet_table

            return parquet_table(path)
    if suffix == ".json":
        return json_table(path, read_text(path), key)
    if suffix in (".jsonl", ".ndjson"):
        return json_lines_table(path, read_text(path))
    from leak.tables.delimited import delimited_table

    return delimited_table(path, read_text(path), list_of)
