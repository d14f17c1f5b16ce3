"""Seeded tables of every design, each with the columns x, y and z."""

import numpy as np
import pandas as pd

from benchmarks.worlds import World, crossed, families, matrix, panel
from leak.stats import Cells

KEYS = {
    "independent": panel(24),
    "families": families([4, 3, 3, 3, 2, 1, 1, 1]),
    "crossed": crossed(5, 9),
    "matrix": matrix(7),
}


def filled(keys: pd.DataFrame, slope: float = 0.8, seed: int = 0) -> pd.DataFrame:
    x, y, z = World(keys, rival=0.5).draw(keys, np.array([slope, 0.3]), 1, np.random.default_rng(seed))[0]
    return keys.assign(x=x, y=y, z=z)


def tied(keys: pd.DataFrame, **options) -> pd.DataFrame:
    """With ties in every column, and a floor of zeros under y."""
    frame = filled(keys, **options).round(1)
    return frame.assign(y=frame.y.clip(lower=0))


def cells_of(frame: pd.DataFrame, **options) -> Cells:
    return Cells(frame, cluster="family" if "family" in frame else None, **options)


def columns(**values) -> Cells:
    return Cells(pd.DataFrame(values))


def correlated(rows: int, rho: float) -> Cells:
    """Independent rows whose sample Pearson correlation is exactly rho, and whose Spearman is close to it."""
    noise = np.random.default_rng(0).normal(size=(rows, 3))
    x, e, z = np.linalg.qr(noise - noise.mean(axis=0))[0].T
    return Cells(panel(rows).assign(x=x, y=rho * x + np.sqrt(1 - rho**2) * e, z=z))
