"""Putting columns from several tables on the same rows."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from leak.errors import LeakError
from leak.tables.columns import ROW_KEYS, SIDES, Column, fold_all, fold_keys
from leak.tables.names import nearest

MOST_HINTS = 20


def rows_of(pieces: Sequence[Column]) -> pd.DataFrame:
    """The keys of every row that has a cell in one of the pieces of a column, each name in one spelling."""
    first = pieces[0]
    for piece in pieces:
        if set(piece.keys) != set(first.keys):
            raise LeakError(f"{first.name} is in both {first.file} and {piece.file}, which have different keys")
    keys = pd.concat([piece.keys for piece in pieces], ignore_index=True)
    keys = keys[[key for key in ROW_KEYS if key in keys]]
    for group in ([side for side in SIDES if side in keys], *([key] for key in keys if key not in SIDES)):
        if group:
            names = pd.Series(keys[group].to_numpy().ravel(), dtype=str)
            keys[group] = one_spelling(names).to_numpy().reshape(len(keys), -1)
    return keys.drop_duplicates(ignore_index=True)


def one_spelling(names: "pd.Series[str]") -> "pd.Series[str]":
    return names.groupby(fold_all(names), dropna=False).transform("first")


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
    shared = [key for key in rows if key in piece.keys]
    if not shared or _finer_keys(rows, piece):
        return []
    ours, theirs = fold_keys(rows[shared]), fold_keys(piece.keys[shared])
    stray = ~_index(theirs).isin(_index(ours))
    if set(SIDES) <= set(shared):
        stray &= (theirs.source != theirs.target).to_numpy()
    # A table of every pair, or of every behaviour, is not at fault for holding ones that nobody trained.
    for key in {"source", "behavior"}.intersection(shared):
        if len(shared) > 1 and (key == "behavior" or "target" in shared):
            stray &= theirs[key].isin(ours[key]).to_numpy()
    both = row_names(pd.concat([piece.keys[shared][stray], rows[shared]]))
    names = list(both[: stray.sum()])
    candidates = set(both[stray.sum() :][~_index(ours).isin(_index(theirs))])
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


def _aligned(rows: pd.DataFrame, piece: Column, form: str) -> "pd.Series[Any]":
    shared = [key for key in rows if key in piece.keys]
    if not shared:
        raise LeakError(f"{piece.file} shares no key with the outcome's table, so {piece.name} cannot be joined")
    values: pd.Series[Any] = getattr(piece, form).set_axis(_index(fold_keys(piece.keys[shared])))
    return values.reindex(_index(fold_keys(rows[shared]))).set_axis(rows.index)


def _index(keys: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(keys)
