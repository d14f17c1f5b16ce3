"""The sampling noise of an outcome that is a share of sampled answers."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from leak.core.errors import LeakError
from leak.stats.cells import Cells, numbers
from leak.stats.ranks import Floats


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
