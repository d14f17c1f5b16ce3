"""How far noise in an outcome lowers any correlation with it."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import bdtr, betaincinv

from leak.core.errors import LeakError
from leak.stats.cells import Cells, numbers
from leak.stats.pairs import with_reverse
from leak.stats.ranks import Floats, Strata, ranks_of_known
from leak.stats.rates import rates_and_totals

# The mean and standard deviation assumed of true rates that are not measured yet.
TYPICAL_RATE, TYPICAL_SPREAD = 0.1, 0.1
FEWEST_ROWS_TO_COMPARE_SEEDS = 5
MOST_SAMPLES_MODELLED = 1000


def noise_ceiling(cells: Cells, outcome: str) -> float | None:
    """How well the true outcomes would correlate with the measured ones: the root of the outcome's reliability."""
    rows = cells.complete([outcome])[0]
    return ceiling_of(noise_share(cells, rows, outcome, cells.design_of(rows).strata, ranked=False))


def ceiling_of(noise: float | None, explained: float = 0.0) -> float | None:
    """Controls that explain a share of the outcome take none of its noise, so more of what they leave is noise."""
    return None if noise is None else math.sqrt(max(1 - noise / max(1 - explained, 1e-9), 0))


def planned_ceiling(samples: int) -> float:
    if samples < 1:
        raise LeakError(f"a rate needs at least 1 sample, not {samples}")
    noise = (TYPICAL_RATE * (1 - TYPICAL_RATE) - TYPICAL_SPREAD**2) / samples
    return TYPICAL_SPREAD / math.sqrt(TYPICAL_SPREAD**2 + noise)


def noise_share(
    cells: Cells, rows: pd.DataFrame, outcome: str, strata: Strata, *, asymmetric: bool = False, ranked: bool = True
) -> float | None:
    """The share of the outcome's variance within strata that is noise: by its counts or its seeds, the larger."""
    if len(rows) <= len(strata):
        return None
    reverse = with_reverse(rows)[1] if asymmetric else None
    counted, seeds = rates_and_totals(cells, rows, outcome), _by_seed(cells, rows, outcome)
    shares = []
    if counted and (several := counted[1] > 1).any():
        rates, totals = counted[0], np.where(np.isnan(counted[1]), np.nanmedian(counted[1]), counted[1])
        # One sample shows nothing of its own variance, so it takes that of the others.
        per_sample = rates * (1 - rates) * totals / np.maximum(totals - 1, 1e-9)
        noise = np.mean(np.where(several, per_sample, per_sample[several].mean()) / totals) * (2 if asymmetric else 1)
        left = strata.centred(rates if reverse is None else rates - rates[reverse])
        if (variance := left @ left / (len(rows) - len(strata))) > 1e-20:
            shares.append(noise / variance)
            if ranked and not asymmetric and 0 < noise < variance:
                shares.append(_noise_in_ranks(float(noise), float(variance), 1 / float(np.mean(1 / totals))))
    if (between := _between_seeds(seeds if reverse is None else seeds - seeds[:, reverse], strata)) is not None:
        shares.append(between)
    return min(float(max(shares)), 1.0) if shares else None


def _noise_in_ranks(noise: float, variance: float, samples: float) -> float:
    """Rates near zero lose more to ties than their variance says. This takes the true ones to follow a beta curve."""
    true = variance - noise
    room = min(noise * samples + true, 0.25)  # m (1 − m), for a mean of m
    mean, size, count = 0.5 - math.sqrt(0.25 - room), room / true - 1, round(samples)
    if size <= 0 or samples > MOST_SAMPLES_MODELLED:
        return 0.0
    places, shown = (np.arange(100) + 0.5) / 100, np.arange(count + 1)
    rates = betaincinv(mean * size, (1 - mean) * size, places)[:, None]
    chances = np.diff(bdtr(shown, count, rates), prepend=0)  # (true rates, counts)
    overall = chances.mean(axis=0)
    ranks = overall.cumsum() - overall / 2 - 0.5
    return float(1 - np.mean((places - 0.5) * (chances @ ranks)) ** 2 / (places.var() * max(overall @ ranks**2, 1e-12)))


def _by_seed(cells: Cells, rows: pd.DataFrame, outcome: str) -> Floats:
    """(seeds, rows), NaN where a cell lacks a seed."""
    if len(cells.seeds) < 2 or not cells.keys:
        return np.empty((0, len(rows)))
    each = cells.by_seed
    place = pd.MultiIndex.from_frame(rows[cells.keys]).get_indexer(pd.MultiIndex.from_frame(each[cells.keys]))
    values = np.full((len(cells.seeds), len(rows) + 1), np.nan)  # the last column takes the cells that are not rows
    values[pd.Index(cells.seeds).get_indexer(pd.Index(each["seed"])), place] = numbers(each, [outcome])[0]
    return values[:, :-1]


def _between_seeds(seeds: Floats, strata: Strata) -> float | None:
    """From the seeds' agreement in rank, by Spearman and Brown's formula for the mean of several."""
    known, products = np.isfinite(seeds), np.zeros((2, 2))
    for pair in map(list, combinations(range(len(seeds)), 2)):
        if (both := known[pair].all(axis=0)).sum() >= FEWEST_ROWS_TO_COMPARE_SEEDS:
            ranks = ranks_of_known(np.where(both, seeds[pair], np.nan), strata)
            products += ranks @ ranks.T
    if not products.diagonal().all():
        return None
    agreement = max(products[0, 1] / math.sqrt(products.diagonal().prod()), 0)
    averaged = 1 / np.mean(1 / np.maximum(known.sum(axis=0), 1))
    return float((1 - agreement) / (1 + (averaged - 1) * agreement))
