"""Inputs on which the usual libraries mislead."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.worlds import World, matrix, panel
from leak.stats import Cells, decide, is_positive, partial_spearman, spearman
from leak.stats.design import infer_design
from leak.stats.inference import Inference
from tests.stats.tables import columns, correlated, filled


def positive(cells, **options):
    return decide(cells, [is_positive(spearman(cells, "x", "y"))], **options)


def test_a_perfect_negative_partial_keeps_its_sign():
    cells = columns(x=[1, 2, 3, 4, 5], y=[5, 4, 3, 2, 1], z=[2, 5, 1, 4, 3])
    evidence = partial_spearman(cells, "x", "y", given="z")
    assert evidence.estimate == pytest.approx(-1)
    assert evidence.interval[1] > -0.9, "five rows cannot be certain"


@pytest.mark.parametrize("estimator", ["textbook", "reranked_residuals"])
def test_a_control_with_the_predictors_ranks_leaves_nothing(estimator):
    frame = filled(panel(12))
    cells = Cells(frame.assign(z=np.exp(frame.x)), controls=["z"], estimator=estimator)
    decision = positive(cells)
    assert (decision.verdict, decision.estimate) == ("undefined", None)
    assert "Nothing is left of x once z is held fixed" in decision.note


def test_a_constant_outcome_has_no_p():
    decision = positive(columns(x=range(10), y=[0.0] * 10))
    assert (decision.verdict, decision.p) == ("undefined", None)
    assert "y is constant" in decision.note


def test_a_floor_of_zeros_gets_its_exact_p():
    assert positive(columns(x=range(8), y=[0, 0, 0, 0, 0, 0, 1, 2])).p == pytest.approx(1 / 56)


def test_the_interval_is_spearmans_and_unrounded():
    inference = Inference(np.tile(np.arange(32.0), (2, 1)), infer_design(panel(32), None))
    vars(inference)["estimate"] = 0.4669358
    # Bonett and Wright's formula, worked by hand.
    assert inference.interval == pytest.approx((0.1222, 0.7112), abs=1e-4)


def test_blank_rows_are_counted_and_named():
    frame = filled(panel(20))
    frame.loc[3, "x"], frame.loc[7, "y"] = np.nan, np.inf
    decision = positive(Cells(frame))
    assert decision.n == 18
    assert decision.parts[0].left_out == ["t3", "t7"]
    assert "(2): t3 and t7" in decision.note
    assert decision.estimate == pytest.approx(stats.spearmanr(frame.drop([3, 7])[["x", "y"]]).statistic)


def test_power_ignores_the_observed_effect():
    weak, strong = (positive(correlated(30, rho)) for rho in (0.0, 0.9))
    assert weak.power_analysis == strong.power_analysis
    assert positive(correlated(30, 0.0), planned_effect=0.6).power > weak.power + 0.3


def test_cells_of_a_matrix_are_not_counted_as_independent():
    keys = matrix(16)
    studies = World(keys, {"source": 0.3, "target": 0.3}).studies([0], 300, np.random.default_rng(0))
    naive = np.mean([stats.spearmanr(x, y).pvalue < 0.05 for x, y in studies])
    design = infer_design(keys, None)
    ours = (
        np.mean([Inference(study, design).uncertain.p_effect(sign) < 0.025 for study in studies for sign in (1, -1)])
        * 2
    )
    assert naive > 0.2
    assert ours < 0.1
