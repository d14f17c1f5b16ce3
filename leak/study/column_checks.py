"""Values and names that a study's columns must not have."""

import re
from collections.abc import Iterable

import pandas as pd

from leak.errors import LeakError
from leak.study.schema import ColumnSpec, StudySpec
from leak.tables.columns import SIDES, Column
from leak.tables.names import fold, suggestion

# A difference of two rates may be negative.
_RATE_NAME = re.compile(r"(?!.*(delta|diff|change|excess|net_))(.*_)?rate")


def refuse_impossible_rates(pieces: Iterable[Column], name: str, spec: ColumnSpec) -> None:
    is_rate = spec.total or spec.unit == "rate" or (spec.unit is None and _RATE_NAME.fullmatch(fold(name)))
    for piece in pieces if is_rate else []:
        if not (outside := piece.numbers[(piece.numbers < 0) | (piece.numbers > 1)]).empty:
            raise LeakError(
                f"{piece.place(outside.index[0])}: expected a rate from 0 to 1, found {outside.iloc[0]:g}; "
                f"if it is no such rate, give it a unit under [columns.{name}]"
            )


def refuse_negative_counts(pieces: Iterable[Column]) -> None:
    for piece in pieces:
        if not (negative := piece.numbers[piece.numbers < 0]).empty:
            raise LeakError(f"{piece.place(negative.index[0])}: expected a count")


def refuse_unknown_duplicates(spec: StudySpec, keys: Iterable[pd.DataFrame]) -> None:
    known = {name for frame in keys for side in SIDES if side in frame for name in frame[side].unique()}
    known |= {*spec.panel.sources}
    folded = set(map(fold, known))
    for name in (name for group in spec.duplicates for name in group):
        if fold(name) not in folded:
            raise LeakError(f"duplicates: no row has {name!r}; {suggestion(name, known)}")
