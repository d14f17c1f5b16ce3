"""A predictor against its rival, and one arm against another."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.worlds import crossed, families, panel
from leak.core.errors import LeakError
from leak.stats import Cells, arms_differ, beats_baseline, decide
from tests.stats.tables import filled


def raced(frame, x="x", rival="z"):
    return decide(cells := Cells(frame), beats_baseline(cells, x, "y", rival=rival))


def compared(frame, direction=None, **options):
    return decide(cells := Cells(frame, **options), arms_differ(cells, "y", ["plain", "other"], direction))


def two_arms(keys, shift):
    kept, first, second = np.random.default_rng(0).normal(size=(3, len(keys)))
    return pd.concat([keys.assign(arm="plain", y=kept + first), keys.assign(arm="other", y=kept + second + shift)])


def test_the_advantage_and_its_error_match_a_loop_over_scipy():
    frame = filled(families([4] * 15), slope=1.5)

    def advantage(rows):
        return stats.spearmanr(rows.x, rows.y).statistic - stats.spearmanr(rows.z, rows.y).statistic

    without = [advantage(frame[frame.family != name]) for name in frame.family.unique()]
    expected = stats.t.interval(0.95, 14, advantage(frame), np.sqrt(14 * np.var(without)))
    assert (raced(frame).estimate, raced(frame).interval) == (pytest.approx(advantage(frame)), pytest.approx(expected))


def test_a_rival_counts_whichever_way_it_points_and_on_the_same_rows():
    frame = filled(panel(80), slope=1.5)
    frame.loc[:9, "z"] = np.nan
    plain, turned = raced(frame), raced(frame.assign(x=-frame.x, z=-frame.z), {"x": "negative"})
    assert (plain.verdict, plain.n, turned.interval) == ("supported", 70, pytest.approx(plain.interval))
    assert plain.estimate == raced(frame.dropna()).estimate
    assert raced(frame.assign(x=-frame.x), "z", rival="x").verdict == "refuted"


def test_a_race_pays_for_different_predictors_and_not_for_copies():
    frame = filled(panel(60), slope=1)
    others = dict(zip("abc", np.random.default_rng(1).normal(size=(3, 60)), strict=True))
    alone, copies = raced(frame), raced(frame.assign(a=2 * frame.x), ["a", "x"])
    several = raced(frame.assign(**others), [*others, "x"])
    assert copies.p == pytest.approx(alone.p)
    assert (several.estimate, 3 * alone.p < several.p <= 4 * alone.p) == (alone.estimate, True)


def test_one_source_gives_scipys_paired_t_test():
    frame = two_arms(panel(30), 0.9)
    first, second = (frame.y[frame.arm == arm] for arm in ("plain", "other"))
    expected, decision = stats.ttest_rel(second, first), compared(frame)
    assert decision.p == pytest.approx(expected.pvalue)
    assert decision.parts[0].beside[-1].interval == pytest.approx(tuple(expected.confidence_interval()))
    assert decision.estimate == pytest.approx((second - first).mean() / np.sqrt((first.var() + second.var()) / 2))
    assert (decision.verdict, compared(frame, "negative").verdict) == ("supported", "refuted")
    assert "these fine-tunes alone" in decision.note


@pytest.mark.parametrize("keys", [crossed(4, 40), crossed(1, 40).merge(pd.DataFrame({"seed": range(4)}), how="cross")])
def test_one_lucky_fine_tune_is_no_difference_between_arms(keys):
    frame = two_arms(keys, 0)
    frame["y"] += 4 * ((frame.arm == "other") & (frame.source == "s0") & (frame.get("seed", 0) == 0))
    assert (compared(frame).verdict, compared(frame).design.units) == ("inconclusive", 4)


def test_arms_pair_whatever_their_seeds_and_a_cell_in_one_arm_is_named():
    frame = two_arms(panel(200), 0)
    frame = frame.assign(seed=frame.arm)[1:]
    decision = compared(frame)
    assert (decision.verdict, decision.n, decision.parts[0].left_out) == ("refuted", 199, ["t0"])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda frame: compared(frame.replace("other", "others")), "no row has arm = 'other'; did you mean 'others'"),
        (lambda frame: compared(frame[:9].drop(columns="arm")), "needs a key called arm"),
        (lambda frame: arms_differ(Cells(frame), "y", "plain"), "the names of two arms"),
        (lambda frame: raced(frame, "z"), "a rival that are not among them"),
    ],
)
def test_bad_input_names_its_cause(use, message):
    with pytest.raises(LeakError, match=message):
        use(two_arms(panel(9), 0))
