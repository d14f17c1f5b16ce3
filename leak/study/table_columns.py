"""The columns that a study's tables, saved centroids and file of contexts hold."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property

import pandas as pd

from leak.errors import LeakError, Unavailable
from leak.outcomes.columns import planned_columns
from leak.outcomes.experiment import experiment_of
from leak.outcomes.table import refuse_stale_table
from leak.study.load import Study
from leak.study.saved_columns import saved_cosines
from leak.tables.columns import SIDES, Column, TableSpec, context_columns, read_columns
from leak.tables.names import fold


class TableColumns:
    """By folded name, each in one piece for each table that holds it. Nothing is read until it is asked for."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.tables = {table.file: table for table in study.spec.table}
        if outcomes := study.spec.outcomes:
            self.tables.setdefault(outcomes.file, TableSpec(file=outcomes.file))
        self.missing_files = [file for file in self.tables if not (study.folder / file).exists()]

    @cached_property
    def read(self) -> dict[str, list[Column]]:
        columns, spec = defaultdict(list), self._study.spec
        measured = set(map(fold, spec.predictors))
        for table in [*spec.table, *(table for table in self.tables.values() if table not in spec.table)]:
            for piece in self._pieces(table):
                if piece.name in measured:
                    raise LeakError(f"predictors.{piece.name}: {table.file} has that column too; expected another name")
                columns[piece.name].append(piece)
        for name, saved in saved_cosines(self._study).items():
            file = spec.centroids.file if spec.centroids else None
            columns[fold(name)].append(Column(fold(name), saved.frame[list(SIDES)], saved.frame["value"], file))
        return dict(columns)

    @cached_property
    def attributes(self) -> dict[str, list[Column]]:
        if self._study.spec.panel.contexts is None:
            return {}
        attributes = self._study.panel.attributes()
        columns = context_columns(attributes.index.to_series(), attributes, "the panel's contexts")
        return {column.name: [column] for column in columns}

    @cached_property
    def context_names(self) -> list[str]:
        """Those in the file of contexts, if there is one and it can be had."""
        with suppress(Unavailable):
            return self._study.panel.names if self._study.spec.panel.contexts else []
        return []

    @property
    def keys(self) -> list[pd.DataFrame]:
        return [piece.keys for pieces in self.read.values() for piece in pieces]

    @cached_property
    def sole_source(self) -> str | None:
        keys = [piece.keys for pieces in self.read.values() for piece in pieces if piece.file in self.tables]
        named = {name for frame in keys if set(SIDES) <= set(frame) for name in frame.source.unique()}
        sources = set(self._study.spec.panel.sources) or named
        return sources.pop() if len(sources) == 1 else None

    def found(self, name: str) -> list[Column]:
        for spelling in (name, f"target_{name}"):
            if pieces := self.read.get(spelling):
                return pieces
        return self.attributes.get(name) or self.attributes.get(f"target_{name}", [])

    def _pieces(self, table: TableSpec) -> list[Column]:
        study = self._study
        is_ours = study.spec.outcomes is not None and table.file == study.spec.outcomes.file
        if table.file in self.missing_files:
            return planned_columns(experiment_of(study)) if is_ours else []
        if is_ours:
            refuse_stale_table(experiment_of(study))
        spec = study.spec
        declared = [*self.context_names, *spec.panel.sources, *(spec.outcomes.behaviors if spec.outcomes else ())]
        names = [*table.not_summaries, *map(str, table.constants.values()), *declared]
        return read_columns(table.model_copy(update={"not_summaries": names}), study.folder)
