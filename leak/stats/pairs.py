"""A matrix's two directions, side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from leak.core.rows import KEYS
from leak.stats.cells import Cells, numbers
from leak.stats.ranks import ROUNDING, Floats, Ints, restore_ties

# Symmetric measures are often computed in float32, once in each order.
FLOAT32_NOISE = 1e-6


def with_reverse(frame: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
    """The rows from A to B that have one from B to A, and the position among them of each one's reverse."""
    if "source" not in frame or "target" not in frame:
        return frame.iloc[:0], np.empty(0, dtype=np.intp)
    paired = frame[(_reverses(frame) >= 0) & (frame["source"] != frame["target"])]
    return paired, _reverses(paired)


def differences(paired: pd.DataFrame, reverse: Ints, columns: Sequence[str]) -> Floats:
    """(columns, rows): each value less its reverse's. Every pair is there in both orders, so neither side is A."""
    values = numbers(paired, columns)
    for column in values:
        gap, size = column - column[reverse], np.abs(column) + np.abs(column[reverse])
        symmetric = (np.abs(gap) <= FLOAT32_NOISE * size.max(initial=0)).all()
        column[:] = 0 if symmetric else np.sign(gap) * restore_ties(np.abs(gap), size) * (np.abs(gap) > ROUNDING * size)
    return values


def antisymmetric_share(cells: Cells, y: str) -> float | None:
    """The share of y's variance, over the pairs measured both ways, that no symmetric rule could explain."""
    paired, reverse = with_reverse(cells.complete([y])[0])
    values = numbers(paired, [y])[0]
    if len(values) == 0 or np.ptp(values) == 0:
        return None
    values /= np.abs(values).max()
    return min(float(np.var((values - values[reverse]) / 2) / np.var(values)), 1.0)


def _reverses(frame: pd.DataFrame) -> Ints:
    keys = [key for key in KEYS if key in frame]
    forward, backward = (pd.MultiIndex.from_frame(frame[order]) for order in (keys, ["target", "source", *keys[2:]]))
    return np.asarray(forward.get_indexer(backward), dtype=np.intp)
