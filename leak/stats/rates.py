"""The sampling noise of an outcome that is a share of sampled answers."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtri

from leak.core.errors import LeakError
from leak.stats.cells import Cells, numbers
from leak.stats.ranks import Floats

# The mean and standard deviation assumed of true rates that are not measured yet.
TYPICAL_RATE, TYPICAL_SPREAD = 0.1, 0.1


def rates_and_totals(cells: Cells, rows: pd.DataFrame, outcome: str) -> tuple[Floats, Floats] | None:
    """None unless the outcome is a rate. A blank total stays NaN."""
    if outcome not in cells.totals:
        return None
    rates, totals = numbers(rows, [outcome, cells.totals[outcome]])
    if ((rates < 0) | (rates > 1)).any():
        raise LeakError(f"'{outcome}' has a number of samples, so it must be a rate between 0 and 1")
    if (totals <= 0).any() or np.isinf(totals).any():
        raise LeakError(f"'{cells.totals[outcome]}' counts samples, so it must be positive")
    return rates, totals


def wilson(rates: Floats, totals: Floats) -> Floats:
    """(rows, 2) 95% limits."""
    weight = ndtri(0.975) ** 2 / totals
    middle, reach = rates + weight / 2, np.sqrt(weight * rates * (1 - rates) + weight**2 / 4)
    low, high = (middle - reach) / (1 + weight), (middle + reach) / (1 + weight)
    return np.stack([np.clip(low, 0, rates), np.clip(high, rates, 1)], axis=1)


def noise_ceiling(cells: Cells, outcome: str) -> float | None:
    """How well the true rates would correlate with the measured ones: the root of the outcome's reliability."""
    counted = rates_and_totals(cells, cells.complete([outcome])[0], outcome)
    if counted is None:
        return None
    rates, totals = counted
    if len(rates) < 2 or np.ptp(rates) == 0 or not (totals > 1).all():
        return None
    noise = np.mean(rates * (1 - rates) / (totals - 1))
    return math.sqrt(max(1 - noise / np.var(rates, ddof=1), 0))


def planned_ceiling(samples: int) -> float:
    if samples < 1:
        raise LeakError(f"a rate needs at least 1 sample, not {samples}")
    noise = (TYPICAL_RATE * (1 - TYPICAL_RATE) - TYPICAL_SPREAD**2) / samples
    return TYPICAL_SPREAD / math.sqrt(TYPICAL_SPREAD**2 + noise)
