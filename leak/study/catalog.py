"""Every column of a study by name, whether it is read, derived or measured."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import pandas as pd

from leak.errors import LeakError
from leak.outcomes.experiment import experiment_of
from leak.outcomes.table import OUTCOME_COLUMNS, planned_columns, refuse_stale_table
from leak.predictors.in_context import narrow_and_broad
from leak.predictors.measure import Measured, Measurer
from leak.predictors.recipes import InContextCosine, Recipe
from leak.results import ColumnOrigin
from leak.study.load import Study
from leak.study.schema import ColumnSpec
from leak.tables.columns import ROW_KEYS, SIDES, Column, TableSpec, context_columns, read_columns
from leak.tables.join import look_up, rows_of
from leak.tables.names import fold, suggestion

# A difference of two rates may be negative.
_RATE_NAME = re.compile(r"(?!.*(delta|diff|change|excess|net_))(.*_)?rate")


class Catalog:
    """Without a measurer it holds only the keys of the measured columns, which is enough to check or size a study."""

    def __init__(self, study: Study, measurer: Measurer | None = None) -> None:
        self.study = study
        self._measurer = measurer
        self._measured: dict[str, Measured] = {}
        self._recipes = {fold(name): recipe for name, recipe in study.spec.predictors.items()}
        self._specs = {fold(name): spec for name, spec in study.spec.columns.items()}
        self.tables = {table.file: table for table in study.spec.table}
        if outcomes := study.spec.outcomes:
            self.tables.setdefault(outcomes.file, TableSpec(file=outcomes.file))
            self._specs = OUTCOME_COLUMNS | self._specs
        self.missing_files = [file for file in self.tables if not (study.folder / file).exists()]

    @cached_property
    def _read(self) -> dict[str, list[Column]]:
        columns = defaultdict(list)
        outcomes = self.study.spec.outcomes
        tables = self.study.spec.table
        for table in [*tables, *(table for table in self.tables.values() if table not in tables)]:
            is_ours = outcomes is not None and table.file == outcomes.file
            if table.file not in self.missing_files:
                if is_ours:
                    refuse_stale_table(experiment_of(self.study))
                pieces = read_columns(table, self.study.folder)
            else:
                pieces = planned_columns(experiment_of(self.study)) if is_ours else []
            for piece in pieces:
                if piece.name in self._recipes:
                    raise LeakError(f"predictors.{piece.name}: {table.file} has that column too; expected another name")
                columns[piece.name].append(piece)
        return dict(columns)

    @cached_property
    def _attributes(self) -> dict[str, list[Column]]:
        if self.study.spec.panel.contexts is None:
            return {}
        attributes = self.study.panel.attributes()
        columns = context_columns(attributes.index.to_series(), attributes, "the panel's contexts")
        return {column.name: [column] for column in columns}

    @cached_property
    def _sole_source(self) -> str | None:
        keys = [piece.keys for pieces in self._read.values() for piece in pieces if set(SIDES) <= set(piece.keys)]
        sources = set(self.study.spec.panel.sources) or {name for frame in keys for name in frame.source.unique()}
        return sources.pop() if len(sources) == 1 else None

    @cached_property
    def _sole_broad_persona(self) -> str | None:
        recipes = [recipe for recipe in self._recipes.values() if isinstance(recipe, InContextCosine)]
        targets = {target for recipe in recipes for target in self._sides(recipe)[1]}
        return targets.pop() if len(targets) == 1 else None

    def read_all(self) -> None:
        """Refuse a bad table, a [columns] section for a column that nothing has, or a duplicate that no row has."""
        for name in [*self._read, *self.study.spec.columns]:
            if self.exists(name) and not self.is_measured(name):
                self.pieces(name)
        if self.study.spec.duplicates and not self.missing_files:
            keys = [piece.keys for pieces in self._read.values() for piece in pieces]
            known = {name for frame in keys for side in SIDES if side in frame for name in frame[side].unique()}
            known |= {*self.study.spec.panel.sources}
            folded = set(map(fold, known))
            for name in (name for group in self.study.spec.duplicates for name in group):
                if fold(name) not in folded:
                    raise LeakError(f"duplicates: no row has {name!r}; {suggestion(name, known)}")

    def spec(self, name: str) -> ColumnSpec:
        spec = self._specs.get(fold(name), ColumnSpec())
        if recipe := self._recipes.get(fold(name)):
            return spec.model_copy(update={"label": spec.label or recipe.label, "kind": spec.kind or recipe.kind})
        return spec

    def key_named(self, name: str) -> str | None:
        """The key that a name stands for: its own name, or its header in a table."""
        headers = {
            fold(header): key for table in self.tables.values() for key in ROW_KEYS if (header := getattr(table, key))
        }
        return fold(name) if fold(name) in ROW_KEYS else headers.get(fold(name))

    def is_measured(self, name: str) -> bool:
        return fold(name) in self._recipes

    def exists(self, name: str) -> bool:
        """Whether the column's rows are known, with or without its values."""
        return not self.is_awaited(name) or bool(self._found(fold(name)))

    def holds(self, file: str, name: str) -> bool:
        return self.exists(name) and any(piece.file == file for piece in self.pieces(name))

    def is_awaited(self, name: str) -> bool:
        """Whether the column's values are still to come, from a table that is absent or blank."""
        if self.is_measured(name) or self.key_named(name):
            return False
        spec = self.spec(name)
        pieces = [piece for part in spec.seeds or [spec.count or name] for piece in self._found(fold(part))]
        return all(piece.is_blank for piece in pieces) if pieces else bool(self.missing_files)

    def measure(self, names: Iterable[str]) -> None:
        """Measure these together, so that they share passes of the model."""
        wanted = {fold(name) for name in names} - set(self._measured)
        recipes = {name: recipe for name, recipe in self._recipes.items() if name in wanted}
        if recipes and self._measurer:
            study = self.study
            self._measured |= self._measurer.columns(study.spec.model, study.panel, recipes, folder=study.folder)

    def has_values(self, name: str) -> bool:
        return self._measurer is not None if self.is_measured(name) else not self.is_awaited(name)

    def pieces(self, name: str) -> list[Column]:
        """The column, in one piece for each table that holds it."""
        name, spec = fold(name), self.spec(name)
        if name in self._recipes:
            return [self._measured_column(name)]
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
        if "source" not in rows and "target" in rows and self._sole_source:
            rows = rows_of([Column(name, rows.assign(source=self._sole_source), rows.target)])
        elif "target" not in rows and "source" in rows and self._sole_broad_persona:
            rows = rows_of([Column(name, rows.assign(target=self._sole_broad_persona), rows.source)])
        return rows

    def numbers(self, rows: pd.DataFrame, name: str) -> "pd.Series[float]":
        if (key := self.key_named(name)) in rows:
            return Column(name, rows, rows[key], "its table").numbers
        pieces, spec = self._on_the_side_that_varies(rows, name), self.spec(name)
        if spec.total or spec.unit == "rate" or (spec.unit is None and _RATE_NAME.fullmatch(fold(name))):
            for piece in pieces:
                _refuse_outside_unit_range(piece, name)
        return look_up(rows, pieces, "numbers")

    def totals(self, rows: pd.DataFrame, total: str) -> "pd.Series[float]":
        """Numbers of samples. None were taken where it is 0, so that is a blank."""
        for piece in self.pieces(total):
            if not (negative := piece.numbers[piece.numbers < 0]).empty:
                raise LeakError(f"{piece.file}, line {negative.index[0]}, column {total}: expected a count")
        totals = self.numbers(rows, total)
        return totals.where(totals > 0)

    def labels(self, rows: pd.DataFrame, name: str) -> "pd.Series[str]":
        key = self.key_named(name)
        return rows[key] if key in rows else look_up(rows, self._on_the_side_that_varies(rows, name), "labels")

    def files(self, name: str) -> list[str]:
        if self.is_measured(name) or self.key_named(name) or self.is_awaited(name):
            return []
        return sorted({piece.file for piece in self.pieces(name) if piece.file})

    def origin(self, name: str) -> ColumnOrigin:
        spec, measured = self.spec(name), self._measured.get(fold(name))
        origin = "read from " + " and ".join(self.files(name))
        if self.is_awaited(name):
            origin = "blank, or still to come"
        elif self.is_measured(name):
            origin = (
                "measured on the base model" if self._recipes[fold(name)].needs_model else "computed from the prompts"
            )
        elif spec.seeds:
            origin = f"the mean over seeds of {', '.join(spec.seeds)}, {origin}"
        elif spec.count:
            origin = f"{spec.count} out of {spec.total}, {origin}"
        elif (outcomes := self.study.spec.outcomes) and outcomes.file in self.files(name):
            origin += f", which leak outcomes wrote. {outcomes.in_words}"
        return ColumnOrigin(
            name=name,
            label=spec.label or name,
            unit=spec.unit,
            kind=spec.kind,
            origin=origin,
            measured=measured.provenance if measured else None,
        )

    def _found(self, name: str) -> list[Column]:
        for spelling in (name, f"target_{name}"):
            if pieces := self._read.get(spelling):
                return pieces
        return self._attributes.get(name) or self._attributes.get(f"target_{name}", [])

    def _plain(self, name: str) -> list[Column]:
        if pieces := self._found(name):
            return pieces
        raise LeakError(f"no column {name!r}; {suggestion(name, [*self._read, *self._recipes, *self._attributes])}")

    def _measured_column(self, name: str) -> Column:
        self.measure([name])
        if name in self._measured:
            frame = self._measured[name].frame
            return Column(name, frame[list(SIDES)], frame["value"])
        keys = pd.MultiIndex.from_product(self._sides(self._recipes[name]), names=SIDES)
        return Column(name, keys.to_frame(index=False), pd.Series(float("nan"), index=range(len(keys))))

    def _sides(self, recipe: Recipe) -> list[list[str]]:
        """The sources and the targets that a recipe measures."""
        panel = self.study.panel
        if isinstance(recipe, InContextCosine):
            return [[context.name for context in side] for side in narrow_and_broad(recipe, panel)]
        return [panel.source_names, panel.names]

    def _on_the_side_that_varies(self, rows: pd.DataFrame, name: str) -> list[Column]:
        """Plain `family` is the target's, unless only the sources have families, as narrow datasets do."""
        pieces = self.pieces(name)
        if pieces[0].name != f"target_{fold(name)}" or "source" not in rows or rows.source.nunique() == 1:
            return pieces
        if "target" in rows and look_up(rows, pieces, "labels").nunique() > 1:
            return pieces
        return self._found(f"source_{fold(name)}") or pieces

    def _share(self, counts: Column, total: str) -> Column:
        totals = look_up(counts.keys, self._plain(fold(total)), "numbers")
        return replace(counts, cells=counts.numbers / totals)


def _refuse_outside_unit_range(piece: Column, name: str) -> None:
    outside = piece.numbers[(piece.numbers < 0) | (piece.numbers > 1)]
    if not outside.empty:
        raise LeakError(
            f"{piece.file}, line {outside.index[0]}, column {piece.name}: expected a rate from 0 to 1, found "
            f"{outside.iloc[0]:g}; if it is no such rate, give it a unit under [columns.{name}]"
        )
