"""From the jackknife of each factor to one variance of z = atanh(ρ), and its degrees of freedom."""

from collections.abc import Sequence

import numpy as np

from leak.stats.design import Kind
from leak.stats.ranks import Floats


def combine(
    kind: Kind, jackknives: Sequence[Floats], units: Sequence[float], independent: float
) -> tuple[Floats, Floats]:
    """`independent` is the variance that as many independent rows would have. Elementwise, for power's sake."""
    df = np.full_like(jackknives[0], min(units) - 1)
    if kind in ("independent", "families"):
        return jackknives[0], df
    # Every factor's jackknife holds the cells' own noise, and a matrix's holds it twice: once for each side.
    repeats = 2 if kind == "matrix" and len(units) == 1 else 1
    excess = np.sum([np.maximum(jackknife - repeats * independent, 0) for jackknife in jackknives], axis=0)
    return independent + excess, df
