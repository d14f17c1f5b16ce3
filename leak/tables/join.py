"""Putting columns from several tables on the same rows."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from leak.errors import LeakError
from leak.tables.columns import ROW_KEYS, SIDES, Column, fold_keys
from leak.tables.names import fold, nearest

MOST_HINTS = 20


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
    return [spellings.setdefault(fold(name), name) for name in names]


def look_up(rows: pd.DataFrame, pieces: Sequence[Column], form: Literal["numbers", "labels"]) -> "pd.Series[Any]":
    """A column's value on each row, missing where no piece has one. Pieces that overlap must agree."""
    usable = [piece for piece in pieces if not _finer_keys(rows, piece)]
    if not usable:
        key = _finer_keys(rows, pieces[0])[0]
        raise LeakError(
            f"{pieces[0].name} varies by {key}, and the outcome's table has no such key; "
            f'name its {key} column, or give it constants = {{{key} = "..."}}'
        )
    found = _aligned(rows, usable[0], form)
    for piece in usable[1:]:
        more = _aligned(rows, piece, form)
        clash = found.notna() & more.notna() & (found != more)
        if clash.any():
            raise LeakError(
                f"{usable[0].file} and {piece.file} disagree on {piece.name} for {row_names(rows)[clash].iloc[0]}; "
                "rename one of the two columns"
            )
        found = found.fillna(more)
    return found


def unjoined(rows: pd.DataFrame, piece: Column) -> list[str]:
    """The piece's rows that match none of `rows`, each with the name that it may be a misspelling of."""
    shared = _shared_keys(rows, piece)
    if not shared or _finer_keys(rows, piece):
        return []
    ours, theirs = fold_keys(rows, shared), fold_keys(piece.keys, shared)
    known = set(ours)
    strays = {position: dict(zip(shared, key, strict=True)) for position, key in enumerate(theirs) if key not in known}
    # A table of every pair, or of every behaviour, is not at fault for holding ones that nobody trained.
    for key in ("source", "behavior") if "target" in shared else ("behavior",):
        if key in shared:
            trained = set(map(fold, rows[key].tolist()))
            strays = {position: stray for position, stray in strays.items() if stray[key] in trained}
    positions = [position for position, stray in strays.items() if stray.get("source", "") != stray.get("target")]
    if not positions:
        return []
    both = row_names(pd.concat([piece.keys[shared].iloc[positions], rows[shared]])).tolist()
    names, joined = both[: len(positions)], set(theirs)
    candidates = {name for name, key in zip(both[len(positions) :], ours, strict=True) if key not in joined}
    hints = {name: nearest(name, candidates) for name in names[:MOST_HINTS]}
    return [f"{name} (nearest: {hints[name]})" if hints.get(name) else name for name in names]


def row_names(rows: pd.DataFrame) -> "pd.Series[str]":
    """What tells the rows apart: "poet", or "pirate → poet, refusal, seed 1"."""
    keys = [key for key in ROW_KEYS if key in rows]
    shown = [key for key in keys if rows[key].nunique() > 1] or keys
    names = pd.Series("", index=rows.index, dtype=str)
    for position, key in enumerate(shown):
        joint = "" if position == 0 else " → " if key == "target" else ", "
        names = names + joint + ("seed " if key == "seed" else "") + rows[key]
    return names


def _finer_keys(rows: pd.DataFrame, piece: Column) -> list[str]:
    return [str(key) for key in piece.keys if key not in rows and piece.keys[key].nunique() > 1]


def _shared_keys(rows: pd.DataFrame, piece: Column) -> list[str]:
    return [key for key in rows.columns if key in piece.keys]


def _aligned(rows: pd.DataFrame, piece: Column, form: str) -> "pd.Series[Any]":
    shared = _shared_keys(rows, piece)
    if not shared:
        raise LeakError(f"{piece.file} shares no key with the outcome's table, so {piece.name} cannot be joined")
    values: pd.Series[Any] = getattr(piece, form)
    positions = {key: position for position, key in enumerate(fold_keys(piece.keys, shared))}
    taken = values.array.take([positions.get(key, -1) for key in fold_keys(rows, shared)], allow_fill=True)
    return pd.Series(taken, index=rows.index, dtype=values.dtype)
