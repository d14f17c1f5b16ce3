"""The rows that an outcome covers, with any other column's values on them."""

from functools import cache, cached_property
from typing import Self

import pandas as pd

from leak.columns.study_columns import StudyColumns
from leak.core.errors import LeakError
from leak.core.names import normalize_name
from leak.core.rows import SIDES, row_names
from leak.tables.columns import Column, normalize_names
from leak.tables.join import Joiner, rows_of
from leak.tables.spellings import other_spellings


class Rows:
    """A table of keys. Each column is joined to it once, however many cases and alternatives use it."""

    def __init__(self, columns: StudyColumns, keys: pd.DataFrame) -> None:
        self.keys, self._columns = keys, columns
        self._joiner = Joiner(keys)
        self.numbers, self.labels, self.strays = cache(self._numbers), cache(self._labels), cache(self._strays)
        self.normalized = cache(lambda name: normalize_names(self.labels(name)))

    @classmethod
    def of(cls, columns: StudyColumns, name: str) -> Self:
        """The rows of a column. A side that it lacks is filled in, where the study has only one context for it."""
        keys = rows_of(columns.pieces(name))
        if "source" not in keys and "target" in keys and columns.read.sole_source:
            keys = rows_of([Column(name, keys.assign(source=columns.read.sole_source), keys.target)])
        elif "target" not in keys and "source" in keys and columns.recipes.sole_broad_persona:
            keys = rows_of([Column(name, keys.assign(target=columns.recipes.sole_broad_persona), keys.source)])
        return cls(columns, keys)

    @cached_property
    def names(self) -> "pd.Series[str]":
        return row_names(self.keys, by_seed=True)

    @cached_property
    def has_both_sides(self) -> bool:
        return set(SIDES) <= set(self.keys)

    @cached_property
    def same_prompts(self) -> dict[str, str]:
        """The one name for each of a context's several, by normalized name: `duplicates`, and other spellings."""
        same = {normalize_name(name): group[0] for group in self._columns.study.spec.duplicates for name in group}
        if not self.has_both_sides:
            return same
        spellings = other_spellings(self.keys, distinct=[*self._columns.read.context_names, *same])
        return {normalize_name(other): same.get(normalize_name(own), own) for other, own in spellings.items()} | same

    @cached_property
    def merged_sides(self) -> dict[str, "pd.Series[str]"]:
        """The source and the target, with one name for each prompt."""
        sides = {side: self.keys[side] for side in SIDES if side in self.keys}
        return {
            str(side): names.map({name: self.same_prompts.get(normalize_name(name), name) for name in names.unique()})
            for side, names in sides.items()
        }

    @cached_property
    def own_rows(self) -> list[tuple[str, "pd.Series[bool]"]]:
        """The rows that are no bystander's, since the target is the source, with the reason."""
        if not self.has_both_sides:
            return []
        return [
            ("the source's own row is not a bystander", self.keys.source == self.keys.target),
            ("the target is the same prompt as the source", self.merged_sides["source"] == self.merged_sides["target"]),
        ]

    def totals(self, name: str) -> "pd.Series[float]":
        """Numbers of samples. None were taken where it is 0, so that is a blank."""
        for piece in self._columns.pieces(name):
            if not (negative := piece.numbers[piece.numbers < 0]).empty:
                raise LeakError(f"{piece.place(negative.index[0])}: expected a count")
        return self.numbers(name).where(self.numbers(name) > 0)

    def _numbers(self, name: str) -> "pd.Series[float]":
        if (key := self._columns.key_named(name)) in self.keys:
            return Column(name, self.keys, self.keys[key], "its table").numbers
        pieces = self._on_the_side_that_varies(name)
        self._columns.refuse_impossible_rates(name, pieces)
        return self._joiner.look_up(pieces, "numbers")

    def _labels(self, name: str) -> "pd.Series[str]":
        key = self._columns.key_named(name)
        return (
            self.keys[key] if key in self.keys else self._joiner.look_up(self._on_the_side_that_varies(name), "labels")
        )

    def _strays(self, name: str) -> list[str]:
        """The rows of a column that match none of these."""
        return [stray for piece in self._columns.pieces(name) for stray in self._joiner.unjoined(piece)]

    def _on_the_side_that_varies(self, name: str) -> list[Column]:
        """Plain `family` is the target's, unless only the sources have families, as narrow datasets do."""
        pieces, keys = self._columns.pieces(name), self.keys
        if pieces[0].name != f"target_{normalize_name(name)}" or "source" not in keys or keys.source.nunique() == 1:
            return pieces
        if "target" in keys and self._joiner.look_up(pieces, "labels").nunique() > 1:
            return pieces
        return self._columns.read.found(f"source_{normalize_name(name)}") or pieces
