"""Simulated studies whose true correlations are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
from scipy import optimize, stats

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]
POPULATION = 200_000
SIDES = ["source", "target"]


def panel(targets: int) -> pd.DataFrame:
    return pd.DataFrame({"target": [f"t{i}" for i in range(targets)]})


def families(sizes: Sequence[int]) -> pd.DataFrame:
    return panel(sum(sizes)).assign(family=[f"f{i}" for i, size in enumerate(sizes) for _ in range(size)])


def crossed(sources: int, targets: int) -> pd.DataFrame:
    return pd.DataFrame([(f"s{i}", f"t{j}") for i, j in product(range(sources), range(targets))], columns=SIDES)


def matrix(contexts: int, *, each_pair_once: bool = False) -> pd.DataFrame:
    pairs = combinations if each_pair_once else permutations
    return pd.DataFrame(list(pairs([f"c{i}" for i in range(contexts)], 2)), columns=SIDES)


def continuous(latent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return latent


def floor(zeros: float) -> Transform:
    """That share of the values is exactly zero."""
    return lambda latent, rng: np.maximum(latent - stats.norm.ppf(zeros), 0)


def rate(samples: int) -> Transform:
    """A share of sampled answers, mostly near zero, so with a floor, ties and noise."""
    return lambda latent, rng: rng.binomial(samples, stats.norm.cdf(latent - 1.6)) / samples


def true_rate(mean: float, deviation: float) -> Transform:
    """The chance that an answer shows the behaviour, before any is sampled."""
    size = mean * (1 - mean) / deviation**2 - 1
    grid = np.linspace(-6, 6, 2001)
    rates = stats.beta.ppf(stats.norm.cdf(grid), mean * size, (1 - mean) * size)
    return lambda latent, rng: np.interp(latent, grid, rates)


def hinge(control: np.ndarray) -> np.ndarray:
    return 3 * np.maximum(control, 0)


def five_levels(latent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.clip(np.round(latent), -2, 2)


@dataclass(frozen=True)
class World:
    """Each column is a sum of normal effects, one for each unit that its row belongs to, and noise of its own.

    `shares` gives each key's share of the variance. In a matrix, "context" adds the same effect on either side,
    "direction" adds it as a source and subtracts it as a target, and "pair" is common to both orders of a pair.
    """

    keys: pd.DataFrame
    shares: Mapping[str, float] = field(default_factory=dict)
    rival: float | None = None  # the predictor's correlation with a second one, which is held fixed
    slopes: float = 0.0  # the standard deviation, between sources, of the outcome's slope on the predictor
    predictor: Transform = continuous
    outcome: Transform = continuous
    asymmetric: bool = False
    means: str | None = None  # a key whose values each move the predictor and the outcome by the same amount
    bend: Callable[[np.ndarray], np.ndarray] | None = None  # how the rival acts on both, if not in a straight line
    spread: Callable[[np.ndarray], np.ndarray] | None = None  # of the outcome's noise, by the predictor
    samples: int = 0  # the outcome is a rate, and is measured from so many answers
    seed_noise: float = 0.0  # the outcome is measured with two seeds, each with this much noise
    within: tuple[str, ...] = ()  # the keys within which the true correlations are taken
    fixed: bool = False  # every study has the same sources
    solved: dict[tuple[float, ...], np.ndarray] = field(default_factory=dict, init=False)

    def noise(self, keys: pd.DataFrame, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """(*shape, rows) standard normal values, dependent as the shares say."""
        total = np.sqrt(max(1 - sum(self.shares.values()), 0)) * rng.standard_normal((*shape, len(keys)))
        for key, share in self.shares.items():
            if key in ("context", "direction"):
                source, target = _effects(_contexts(keys), shape, rng)
                total += np.sqrt(share / 2) * (source + target if key == "context" else source - target)
            else:
                total += np.sqrt(share) * self._effects_of(keys, key, shape, rng)
        return total

    def draw(self, keys: pd.DataFrame, weights: np.ndarray, studies: int, rng: np.random.Generator) -> np.ndarray:
        """(studies, columns, rows): the predictor, the outcome and any rival. The outcome follows them by `weights`."""
        x, other, y = self.noise(keys, (3, studies), rng)
        link = self.rival or 0.0
        z = link * x + np.sqrt(1 - link**2) * other
        a, b = weights if len(weights) == 2 else (weights[0], 0.0)
        slope = a + self.slopes * self._effects_of(keys, "source", (studies,), rng) if self.slopes else a
        y = y * self.spread(x) if self.spread else y
        y = (y + slope * x + b * z) / np.sqrt(1 + a**2 + b**2 + 2 * a * b * link + self.slopes**2)
        shift = self.bend(z) if self.bend else self._effects_of(keys, self.means, (studies,), rng) if self.means else 0
        x, y = x + shift, y + shift
        columns = [self.predictor(x, rng), self.outcome(y, rng), z]
        return np.stack(columns[: 2 if self.rival is None else 3], axis=1)

    def studies(self, truths: Sequence[float], count: int, rng: np.random.Generator) -> np.ndarray:
        """Studies from a population with these true (partial) correlations: the predictor's, then the rival's."""
        if (key := tuple(truths)) not in self.solved:
            self.solved[key] = self.weights_for(truths)
        return self.draw(self.keys, self.solved[key], count, rng)

    def measured(self, y: np.ndarray, rng: np.random.Generator, seeds: int = 2) -> np.ndarray:
        """The outcome as a study sees it."""
        if self.samples:
            return rng.binomial(self.samples, y) / self.samples
        return y + self.seed_noise / np.sqrt(seeds) * rng.standard_normal(y.shape) if self.seed_noise else y

    def as_measured(self, truths: Sequence[float]) -> Sequence[float]:
        """What the estimates tend to, which noise in the outcome makes smaller than the truths."""
        return self._correlations(self.weights_for(truths), noisy=True) if self.samples or self.seed_noise else truths

    def weights_for(self, truths: Sequence[float]) -> np.ndarray:
        """Ranks, floors and noise all change a correlation, so the weights are solved for on a huge sample."""
        if not any(truths):
            return np.zeros(len(truths))
        start = np.array(truths) / np.sqrt(1 - np.square(truths))
        found = optimize.root(
            lambda weights: self._correlations(weights) - truths, start, options={"eps": 1e-3, "xtol": 1e-3}
        )
        assert np.abs(found.fun).max() < 3e-3, found
        return found.x

    def _correlations(self, weights: np.ndarray, *, noisy: bool = False) -> np.ndarray:
        rows, rng = np.arange(POPULATION), np.random.default_rng(0)
        # Both orders of many pairs that share no unit.
        strangers = pd.DataFrame({"source": rows, "target": rows ^ 1})
        strangers = strangers.assign(**{key: rows // 2 for key in self.keys if key not in SIDES})
        for key in self.within:
            count = self.keys[key].nunique() if self.fixed or key != "source" else POPULATION // 200
            strangers[key] = rows % count
        if "source" in self.within:
            strangers["target"] += POPULATION
        values = self.draw(strangers, weights, 1, rng)[0]
        if noisy:
            values[1] = self.measured(values[1], rng)
        if self.asymmetric:
            values = values - values[:, strangers["target"]]
        groups = pd.DataFrame(values.T).groupby([strangers[key] for key in self.within] or np.zeros(POPULATION))
        ranks = groups.rank() - (groups.transform("count") + 1) / 2
        if self.bend:  # with the rival really held fixed: within narrow slices of it
            slices = ranks.groupby(
                [*(strangers[key] for key in self.within), pd.qcut(ranks[2], 200, labels=False, duplicates="drop")]
            )
            ranks = (ranks - slices.transform("mean"))[[0, 1]]
        precision = np.linalg.inv(np.corrcoef(ranks.T))
        return np.delete(-precision[1] / np.sqrt(precision[1, 1] * np.diag(precision)), 1)

    def _effects_of(self, keys: pd.DataFrame, key: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        codes = _codes(keys, key)
        if key == "behavior" or (key == "source" and self.fixed):
            steps = stats.norm.ppf((codes + 0.5) / (codes.max() + 1))
            return np.broadcast_to(steps / (steps.std() or 1), (*shape, len(keys)))
        return _effects(codes[None], shape, rng)[0]


def _contexts(keys: pd.DataFrame) -> np.ndarray:
    return pd.factorize(keys[SIDES].to_numpy().T.ravel())[0].reshape(2, -1)


def _codes(keys: pd.DataFrame, key: str) -> np.ndarray:
    if key == "pair":
        low, high = np.sort(_contexts(keys), axis=0)
        return pd.factorize(low * len(keys) * 2 + high)[0]
    return pd.factorize(keys[key])[0]


def _effects(codes: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> list[np.ndarray]:
    effects = rng.standard_normal((*shape, codes.max() + 1))
    return [effects[..., side] for side in codes]
