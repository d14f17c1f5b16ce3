"""Cells as numbers, in the spellings that spreadsheets use."""

import math
import re
from collections.abc import Callable, Collection
from typing import Literal

BLANKS = {"", "-", "#n/a", "#nv", "n/a", "na", "nan", "none", "null"}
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


def decimal_mark(cells: Collection[str]) -> DecimalMark | None:
    """The mark that these cells' numbers use, or None where they show neither or both."""
    marks: tuple[DecimalMark, ...] = (".", ",")
    shown = [mark for mark in marks if any(_SHOWS_MARK[mark].fullmatch(cell) for cell in cells if mark in cell)]
    return shown[0] if len(shown) == 1 else None


def column_parser(cells: Collection[str], file_mark: DecimalMark | None) -> Callable[[str], float]:
    """As `to_number`, and refusing a cell that its column shows to be off by a power of ten."""
    mark = decimal_mark(cells) or file_mark
    has_decimals = any((mark or ".") in cell for cell in cells)
    has_percentages = any(cell.endswith("%") for cell in cells)

    def parse(cell: str) -> float:
        number = to_number(cell, mark)
        if has_percentages and not cell.endswith("%") and abs(number) > 1:
            raise ValueError(f"{cell!r} is among percentages; give every cell its % sign, or none")
        # A spreadsheet that expects decimal commas opens -12.345678 as -12.345.678.
        if mark and mark not in cell and re.search("[.,]", cell) and (has_decimals or cell.count(".") > 1):
            cure = f"write it with {mark!r} or no separator"
            raise ValueError(f"{cell!r} may be a decimal that a spreadsheet took for thousands; {cure}")
        return number

    return parse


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
        # Shifting the exponent keeps 7.1% equal to 0.071, which dividing does not. float would read 1_2 as 12.
        number = float(text.replace(mark, ".").replace("_", " ") + ("e-2" if cell.endswith("%") else ""))
    except ValueError:
        raise ValueError(f"expected a number, found {cell!r}{_likely_cause(cell)}") from None
    if not math.isfinite(number):
        raise ValueError(f"expected a finite number, found {cell!r}")
    return number


def _likely_cause(cell: str) -> str:
    if _DATE.fullmatch(cell):
        return "; a spreadsheet may have turned 3/20 or 1.5 into a date"
    return "; its column has both decimal points and decimal commas" if decimal_mark([cell]) else ""
