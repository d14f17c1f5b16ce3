"""A seeded slice of the calibration benchmark. Its limits are the benchmark's, plus the error of so few studies."""

import math

import pytest

from benchmarks import calibration
from benchmarks.calibration import ROWS, calibrate, false_best, verdict
from leak.stats import Cells, asymmetry, decide, partial_spearman, spearman
from leak.stats.correlation_criteria import CorrelationCriterion
from leak.stats.inference import Inference

STUDIES = 200
SLICE = [
    "95 targets",
    "18 targets, a control correlated 0.8",
    "18 datasets in 8 unequal families",
    "4 × 32, 70% zeros",
    "16 × 16, asymmetry of breadth and receptivity",
]
BY_NAME = {row.name: row for row in ROWS}


def slack(share):
    return 2 * math.sqrt(share * (1 - share) / STUDIES)


@pytest.mark.parametrize("name", SLICE)
def test_verdicts_are_calibrated_and_not_by_caution_alone(name):
    result = calibrate(BY_NAME[name], STUDIES)
    assert max(result.false_supported, result.false_refuted) <= calibration.MOST_FALSE + slack(0.05)
    assert result.coverage >= calibration.LEAST_COVERAGE - slack(0.05)
    assert result.power >= result.plain_power
    assert abs(result.stated_power - result.power_as_assumed) <= calibration.STATED_GAP + slack(0.5)


def test_the_best_of_several_layers_pays_for_the_search():
    paid, unpaid, bonferroni = false_best(BY_NAME["18 datasets in 8 unequal families"], STUDIES)
    assert bonferroni <= paid <= calibration.MOST_FALSE + slack(0.05) < unpaid


@pytest.mark.parametrize("name", ["4 × 32, 70% zeros", "8 × 30, rivals correlated 0.8", SLICE[-1]])
def test_the_benchmark_reaches_the_verdicts_that_decide_does(name):
    row = BY_NAME[name]
    studies = row.world.studies(row.truths(0.2, 0.1), 6, calibration.seeded(name))
    for study, *parts in zip(studies, *row.parts_of(studies), strict=True):
        cells = Cells(row.world.keys.assign(**dict(zip("xyz", study, strict=False))), cluster=row.cluster)
        if row.world.rival is None:
            evidence = [(asymmetry if row.world.asymmetric else spearman)(cells, "x", "y")]
        else:
            evidence = [partial_spearman(cells, "x", "y", given="z"), partial_spearman(cells, "z", "y", given="x")]
        decision = decide(cells, list(map(CorrelationCriterion, evidence, row.claim)))
        inferences = [Inference(values, row.design) for values in parts]
        assert decision.verdict == verdict(row, inferences)
        assert decision.parts[-1].interval == pytest.approx(inferences[-1].interval)
