import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.worlds import crossed, families, panel
from leak.core.errors import LeakError
from leak.stats import (
    Cells,
    asymmetry,
    decide,
    has_direction,
    is_negative,
    is_negligible,
    is_positive,
    partial_spearman,
    plan_power,
    spearman,
)
from tests.stats.tables import KEYS, cells_of, correlated, filled, tied


def judged(cells, criterion=is_positive, **options):
    return decide(cells, [criterion(spearman(cells, "x", "y"))], **options)


@pytest.mark.parametrize(
    ("rows", "rho", "positive", "negative", "negligible"),
    [
        (60, 0.7, "supported", "refuted", "refuted"),
        (60, -0.7, "refuted", "supported", "refuted"),
        (200, 0.0, "refuted", "refuted", "supported"),
        (12, 0.05, "inconclusive", "inconclusive", "inconclusive"),
        (2000, 0.15, "supported", "refuted", "supported"),
    ],
)
def test_each_claim_sets_no_effect_against_the_smallest_effect(rows, rho, positive, negative, negligible):
    verdicts = [judged(correlated(rows, rho), each).verdict for each in (is_positive, is_negative, is_negligible)]
    assert verdicts == [positive, negative, negligible]


@pytest.mark.parametrize("criterion", [is_positive, is_negligible])
def test_a_real_and_negligible_effect_says_so(criterion):
    assert "both real and negligible" in judged(correlated(2000, 0.15), criterion).note


def test_cases_share_alpha():
    cells = correlated(30, 0.4)
    alone, shared = judged(cells), judged(cells, shared_by=20)
    assert (alone.verdict, shared.verdict) == ("supported", "inconclusive")
    assert (shared.p, shared.p_adjusted) == (alone.p, pytest.approx(20 * alone.p))
    assert shared.power < alone.power


def test_a_claim_needs_every_part_and_one_part_refutes_at_a_share_of_alpha():
    cells = correlated(40, 0.8)
    real, absent = is_positive(spearman(cells, "x", "y")), is_positive(spearman(cells, "z", "y"))
    alone = decide(cells, [absent]).parts[0]
    both = decide(cells, [real, absent], alpha=1.5 * alone.p_refute)
    assert decide(cells, [absent], alpha=1.5 * alone.p_refute).verdict == "refuted"
    assert [both.verdict, *(part.verdict for part in both.parts)] == ["inconclusive", "supported", "inconclusive"]
    assert (both.estimate, both.p) == (real.evidence.estimate, alone.p)
    assert decide(cells, [real, absent], alpha=2.1 * alone.p_refute).verdict == "refuted"


def test_not_significant_is_not_negligible():
    decision = judged(correlated(24, 0.0), is_negligible)
    assert decision.verdict == "inconclusive"
    assert "targets would decide it" in decision.note
    assert "cannot come out both ways" in decision.power_analysis.note


def test_a_study_noisier_than_planned_is_told_a_larger_size():
    frame = filled(crossed(30, 30), slope=0.1)
    by_source = frame.groupby("source")[["x", "y"]].transform("first")
    cells = Cells(frame.assign(x=by_source.x, y=by_source.y), compare="pooled")
    decision, planned = judged(cells, is_negligible), plan_power(cells, ["negligible"])
    # There are really 30 rows, each of them 30 times.
    assert decision.power_analysis.units_needed == pytest.approx(
        plan_power(Cells(panel(30)), ["negligible"]).units_needed, rel=0.35
    )
    assert (decision.verdict, decision.power < 0.1, planned.power > 0.8) == ("inconclusive", True, True)


def test_a_floor_that_rules_out_the_smallest_effect_shows_no_null():
    frame = filled(panel(400)).assign(y=np.arange(400) < 3)
    decision = judged(Cells(frame), is_negligible, alpha=0.001)
    assert decision.verdict == "inconclusive"
    assert "Ties cap the correlation at 0.15" in decision.note


