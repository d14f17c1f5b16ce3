"""A case's predictors as source × target matrices, for the report's heat maps."""

import numpy as np
import pandas as pd

from leak.matrices import Matrix, clustered, matrix_of
from leak.results import CaseResult, ColumnOrigin
from leak.study.catalog import Catalog
from leak.tables.columns import SIDES
from leak.tables.join import one_spelling

FEWEST_CONTEXTS = 3
MOST_CONTEXTS = 300
LEAST_FILLED = 0.25
MOST_OF_A_CONTEST = 4  # its features can run to dozens


def tested_predictors(result: CaseResult) -> list[ColumnOrigin]:
    """The verdict rests on these, so their values are at hand and nothing need be measured."""
    if result.contest:
        return [column for column in result.columns if column.kind][:MOST_OF_A_CONTEST]
    names = {part.predictor for part in result.parts}
    return [column for column in result.columns if column.name in names]


def similarity_matrices(catalog: Catalog, column: ColumnOrigin) -> list[Matrix]:
    """One matrix, or one for each behaviour where they differ. None unless the column is a value for each pair."""
    pieces = [piece for piece in catalog.pieces(column.name) if set(SIDES) <= set(piece.keys)]
    if not pieces:
        return []
    cells = pd.concat([piece.keys.assign(value=piece.numbers.to_numpy()) for piece in pieces], ignore_index=True)
    names = one_spelling(pd.concat([cells.source, cells.target], ignore_index=True)).to_numpy()
    cells = cells.assign(source=names[: len(cells)], target=names[len(cells) :]).dropna(subset="value")
    groups = {"": cells}
    if "behavior" in cells and cells.groupby(list(SIDES)).value.nunique().max() > 1:
        groups = {f", {behavior}": group for behavior, group in cells.groupby(one_spelling(cells.behavior))}
    return [
        _matrix(group, column, column.label + ending) for ending, group in groups.items() if _is_worth_drawing(group)
    ]


def _is_worth_drawing(cells: pd.DataFrame) -> bool:
    sources, targets = cells.source.nunique(), cells.target.nunique()
    pairs = len(cells.drop_duplicates(list(SIDES)))
    return min(sources, targets) >= FEWEST_CONTEXTS and pairs >= LEAST_FILLED * sources * targets


def _matrix(cells: pd.DataFrame, column: ColumnOrigin, title: str) -> Matrix:
    notes = ["Clustered, so that like contexts are side by side."]
    if column.kind:
        notes.append(f"A {column.kind}: the {'higher' if column.kind == 'similarity' else 'lower'}, the more alike.")
    for side in SIDES:
        names = np.sort(cells[side].unique())
        if len(names) > MOST_CONTEXTS:
            notes.append(f"It holds {MOST_CONTEXTS} of {len(names):,} {side}s, at even steps through their names.")
            cells = cells[cells[side].isin(names[np.linspace(0, len(names) - 1, MOST_CONTEXTS, dtype=int)])]
    frame = cells.pivot_table(index="source", columns="target", values="value")
    return matrix_of(clustered(frame), title, unit=column.unit, note=" ".join(notes))
