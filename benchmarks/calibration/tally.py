"""Counting verdicts over simulated studies, and holding the counts to their limits."""

import copy
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leak.stats import Cells, Criterion
from leak.stats.design import Design
from leak.stats.hypotheses import Tests, Thresholds, overall
from leak.stats.verdicts import outlook_of

ALPHA = 0.05
MOST_FALSE, LEAST_COVERAGE, STATED_GAP = 0.065, 0.925, 0.07
STUDIES_FOR_STATED_POWER = 400


class SameKeys(Cells):
    """Cells that take new values without working their design out again. The keys must be in order, with no seeds."""

    def __init__(self, keys: pd.DataFrame, **options) -> None:
        super().__init__(keys, **options)
        self._designs: dict[bool, Design] = {}

    def holding(self, **columns: np.ndarray) -> Cells:
        cells = copy.copy(self)
        cells.frame = cells.by_seed = self.frame.assign(**columns)
        return cells

    def design_of(self, rows: pd.DataFrame, *, asymmetric: bool = False) -> Design:
        if asymmetric not in self._designs:
            self._designs[asymmetric] = super().design_of(rows, asymmetric=asymmetric)
        return self._designs[asymmetric]


@dataclass(frozen=True)
class Tally:
    supported: float
    refuted: float
    coverage: float  # of the part that is covered least, among the studies that have an interval
    stated_power: float  # the mean of what their reports would say


@dataclass(frozen=True)
class Result:
    false_supported: float
    false_refuted: float
    coverage: float
    power: float
    stated_power: float | None
    planned_power: float | None = None  # from the keys alone
    power_as_planned: float | None = None  # in a world that is as the plan assumes
    script: tuple[float, float] | None = None  # a plain script's false support and power

    @property
    def misses(self) -> list[str]:
        met = {
            "false supported": self.false_supported <= MOST_FALSE,
            "false refuted": self.false_refuted <= MOST_FALSE,
            "coverage": self.coverage >= LEAST_COVERAGE,
            "stated power": self.stated_power is None or abs(self.stated_power - self.power) <= STATED_GAP,
            "planned power": abs((self.planned_power or 0) - (self.power_as_planned or 0)) <= STATED_GAP,
        }
        return [limit for limit, is_met in met.items() if not is_met]


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def tally(studies: Iterable[Sequence[Criterion]], truths: Sequence[float], smallest: float, planned: float) -> Tally:
    """The steps of `decide` that settle the verdict and the power, without the notes and plots."""
    verdicts, covered, stated = [], [], []
    for criteria in studies:
        thresholds = Thresholds(tuple(each.expectation for each in criteria), ALPHA, smallest, planned)
        tests = [each.test(thresholds) for each in criteria]
        verdicts.append(overall([each.verdict for each in tests]))
        intervals = [each.effect.interval if isinstance(each, Tests) else None for each in tests]
        pairs = zip(intervals, truths, strict=False)
        covered.append([ends[0] <= truth <= ends[1] if ends else np.nan for ends, truth in pairs])
        if len(stated) < STUDIES_FOR_STATED_POWER:
            stated.append(outlook_of(criteria, tests, thresholds).to_support)
    supported, refuted = (verdicts.count(verdict) / len(verdicts) for verdict in ("supported", "refuted"))
    return Tally(supported, refuted, float(np.nanmean(covered, axis=0).min()), float(np.mean(stated)))


def result_of(false: Sequence[Tally], barely_true: Tally, true: Tally) -> Result:
    return Result(
        false_supported=max(each.supported for each in false),
        false_refuted=barely_true.refuted,
        coverage=min(each.coverage for each in (*false, barely_true, true)),
        power=true.supported,
        stated_power=true.stated_power,
    )
