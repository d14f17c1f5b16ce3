"""Reading a file as a table of text, by its extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet
import pandas as pd

from leak.errors import LeakError
from leak.tables.json_tables import json_lines_table, json_table
from leak.tables.limits import MAX_BYTES, check_bytes
from leak.tables.names import fold

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_text(path: Path) -> str:
    with _within_limit(path):
        data = path.read_bytes()
    try:
        return data.decode(
            chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"
        )
    except UnicodeDecodeError as error:
        raise LeakError(f"{path}: expected text in UTF-8, UTF-16 or Windows-1252; check its extension") from error


def read_table(path: Path) -> pd.DataFrame:
    """As `read_as_saved`, with folded headers."""
    return read_as_saved(path).rename(columns=fold)


def read_as_saved(path: Path, *, sheet: str | None = None, key: str | None = None) -> pd.DataFrame:
    """Every cell as a stripped string, "" where blank, indexed by its line, row or record.

    A format's library is slow to import, so only the one that is needed is.
    """
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in WORKBOOKS:
        raise LeakError(f"{path}: `sheet` applies only to a workbook")
    if key is not None and suffix != ".json":
        raise LeakError(f"{path}: `key` applies only to a .json file")
    with _within_limit(path):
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

    return delimited_table(path, read_text(path))


@contextmanager
def _within_limit(path: Path) -> Iterator[None]:
    try:
        check_bytes(path, path.stat().st_size)
        yield
    except OSError as error:
        raise LeakError(f"{path}: {error.strerror or error}") from error
