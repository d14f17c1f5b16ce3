"""Answers over several studies, whose true effects may differ."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.calibration.correlations import SMALLEST
from benchmarks.calibration.tally import ALPHA, Result, SameKeys, Tally, result_of, seeded
from benchmarks.worlds import panel
from leak.results import CaseResult
from leak.results.answers import Basis, Estimand
from leak.results.decisions import Expectation, Part
from leak.run.pooling import Contribution, PartPool, StudyEffect
from leak.stats import spearman
from leak.stats.correlation_criteria import CorrelationCriterion
from leak.stats.hypotheses import Thresholds

BANK = 6000  # studies, from which each answer draws its own
ESTIMAND = Estimand(key="0", label="", sign=1)


@dataclass(frozen=True)
class Answers:
    studies: int
    spread: float  # τ
    expectation: Expectation = "positive"
    sizes: tuple[int, int] = (18, 120)

    @property
    def name(self) -> str:
        return f"{self.studies} studies of {self.sizes[0]} to {self.sizes[1]} targets, τ {self.spread:g}"

    @property
    def claim(self) -> str:
        return "null" if self.expectation == "negligible" else "effect"

    def result(self, count: int) -> Result:
        none, some = self._tally(0, count), self._tally(SMALLEST, count)
        false, true = (some, none) if self.expectation == "negligible" else (none, some)
        return result_of([false], true, true)

    def _tally(self, truth: float, count: int) -> Tally:
        bank, rng = (
            _bank(truth, self.spread, self.expectation, self.sizes, min(BANK, 6 * count)),
            seeded(f"{self.name} {truth}"),
        )
        verdicts, covered, stated = [], [], []
        for _ in range(count):
            truths = dict(bank[at] for at in rng.choice(len(bank), self.studies, replace=False))
            pool = PartPool(list(truths), (self.expectation,), ALPHA)
            part = pool.part
            verdicts.append(part.verdict)
            # With too few to pool, the interval is the best study's, and is about that study.
            covered.append(part.interval[0] <= (truth if part.is_pooled else truths[pool.best]) <= part.interval[1])
            stated.append(part.power)
        supported, refuted = (verdicts.count(verdict) / count for verdict in ("supported", "refuted"))
        return Tally(supported, refuted, float(np.mean(covered)), None if None in stated else float(np.mean(stated)))


@cache
def _bank(
    mean: float, spread: float, expectation: Expectation, sizes: tuple[int, int], count: int
) -> list[tuple[StudyEffect, float]]:
    """Studies with their true ρ. A third have two behaviours, whose columns correlate 0.7 and so their errors 0.5."""
    rng, bank = seeded(f"bank {mean} {spread} {sizes}"), []
    panels = [SameKeys(panel(round(size))) for size in np.geomspace(*sizes, 8)]
    deviations = rng.standard_normal(count)
    for number, deviation in enumerate(deviations - deviations.mean()):
        keys, truth = panels[rng.integers(len(panels))], float(np.tanh(np.arctanh(mean) + spread * deviation))
        pearson, common, held = 2 * np.sin(np.pi / 6 * truth), rng.standard_normal((2, len(keys))), []
        behaviors = "ab"[: 1 + (number % 3 == 0)]
        for behavior in behaviors:
            x, rest = np.sqrt(0.7) * common + np.sqrt(0.3) * rng.standard_normal(common.shape)
            cells = keys.holding(x=x, y=pearson * x + np.sqrt(1 - pearson**2) * rest)
            thresholds = Thresholds((expectation,), ALPHA / len(behaviors), SMALLEST, SMALLEST)
            tests = CorrelationCriterion(spearman(cells, "x", "y"), expectation).test(thresholds)
            figures = {"estimate": tests.effect.value, "interval": tests.effect.interval, "smallest_effect": SMALLEST}
            part = Part.model_construct(expectation=expectation, verdict=tests.verdict, **figures)
            basis = Basis.model_construct(behaviors=[behavior])
            case = CaseResult.model_construct(
                study=str(number), registration="pre-registered", n=len(keys), basis=basis
            )
            held.append(Contribution(case, part, ESTIMAND))
        bank.append((StudyEffect(held), truth))
    return bank
