"""Contests, in worlds where a feature is known to matter or not to."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.calibration.tally import Result, SameKeys, result_of, seeded, tally
from leak.rules.contest import beats, forecasts_direction
from leak.rules.spec import ContestSpec
from leak.stats import Criterion

SPEC = ContestSpec(
    features={"cosine": ["cos"], "js": ["js"], "prior": ["prior"], "source": ["breadth"], "target": ["reach"]},
    rules=["cosine", "js", "predicted_breadth", "prior_and_geometry", "combination"],
)


@dataclass(frozen=True)
class Contest:
    """Leakage follows a similarity, of which JS is a cleaner measure than the cosine, and effects that nothing shows.

    The true gain is what the contest finds on average at this size. It serves as the smallest and the planned effect.
    """

    name: str
    claim: str  # "asymmetry", or the baseline
    contexts: int
    weight: float  # of the feature that the claim is about, when it is true
    behaviors: int = 1
    unexplained: float = 0.3  # the standard deviation of each source's and each target's own effect
    source_means: float = (
        0.0  # the weight of a feature that moves all of a source's targets alike, even when it is false
    )
    noise: float = 0.5

    def result(self, count: int) -> Result:
        criteria = list(self._studies(self.weight, count))
        gain = float(np.mean([criterion.effect.value for (criterion,) in criteria]))
        false = tally(self._studies(0, count), [0], gain, gain)
        true = tally(criteria, [gain], gain, gain)
        return result_of([false], true, true)

    def _studies(self, weight: float, count: int) -> Iterator[list[Criterion]]:
        rng, size = seeded(f"{self.name} {weight}"), self.contexts
        s, t, b = np.array(
            [cell for cell in product(range(size), range(size), range(self.behaviors)) if cell[0] != cell[1]]
        ).T
        names = np.array([f"c{each:03}" for each in range(size)])
        keys = SameKeys(pd.DataFrame({"source": names[s], "target": names[t], "behavior": b.astype(str)}))
        for _ in range(count):
            points, errors = rng.normal(size=(size, 4)), rng.normal(size=(2, size, size))
            distance = np.linalg.norm(points[s] - points[t], axis=1)
            similarity = (distance.mean() - distance) / distance.std()
            cos, js = similarity + np.array([[0.6], [0.15]]) * (errors[:, s, t] + errors[:, t, s])
            trait, of_source, of_target = rng.normal(size=(3, size))
            prior = rng.normal(size=(size, self.behaviors))[t, b]
            y = similarity + self.unexplained * (of_source[s] + of_target[t]) + self.noise * rng.normal(size=len(s))
            y += weight * (trait[s] - trait[t] if self.claim == "asymmetry" else prior) + self.source_means * trait[s]
            cells = keys.holding(y=y, cos=cos, js=-js, prior=prior, breadth=trait[s], reach=trait[t])
            yield [
                forecasts_direction(cells, "y", SPEC)
                if self.claim == "asymmetry"
                else beats(cells, "y", SPEC, self.claim)
            ]
