"""Writing text that a spreadsheet will not run as a formula, and reading it back."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def csv_text(table: pd.DataFrame) -> str:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n")
