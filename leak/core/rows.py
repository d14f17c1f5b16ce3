"""A table's keys, and the name that they give a row."""

from collections.abc import Sequence
from typing import Final

import pandas as pd

KEYS = ("source", "target", "behavior", "arm")
ROW_KEYS = (*KEYS, "seed")
SIDES: Final = ("source", "target")


def every_row(**keys: Sequence[str]) -> pd.DataFrame:
    return pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)


def row_names(frame: pd.DataFrame, *, by_seed: bool = False) -> "pd.Series[str]":
    """Each row's name, from the keys that tell rows apart: "villain → doctor (refusal)"."""
    present = [key for key in KEYS if key in frame]
    if not present:
        return pd.Series([f"row {label}" for label in frame.index], index=frame.index, dtype=str)
    varying = [key for key in present if frame[key].nunique() > 1]
    first, *rest = varying or [key for key in ("target", *KEYS) if key in present][:1]
    labels = frame[first]
    for key in rest:
        if key not in SIDES:
            labels = labels + " (" + frame[key] + ")"
        elif not frame[key].equals(frame[first]):
            labels = labels + " → " + frame[key]
    return labels + ", seed " + frame["seed"] if by_seed and "seed" in frame and frame["seed"].nunique() > 1 else labels
