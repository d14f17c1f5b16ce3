"""The permutation p of a plain Spearman correlation, which depends on the rows only through r and their ties."""

import math
from functools import lru_cache
from itertools import permutations

import numpy as np
from scipy.special import gammainc, gammaincc, ndtr

from leak.stats.ranks import Floats, Ints, above_floor, centred_ranks

MOST_ENUMERATED = math.factorial(8)
SHUFFLES = 20_000  # in a batch
MOST_BATCHES = 50
MOST_ROWS_SHUFFLED = 300

Ranks = tuple[float, ...]


def permutation_p(x: Floats, y: Floats, sign: int, level: float | None = None) -> float:
    """The share of pairings of x with y whose correlation is at least as far towards `sign`.

    Shuffling goes on while the luck of the shuffles could still put the result on either side of `level`. For a level
    that a batch of them could hardly reach, a curve stands in.
    """
    a, b = centred_ranks(x), sign * centred_ranks(y)
    exact = is_enumerable(a, b)
    if not exact and (len(a) > MOST_ROWS_SHUFFLED or (level or 1) < 4 / SHUFFLES):
        return _three_moment_p(a, b)
    (first, first_sign), (second, second_sign) = sorted((_canonical(a), _canonical(b)))
    reached = drawn = int(not exact)  # the observed pairing counts as one of the shuffles
    for batch in range(MOST_BATCHES):
        products = _null_products(first, second, batch)
        # Ranks are halves, so these sums are exact and a tie with the observed one needs no tolerance.
        reached += int((first_sign * second_sign * products >= a @ b).sum())
        drawn += len(products)
        if exact or level is None or abs(reached / drawn - level) > 3.5 * math.sqrt(level / drawn):
            break
    return reached / drawn


def permutation_method(x: Floats, y: Floats) -> str:
    if is_enumerable(x, y):
        return "an exact permutation test"
    if len(x) > MOST_ROWS_SHUFFLED:
        return "the first three moments of the permutation distribution"
    return f"{SHUFFLES:,} permutations, or up to {MOST_BATCHES * SHUFFLES:,} when it is close to α"


def _canonical(ranks: Floats) -> tuple[Ranks, int]:
    """The same shuffles whatever the order of the rows, and whichever way the column points."""
    return min((tuple(np.sort(sign * ranks).tolist()), sign) for sign in (1, -1))


def _off_the_floor(values: Floats) -> Floats:
    """The values other than the commonest, measured from it. Only where these go matters to a pairing."""
    lifted = above_floor(values)
    return lifted[np.nonzero(lifted)]


def is_enumerable(a: Floats, b: Floats) -> bool:
    placed = min(len(_off_the_floor(a)), len(_off_the_floor(b)))
    return placed < 8 and math.perm(len(a), placed) <= MOST_ENUMERATED


@lru_cache(maxsize=128)
def _null_products(first: Ranks, second: Ranks, batch: int) -> Floats:
    tied, other = sorted((np.array(first), np.array(second)), key=lambda ranks: len(_off_the_floor(ranks)))
    placed = _off_the_floor(tied)
    if is_enumerable(tied, other):
        places = np.array(list(permutations(range(len(other)), len(placed))))
    else:
        places = _shuffles(len(other), batch)
    products: Floats = other[places[:, : len(placed)]] @ placed
    return products


@lru_cache(maxsize=2)
def _shuffles(rows: int, batch: int) -> Ints:
    return np.random.default_rng(batch).permuted(np.tile(np.arange(rows), (SHUFFLES, 1)), axis=1)


def _three_moment_p(a: Floats, b: Floats) -> float:
    """A gamma curve with the permutation distribution's exact mean, variance and skew."""
    rows = len(a)
    a, b = a / np.linalg.norm(a), b / np.linalg.norm(b)
    score = a @ b * math.sqrt(rows - 1)
    skew = (a**3).sum() * (b**3).sum() * rows * math.sqrt(rows - 1) / (rows - 2)
    if abs(skew) < 1e-4:
        return float(ndtr(-score))
    shape = 4 / skew**2
    tail = gammaincc if skew > 0 else gammainc
    return float(tail(shape, max(shape + 2 * score / skew, 0)))
