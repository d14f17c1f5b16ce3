"""The leakage from each source to each target, as the report draws it."""

import numpy as np
import pandas as pd

from leak.rules.records import LeakageMatrix
from leak.stats.cells import Cells
from leak.stats.pairs import antisymmetric_share


def leakage_matrices(rows: pd.DataFrame, outcome: str) -> list[LeakageMatrix]:
    if "behavior" not in rows:
        return [_matrix(rows, outcome, None)]
    return [_matrix(own, outcome, str(behavior)) for behavior, own in rows.groupby("behavior")]


def _matrix(rows: pd.DataFrame, outcome: str, behavior: str | None) -> LeakageMatrix:
    table = rows.pivot(index="source", columns="target", values=outcome)
    sources = sorted(table.index, key=lambda name: name not in table.columns)
    targets = sorted(table.columns, key=lambda name: name not in table.index)
    values = table.loc[sources, targets].to_numpy(dtype=float)
    return LeakageMatrix(
        behavior=behavior,
        sources=sources,
        targets=targets,
        values=[[None if np.isnan(value) else value for value in row] for row in values],
        antisymmetric_share=antisymmetric_share(Cells(rows), outcome),
    )
