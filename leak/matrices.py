"""A source × target matrix in the shape that results.json stores, and an order that shows its structure."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from leak.base import Record


class Matrix(Record):
    title: str
    sources: list[str]  # the rows, in the order to draw them
    targets: list[str]
    values: list[list[float | None]]
    unit: str | None = None
    diverging: bool = False  # zero is the middle of its scale
    note: str = ""

    @model_validator(mode="after")
    def _has_a_value_for_each_pair(self) -> Self:
        if [len(row) for row in self.values] != [len(self.targets)] * len(self.sources):
            raise ValueError("expected a row for each source, with a value for each target")
        return self


def matrix_of(
    frame: pd.DataFrame, title: str, *, unit: str | None = None, diverging: bool = False, note: str = ""
) -> Matrix:
    """From a frame of sources by targets."""
    return Matrix(
        title=title,
        sources=list(map(str, frame.index)),
        targets=list(map(str, frame.columns)),
        values=[[value if np.isfinite(value) else None for value in row] for row in frame.to_numpy(float).tolist()],
        unit=unit,
        diverging=diverging,
        note=note,
    )


def clustered(frame: pd.DataFrame) -> pd.DataFrame:
    """With like contexts side by side. Where the sources are the targets, both get one order."""
    frame = frame.sort_index().sort_index(axis="columns")
    # Ranks, so that one far context does not flatten the differences between the rest.
    ranks = pd.Series(frame.to_numpy(float).ravel()).rank(pct=True).fillna(0.5).to_numpy().reshape(frame.shape)
    if frame.index.equals(frame.columns):
        order = _order(np.hstack([ranks, ranks.T]))
        return frame.iloc[order, order]
    return frame.iloc[_order(ranks), _order(ranks.T)]


def _order(profiles: np.ndarray) -> list[int]:
    # Every command imports this module, and few of them cluster.
    from scipy.cluster.hierarchy import leaves_list, linkage

    if len(profiles) < 3:
        return list(range(len(profiles)))
    return [int(leaf) for leaf in leaves_list(linkage(profiles, "average", optimal_ordering=True))]
