"""The jackknife of a correlation, written plainly and sharing no code with leak."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats


def correlation(studies: np.ndarray) -> np.ndarray:
    """Spearman's ρ of the first two columns of (studies, columns, rows), given the third if there is one."""
    ranks = stats.rankdata(studies, axis=2)

    def r(a: int, b: int) -> np.ndarray:
        first, second = (ranks[:, column] - ranks[:, column].mean(axis=1, keepdims=True) for column in (a, b))
        return (first * second).sum(axis=1) / np.sqrt((first**2).sum(axis=1) * (second**2).sum(axis=1))

    if studies.shape[1] == 2:
        return r(0, 1)
    xz, yz = r(0, 2), r(1, 2)
    return (r(0, 1) - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2))


def jackknife(studies: np.ndarray, deletions: Sequence[pd.Series]) -> np.ndarray:
    z = np.arctanh([correlation(studies[:, :, ~deleted.to_numpy()]) for deleted in deletions])
    return (len(deletions) - 1) * z.var(axis=0)


def deletions(keys: pd.DataFrame, kind: str) -> list[list[pd.Series]]:
    """For each way of deleting, the rows that go with each unit."""
    unit = "family" if "family" in keys else "target"
    if kind == "matrix":
        group = dict(zip(keys["source"], keys["source"], strict=True)) | dict(
            zip(keys["target"], keys[unit], strict=True)
        )
        sources, targets = keys["source"].map(group), keys["target"].map(group)
        return [[(sources == each) | (targets == each) for each in sorted(set(group.values()))]]
    columns = ["source", unit] if kind == "crossed" else [unit]
    return [[keys[column] == each for each in keys[column].unique()] for column in columns]


def standard_error(studies: np.ndarray, keys: pd.DataFrame, kind: str, n: int) -> tuple[np.ndarray, int]:
    """Of z, with its degrees of freedom."""
    ways = deletions(keys, kind)
    v, v0 = [jackknife(studies, way) for way in ways], 1 / (n - 1 - studies.shape[1])
    if kind == "crossed":
        variance = v0 + np.maximum(v[0] - v0, 0) + np.maximum(v[1] - v0, 0)
    else:
        variance = np.maximum(v[0] - v0, v0) if kind == "matrix" else v[0]
    return np.sqrt(variance), min(map(len, ways)) - 1
