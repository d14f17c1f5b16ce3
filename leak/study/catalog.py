"""Every column of a study by name, whether it is read, derived or measured."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from leak.errors import LeakError
from leak.outcomes.columns import value_columns
from leak.predictors.measure import Measurer
from leak.results import ColumnOrigin
from leak.study.column_checks import refuse_impossible_rates, refuse_negative_counts, refuse_unknown_duplicates
from leak.study.load import Study
from leak.study.measured_columns import MeasuredColumns
from leak.study.origins import origin_in_words
from leak.study.schema import ColumnSpec
from leak.study.table_columns import TableColumns
from leak.tables.columns import ROW_KEYS, Column
from leak.tables.join import look_up, rows_of
from leak.tables.names import fold, suggestion
from leak.tables.values import Sketch, values_digest, values_sketch


class Catalog:
    """Without a measurer it holds only the keys of the measured columns, which is enough to check or size a study."""

    def __init__(self, study: Study, measurer: Measurer | None = None) -> None:
        self.study = study
        self._stored, self._measured = TableColumns(study), MeasuredColumns(study, measurer)
        self.tables, self.missing_files = self._stored.tables, self._stored.missing_files
        self._recipes = {fold(name): recipe for name, recipe in study.spec.predictors.items()}
        self._specs = {fold(name): spec for name, spec in study.spec.columns.items()}
        self._digests: dict[str, str] = {}
        self._sketches: dict[str, Sketch | None] = {}
        if study.spec.outcomes:
            self._specs = value_columns(study.spec.outcomes) | self._specs

    @property
    def context_names(self) -> list[str]:
        return self._stored.context_names

    def read_all(self) -> None:
        """Refuse a bad table, a [columns] section for a column that nothing has, or a duplicate that no row has."""
        for name in [*self._stored.read, *self.study.spec.columns]:
            if self.exists(name) and not self.is_measured(name):
                self.pieces(name)
        if self.study.spec.duplicates and not self.missing_files:
            refuse_unknown_duplicates(self.study.spec, self._stored.keys)

    def spec(self, name: str) -> ColumnSpec:
        spec = self._specs.get(fold(name), ColumnSpec())
        if recipe := self._recipes.get(fold(name)):
            return spec.model_copy(update={"label": spec.label or recipe.label, "kind": spec.kind or recipe.kind})
        return spec

    def key_named(self, name: str) -> str | None:
        """The key that a name stands for: its own name, or its header in a table."""
        tables = self.study.spec.table
        headers = {fold(header): key for table in tables for key in ROW_KEYS if (header := getattr(table, key))}
        return fold(name) if fold(name) in ROW_KEYS else headers.get(fold(name))

    def is_measured(self, name: str) -> bool:
        return fold(name) in self._measured.recipes

    def exists(self, name: str) -> bool:
        """Whether the column's rows are known, with or without its values."""
        return not self.is_awaited(name) or bool(self._stored.found(fold(name)))

    def holds(self, file: str, name: str) -> bool:
        return self.exists(name) and any(piece.file == file for piece in self.pieces(name))

    def is_awaited(self, name: str) -> bool:
        """Whether the column's values are still to come, from a table that is absent or blank."""
        if self.is_measured(name) or self.key_named(name):
            return False
        spec = self.spec(name)
        pieces = [piece for part in spec.seeds or [spec.count or name] for piece in self._stored.found(fold(part))]
        return all(piece.is_blank for piece in pieces) if pieces else bool(self.missing_files)

    def measure(self, names: Iterable[str]) -> None:
        """Measure these together, so that they share passes of the model."""
        self._measured.measure(map(fold, names))

    def has_values(self, name: str) -> bool:
        return self._measured.measurer is not None if self.is_measured(name) else not self.is_awaited(name)

    def pieces(self, name: str) -> list[Column]:
        """The column, in one piece for each table that holds it."""
        name, spec = fold(name), self.spec(name)
        if self.is_measured(name):
            return [self._measured.column(name)]
        if spec.seeds:
            return [
                replace(piece, keys=piece.keys.assign(seed=column))
                for column in spec.seeds
                for piece in self._plain(fold(column))
            ]
        if spec.count and spec.total:
            return [self._share(piece, spec.total) for piece in self._plain(fold(spec.count))]
        return self._plain(name)

    def rows(self, name: str) -> pd.DataFrame:
        """The keys of the rows that a column covers."""
        rows = rows_of(self.pieces(name))
        if "source" not in rows and "target" in rows and self._stored.sole_source:
            rows = rows_of([Column(name, rows.assign(source=self._stored.sole_source), rows.target)])
        elif "target" not in rows and "source" in rows and self._measured.sole_broad_persona:
            rows = rows_of([Column(name, rows.assign(target=self._measured.sole_broad_persona), rows.source)])
        return rows

    def numbers(self, rows: pd.DataFrame, name: str) -> "pd.Series[float]":
        if (key := self.key_named(name)) in rows:
            return Column(name, rows, rows[key], "its table").numbers
        pieces = self._on_the_side_that_varies(rows, name)
        refuse_impossible_rates(pieces, name, self.spec(name))
        return look_up(rows, pieces, "numbers")

    def totals(self, rows: pd.DataFrame, total: str) -> "pd.Series[float]":
        """Numbers of samples. None were taken where it is 0, so that is a blank."""
        refuse_negative_counts(self.pieces(total))
        totals = self.numbers(rows, total)
        return totals.where(totals > 0)

    def labels(self, rows: pd.DataFrame, name: str) -> "pd.Series[str]":
        key = self.key_named(name)
        return rows[key] if key in rows else look_up(rows, self._on_the_side_that_varies(rows, name), "labels")

    def files(self, name: str) -> list[str]:
        if self.is_measured(name) or self.key_named(name) or self.is_awaited(name):
            return []
        return sorted({piece.file for piece in self.pieces(name) if piece.file})

    def digest(self, name: str) -> str:
        """The hash of a column's values, which many cases may ask for."""
        if fold(name) not in self._digests:
            self._digests[fold(name)] = values_digest(self.pieces(name))
        return self._digests[fold(name)]

    def sketch(self, name: str) -> Sketch | None:
        if fold(name) not in self._sketches:
            self._sketches[fold(name)] = values_sketch(self.pieces(name))
        return self._sketches[fold(name)]

    def origin(self, name: str) -> ColumnOrigin:
        spec, recipe = self.spec(name), self._recipes.get(fold(name))
        origin = origin_in_words(spec, recipe, self.files(name), self.study.spec.outcomes)
        return ColumnOrigin(
            name=name,
            label=spec.label or name,
            unit=spec.unit,
            kind=spec.kind,
            origin="blank, or still to come" if self.is_awaited(name) else origin,
            measured=self._measured.provenance(fold(name)),
        )

    def _plain(self, name: str) -> list[Column]:
        if pieces := self._stored.found(name):
            return pieces
        raise LeakError(
            f"no column {name!r}; {suggestion(name, [*self._stored.read, *self._recipes, *self._stored.attributes])}"
        )

    def _on_the_side_that_varies(self, rows: pd.DataFrame, name: str) -> list[Column]:
        """Plain `family` is the target's, unless only the sources have families, as narrow datasets do."""
        pieces = self.pieces(name)
        if pieces[0].name != f"target_{fold(name)}" or "source" not in rows or rows.source.nunique() == 1:
            return pieces
        if "target" in rows and look_up(rows, pieces, "labels").nunique() > 1:
            return pieces
        return self._stored.found(f"source_{fold(name)}") or pieces

    def _share(self, counts: Column, total: str) -> Column:
        totals = look_up(counts.keys, self._plain(fold(total)), "numbers")
        return replace(counts, cells=counts.numbers / totals)
