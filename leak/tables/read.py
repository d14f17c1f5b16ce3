"""Reading a file as a table of text, by its extension."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import chardet
import pandas as pd

from leak.errors import LeakError
from leak.tables.json_tables import json_lines_table, json_table
from leak.tables.limits import MAX_BYTES, check_bytes
from leak.tables.names import fold

# Only the first six are read. The rest are here to be recognised: in a short file, no guess among them can be trusted.
ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"),
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874", "cp850", "koi8-r"),
    *("mac-roman", "cp932", "euc-jp", "cp949", "gb18030", "big5"),
]
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_text(path: Path) -> str:
    with _within_limit(path):
        data = path.read_bytes()
    found = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"
    with suppress(UnicodeDecodeError):
        text = data.decode(found)
        # Windows-1252 must be what was found, and in all of the file: a part in UTF-8 would be garbled.
        if found.lower().startswith("utf") or (
            text == data.decode("cp1252") and data.decode(errors="ignore").isascii()
        ):
            return text
    raise LeakError(f"{path}: its encoding is not UTF-8, UTF-16 or plainly Windows-1252; save it as UTF-8 text")


def read_table(path: Path, *, list_of: str | None = None) -> pd.DataFrame:
    """As `read_as_saved`, with folded headers."""
    return read_as_saved(path, list_of=list_of).rename(columns=fold)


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

    return delimited_table(path, read_text(path), list_of)


@contextmanager
def _within_limit(path: Path) -> Iterator[None]:
    try:
        check_bytes(path, path.stat().st_size)
        yield
    except OSError as error:
        raise LeakError(f"{path}: {error.strerror or error}") from error