def test_an_effect_that_rests_on_one_family_is_inconclusive():
    frame = filled(families([4] * 6)).assign(y=lambda rows: (rows.family == "f2") * rows.x.rank())
    decision = judged(cells_of(frame))
    assert (decision.verdict, decision.interval, decision.p) == ("inconclusive", None, None)
    assert "Without f2" in decision.note


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame(), "at least 4 rows, and has 0"),
        (filled(crossed(3, 3)).iloc[:0], "at least 4 rows, and has 0"),
        (filled(panel(3)), "at least 4 rows, and has 3"),
        (filled(panel(9)).assign(y=np.nan), "has 0. Left out"),
        (filled(families([9])), "at least 2 families"),
    ],
)
def test_undefined_names_its_cause(frame, cause):
    cells = cells_of(frame)
    assert (judged(cells).verdict, judged(cells).p) == ("undefined", None)
    assert cause in judged(cells).note
    assert decide(cells, [is_positive(asymmetry(cells, "x", "y"))]).verdict == "undefined"


def test_per_source_and_leave_one_out_match_scipy():
    frame = tied(KEYS["crossed"])
    part = judged(Cells(frame, compare="pooled")).parts[0]
    for each, without in zip(part.per_source, part.leave_one_out, strict=True):
        own = frame.source == each.label
        assert each.estimate == pytest.approx(stats.spearmanr(frame.x[own], frame.y[own]).statistic)
        assert without.estimate == pytest.approx(stats.spearmanr(frame.x[~own], frame.y[~own]).statistic)
    assert len(part.per_source) == 5


def test_a_pooled_sign_that_no_source_shares_is_flagged():
    frame = filled(crossed(5, 20), slope=-2)
    level = 10 * frame.source.str[1:].astype(int)
    assert "opposite sign" in judged(Cells(frame.assign(x=frame.x + level, y=frame.y + level), compare="pooled")).note


def test_points_carry_wilson_bars_and_the_residuals_that_were_correlated():
    frame = filled(panel(15)).assign(y=np.arange(15) // 2 / 20, n=20)
    cells = Cells(frame, totals={"y": "n"})
    part = decide(cells, [is_positive(partial_spearman(cells, "x", "y", given="z"))]).parts[0]
    for point in part.points:
        assert point.y_interval == pytest.approx(
            stats.binomtest(round(20 * point.y), 20).proportion_ci(method="wilson")
        )
    residuals = [(point.x_residual, point.y_residual) for point in part.points]
    assert np.corrcoef(residuals, rowvar=False)[0, 1] == pytest.approx(part.estimate)
    assert [each.label for each in part.estimators] == ["textbook", "reranked_residuals", "residuals_then_ranks"]


def test_a_huge_table_keeps_its_record_small_and_says_so():
    part = judged(correlated(5000, 0.5)).parts[0]
    assert (part.n, len(part.points), len(part.leave_one_out), len(part.abridged)) == (5000, 2000, 100, 2)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda cells: judged(cells, alpha=5), "alpha must lie between"),
        (lambda cells: judged(cells, smallest_effect=-0.3), "smallest_effect must lie between"),
        (lambda cells: judged(cells, planned_effect=float("nan")), "planned_effect must lie between"),
        (lambda cells: judged(cells, shared_by=0), "shared_by must be at least 1"),
        (lambda cells: decide(cells, []), "one or more criteria"),
        (lambda cells: has_direction(spearman(cells, "x", "y"), "up"), "'positive' or 'negative'"),
        (lambda cells: bool(is_positive(spearman(cells, "x", "y"))), "pass it to decide"),
        (lambda cells: judged(Cells(cells.frame.assign(n=9), totals={"y": "n"})), "a rate between 0 and 1"),
        (lambda cells: judged(Cells(cells.frame.assign(y=0.5, n=0), totals={"y": "n"})), "must be positive"),
    ],
)
def test_bad_input_names_its_cause(use, message):
    with pytest.raises(LeakError, match=message):
        use(correlated(10, 0.5))
