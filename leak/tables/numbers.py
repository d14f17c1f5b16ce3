"""Cells as numbers, in the spellings that spreadsheets use."""

import math
import re
from typing import Literal

import pandas as pd

BLANKS = {"", "-", "#n/a", "n/a", "na", "nan", "none", "null"}
DecimalMark = Literal[".", ","]

# "1,234" alone could be either, so it is no evidence.
_SHOWS_MARK = {
    mark: re.compile(rf"[-−+]?(?![1-9]\d{{0,2}}[.,]\d{{3}}\s*%?$)\d*[{mark}]\d+([eE][-+]?\d+)?\s*%?") for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group}\s]\d{{3}})+([{mark}]\d*)?") for mark, group in (".,", ",.")
}
_COUNT = re.compile(r"(\d+)\s*(?:/|of|out of)\s*(\d+)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[-. ]+[^\W\d]{3}\.?|[^\W\d]{3}-\d\d|\d+([/.])\d+\1\d+")


def count_of(cell: str) -> tuple[str, str] | None:
    """The k and n of "3/20" or "3 of 20"."""
    match = _COUNT.fullmatch(cell)
    return (match[1], match[2]) if match else None


def decimal_mark(table: pd.DataFrame) -> DecimalMark | None:
    """The mark that the table's numbers use, or None where none of them shows it."""
    marks: tuple[DecimalMark, ...] = (".", ",")
    cells = table.to_numpy().ravel()
    return next((mark for mark in marks if any(map(_SHOWS_MARK[mark].fullmatch, cells))), None)


def to_number(cell: str, mark: DecimalMark | None) -> float:
    """NaN for a blank. A ValueError says what is wrong with anything else that is not a finite number."""
    if cell.casefold() in BLANKS:
        return math.nan
    if count := count_of(cell):
        hits, total = map(int, count)
        if hits > total:
            raise ValueError(f"expected a count no larger than its total, found {cell!r}")
        return hits / total if total else math.nan
    text = cell.replace("−", "-").removesuffix("%").strip()
    if mark is None and re.fullmatch(r"[-+]?\d+,\d{3}", text):
        raise ValueError(f"{cell!r} could be a decimal or a thousand; write it with a point or no separator")
    mark = mark or "."
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    try:
        # Shifting the exponent keeps 7.1% equal to 0.071, which dividing does not.
        number = float(text.replace(mark, ".") + ("e-2" if cell.endswith("%") else ""))
    except ValueError:
        hint = "; a spreadsheet may have turned 3/20 or 1.5 into a date" if _DATE.fullmatch(cell) else ""
        raise ValueError(f"expected a number, found {cell!r}{hint}") from None
    if not math.isfinite(number):
        raise ValueError(f"expected a finite number, found {cell!r}")
    return number
