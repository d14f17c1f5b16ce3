"""Putting columns from several tables on the same rows."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leak.core.errors import LeakError
from leak.core.names import nearest, normalize_name
from leak.core.rows import ROW_KEYS, SIDES, row_names
from leak.tables.columns import Column, Key, normalized_keys

MOST_HINTS = 20


class _Match(NamedTuple):
    """How a table's keys meet some rows."""

    shared: list[str]  # the keys that both have
    finer: list[str]  # those that only the table varies by
    theirs: list[Key]
    positions: NDArray[np.int_]  # of each row in the table, or -1


def rows_of(pieces: Sequence[Column]) -> pd.DataFrame:
    """The keys of every row that has a cell in one of the pieces of a column, each name in one spelling."""
    first = pieces[0]
    for piece in pieces:
        if set(piece.keys) != set(first.keys):
            raise LeakError(f"{first.name} is in both {first.file} and {piece.file}, which have different keys")
    names = {
        key: [name for piece in pieces for name in piece.own_keys[key].tolist()]
        for key in ROW_KEYS
        if key in first.keys
    }
    contexts: dict[str, str] = {}
    spelt = {key: _respell(each, contexts if key in SIDES else {}) for key, each in names.items()}
    return pd.DataFrame(list(dict.fromkeys(zip(*spelt.values(), strict=True))), columns=list(spelt), dtype=str)


def one_spelling(names: "pd.Series[str]") -> "pd.Series[str]":
    given = names.dropna()
    return pd.Series(_respell(given.tolist(), {}), index=given.index, dtype=str).reindex(names.index)


def _respell(names: list[str], spellings: dict[str, str]) -> list[str]:
    return [spellings.setdefault(normalize_name(name), name) for name in names]


class Joiner:
    """Some rows, to which columns are joined. Columns of one table share their keys, and so are matched only once."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self._rows = rows
        self._own_keys = cache(partial(normalized_keys, rows))
        self._matched: dict[int, tuple[pd.DataFrame, _Match]] = {}  # the keys are kept, so that their id stays theirs

    def look_up(self, pieces: Sequence[Column], form: Literal["numbers", "labels"]) -> "pd.Series[Any]":
        """A column's value on each row, missing where no piece has one. Pieces that overlap must agree."""
        usable = [piece for piece in pieces if not self._match(piece).finer]
        if not usable:
            key = self._match(pieces[0]).finer[0]
            raise LeakError(
                f"{pieces[0].name} varies by {key}, and the outcome's table has no such key; "
                f'name its {key} column, or give it constants = {{{key} = "..."}}'
            )
        found = self._aligned(usable[0], form)
        for piece in usable[1:]:
            more = self._aligned(piece, form)
            clash = found.notna() & more.notna() & (found != more)
            if clash.any():
                raise LeakError(
                    f"{usable[0].file} and {piece.file} disagree on {piece.name} for "
                    f"{row_names(self._rows, by_seed=True)[clash].iloc[0]}; rename one of the two columns"
                )
            found = found.fillna(more)
        return found

    def unjoined(self, piece: Column) -> list[str]:
        """The piece's rows that match none of these, each with the name that it may be a misspelling of."""
        rows, (shared, finer, theirs, _) = self._rows, self._match(piece)
        if not shared or finer:
            return []
        ours = self._own_keys(tuple(shared))
        known = set(ours)
        strays = {at: dict(zip(shared, key, strict=True)) for at, key in enumerate(theirs) if key not in known}
        # A table of every pair, or of every behaviour, is not at fault for holding ones that nobody trained.
        for key in ("source", "behavior") if "target" in shared else ("behavior",):
            if key in shared and strays:
                trained = set(map(normalize_name, rows[key].unique()))
                strays = {at: stray for at, stray in strays.items() if stray[key] in trained}
        positions = [at for at, stray in strays.items() if stray.get("source", "") != stray.get("target")]
        if not positions:
            return []
        both = row_names(
            pd.concat([piece.keys[shared].iloc[positions], rows[shared]], ignore_index=True), by_seed=True
        ).tolist()
        names, joined = both[: len(positions)], set(theirs)
        candidates = {name for name, key in zip(both[len(positions) :], ours, strict=True) if key not in joined}
        hints = {name: nearest(name, candidates) for name in names[:MOST_HINTS]}
        return [f"{name} (nearest: {hints[name]})" if hints.get(name) else name for name in names]

    def _match(self, piece: Column) -> _Match:
        if id(keys := piece.keys) not in self._matched:
            shared = [key for key in self._rows.columns if key in keys]
            finer = [str(key) for key in keys if key not in shared and keys[key].nunique() > 1]
            theirs = normalized_keys(keys, shared)
            places = {key: at for at, key in enumerate(theirs)}
            positions = np.array([places.get(key, -1) for key in self._own_keys(tuple(shared))], dtype=int)
            self._matched[id(keys)] = keys, _Match(shared, finer, theirs, positions)
        return self._matched[id(keys)][1]

    def _aligned(self, piece: Column, form: str) -> "pd.Series[Any]":
        if not (match := self._match(piece)).shared:
            raise LeakError(f"{piece.file} shares no key with the outcome's table, so {piece.name} cannot be joined")
        values: pd.Series[Any] = getattr(piece, form)
        return pd.Series(
            values.array.take(match.positions, allow_fill=True), index=self._rows.index, dtype=values.dtype
        )
