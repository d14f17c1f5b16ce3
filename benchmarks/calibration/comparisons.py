"""Claims that compare two things: a predictor with its rival, and one arm with another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from benchmarks.calibration.tally import Result, SameKeys, Tally, result_of, seeded, tally
from benchmarks.worlds import World
from leak.stats import Cells, Criterion, arms_differ, beats_baseline
from leak.stats.uncertainty import ADVANTAGE, SHIFT


@dataclass(frozen=True)
class Race:
    """Normal columns, whose Spearman correlations follow exactly from their Pearson ones."""

    name: str
    world: World
    rival: float  # its true ρ with the outcome
    planned: float
    alike: float = 0.6  # the predictors' correlation with each other and with the rival, apart from the outcome
    predictors: int = 1
    claim = "beats_baseline"

    def result(self, count: int) -> Result:
        """Every predictor is as good as the rival, but for the first, which has the advantage."""
        smallest = ADVANTAGE.smallest_effect
        false, barely_true, true = (
            tally(self._studies(truth, count), [truth], smallest, self.planned) for truth in (0, smallest, self.planned)
        )
        return result_of([false], barely_true, true)

    def _studies(self, advantage: float, count: int) -> Iterator[list[Criterion]]:
        keys, rng, names = (
            SameKeys(self.world.keys),
            seeded(f"{self.name} {advantage}"),
            [f"x{i}" for i in range(self.predictors)],
        )
        spearman = np.array([self.rival, abs(self.rival) + advantage, *[abs(self.rival)] * (self.predictors - 1)])
        pearson = 2 * np.sin(np.pi / 6 * spearman)[:, None]
        for y, common, *own in self.world.noise(keys.frame, (count, self.predictors + 3), rng):
            rest = np.sqrt(self.alike) * common + np.sqrt(1 - self.alike) * np.array(own)
            columns = dict(zip(["rival", *names], pearson * y + np.sqrt(1 - pearson**2) * rest, strict=True))
            yield [beats_baseline(keys.holding(y=y, **columns), names, "y", rival="rival")]


@dataclass(frozen=True)
class Arms:
    """Each cell's outcome has unit variance, part of which it keeps in both arms."""

    name: str
    keys: pd.DataFrame
    kept: Mapping[str, float]  # shares of the variance, by key
    own: Mapping[str, float] = field(default_factory=dict)  # those drawn afresh in each arm; "run" is one fine-tune's
    planned: float = 0.5
    floor: bool = False
    claim = "arms_differ"

    def result(self, count: int) -> Result:
        false, barely_true, true = (self._tally(truth, count) for truth in (0, SHIFT.smallest_effect, self.planned))
        return result_of([false], barely_true, true)

    def _tally(self, truth: float, count: int) -> Tally:
        keys, rng = self.keys, seeded(f"{self.name} {truth}")
        keys = keys.assign(
            cell=keys.filter(["source", "target"]).agg(" ".join, axis=1),
            run=keys.reindex(columns=["source", "seed"], fill_value="").astype(str).agg(" ".join, axis=1),
        )
        share = sum(self.kept.values())
        kept, own = (
            World(keys, {key: each / whole for key, each in shares.items()})
            for shares, whole in ((self.kept, share), (self.own, 1 - share))
        )
        values = np.sqrt(share) * kept.noise(keys, (count, 1), rng) + np.sqrt(1 - share) * own.noise(
            keys, (count, 2), rng
        )
        if self.floor:
            values = np.maximum(values, 0) / np.sqrt(0.5 - 0.5 / np.pi)
        values[:, 1] += truth
        both = pd.concat([self.keys.assign(arm=arm) for arm in "ab"], ignore_index=True)
        criteria = [[arms_differ(Cells(both.assign(y=study.ravel())), "y", ["a", "b"])] for study in values]
        # The standard deviation is each study's own, so the interval to check is that of the plain difference.
        intervals = [next(each.interval for each in one.details({})["beside"] if each.interval) for (one,) in criteria]
        found = tally(criteria, [truth], SHIFT.smallest_effect, self.planned)
        return replace(found, coverage=float(np.mean([low <= truth <= high for low, high in intervals])))
