import numpy as np
import pytest
from scipy import stats

from benchmarks.worlds import panel
from leak.stats import Cells, decide, is_negligible, is_positive, spearman
from leak.stats.robustness import chance_of_any
from tests.stats.tables import filled

FRAME = filled(panel(40), slope=0.3)


def searched(alternatives, criterion=is_positive):
    cells = Cells(FRAME)
    tried = {label: Cells(frame) for label, frame in alternatives.items()}
    return decide(cells, [criterion(spearman(cells, "x", "y"))], alternatives=tried)


def test_alternatives_are_reported_and_change_no_verdict():
    decision = searched({"better": FRAME.assign(x=FRAME.y + FRAME.x), "half": FRAME[:20], "flat": FRAME.assign(x=1)})
    curve = decision.parts[0].robustness
    assert (decision.verdict, decision.p) == (searched({}).verdict, searched({}).p)
    assert [each.label for each in curve.estimates] == ["main analysis", "better", "half", "flat"]
    assert curve.estimates[2].estimate == pytest.approx(stats.spearmanr(FRAME.x[:20], FRAME.y[:20]).statistic)
    assert (curve.estimates[3].estimate, curve.best) == (None, "better")


@pytest.mark.parametrize("criterion", [is_positive, is_negligible])
def test_trying_the_same_thing_again_costs_nothing(criterion):
    part = searched({f"copy {number}": FRAME for number in range(5)}, criterion).parts[0]
    assert part.robustness.p_best == pytest.approx(part.p if criterion is is_positive else part.p_refute)


def test_tries_on_other_rows_cost_what_sidak_says():
    others = {name: FRAME.assign(target=name + FRAME.target, x=-FRAME.x) for name in "abcd"}
    part = searched(others).parts[0]
    assert part.robustness.p_best == pytest.approx(1 - (1 - part.p) ** 5, rel=0.02)


@pytest.mark.parametrize("p", [0.2, 0.01, 0.001])
def test_the_chance_of_any_matches_scipys_multivariate_normal(p):
    correlation = 0.8 ** np.abs(np.subtract.outer(range(4), range(4)))
    expected = 1 - stats.multivariate_normal(cov=correlation, seed=0).cdf(np.full(4, stats.norm.isf(p)))
    assert chance_of_any(p, correlation, np.inf) == pytest.approx(expected, rel=0.03)
