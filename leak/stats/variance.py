"""From the jackknife of each factor to one variance of z = atanh(ρ), and its degrees of freedom."""

from collections.abc import Sequence

import numpy as np

from leak.stats.design import DesignKind
from leak.stats.ranks import Floats


def combine(
    kind: DesignKind, jackknives: Sequence[Floats], units: Sequence[int], independent: float, off_floor: float = 1.0
) -> tuple[Floats, Floats]:
    """Elementwise in the jackknife variances, so that power can average this very rule over their distribution.

    `independent` is the variance that as many independent rows would have. `off_floor` is the share of the scarcest
    units that hold anything but a column's commonest value.
    """
    fewest = min(units)
    if kind in ("independent", "families"):
        # Over few rows the jackknife runs high. On a floor it rests on the few units that rise above it.
        excess = 3 * off_floor / fewest if kind == "independent" else 0
        return jackknives[0] * (1 - excess), np.full_like(jackknives[0], min(fewest, 2 * off_floor * fewest) - 1)
    # Every factor's jackknife holds the cells' own noise, and a matrix's holds it twice: once for each side.
    repeats = 2 if kind == "matrix" and len(units) == 1 else 1
    variance = independent + np.sum([np.maximum(each - repeats * independent, 0) for each in jackknives], axis=0)
    # Satterthwaite's: where the many targets make most of the variance, the few sources do not set its precision.
    doubt = np.sum([np.maximum(each, independent) ** 2 / (n - 1) for each, n in zip(jackknives, units, strict=True)], 0)
    return variance, np.clip(variance**2 / doubt, fewest - 1, max(units) - 1)
