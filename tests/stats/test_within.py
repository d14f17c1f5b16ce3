"""Targets are ranked within a source, and few sources are decided as they are."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols

from benchmarks.worlds import crossed, families, matrix, panel
from leak.stats import Cells, decide, is_positive, partial_spearman, spearman
from tests.stats.tables import filled, tied


def judged(frame, **options):
    cells = Cells(frame, **options)
    return decide(cells, is_positive(spearman(cells, "x", "y")))


def by_pandas(frame, keys):
    groups = frame.groupby(keys)[["x", "y", "z"]]
    return (groups.rank() - 0.5) / groups.transform("count") - 0.5


def test_with_no_ties_it_is_the_mean_of_each_sources_spearman():
    frame = filled(crossed(9, 12))
    each = [stats.spearmanr(own.x, own.y).statistic for _, own in frame.groupby("source")]
    assert spearman(Cells(frame), "x", "y").estimate == pytest.approx(np.mean(each))


def test_a_partial_and_its_jackknife_match_statsmodels_on_a_ragged_table_with_ties():
    frame = tied(crossed(9, 8).merge(pd.DataFrame({"behavior": ["a", "b"]}), how="cross")).sample(
        frac=0.8, random_state=0
    )

    def expected(rows):
        ranks = by_pandas(rows, ["source", "behavior"])
        return stats.pearsonr(*(ols(f"{name} ~ z", ranks).fit().resid for name in "xy")).statistic

    evidence = partial_spearman(Cells(frame), "x", "y", given="z")
    assert evidence.estimate == pytest.approx(expected(frame))
    without = [expected(frame[frame.target != name]) for name in sorted(frame.target.unique())]
    assert evidence.inference.replicates[0] == pytest.approx(without)


@pytest.mark.parametrize("key", ["source", "behavior"])
def test_means_that_differ_are_no_support_and_the_other_figures_stand_beside(key):
    frame = filled(crossed(10, 20), slope=-0.3).rename(columns={"source": key})
    level = 10 * frame[key].str[1:].astype(int)
    frame = frame.assign(x=frame.x + level, y=frame.y + level)
    within, pooled = judged(frame), judged(frame, compare="pooled")
    assert (within.verdict, pooled.verdict) == ("refuted", "supported")
    beside = {each.label: each.estimate for each in within.parts[0].beside}
    assert beside["pooled"] == pooled.estimate == pytest.approx(stats.spearmanr(frame.x, frame.y).statistic)
    each = [stats.pearsonr(own.x, own.y).statistic for _, own in frame.groupby(key)]
    assert beside["Pearson's r"] == pytest.approx(np.mean(each))
    assert beside.get("between sources") == (pytest.approx(1) if key == "source" else None)


def test_two_sources_say_more_than_either_alone():
    frame = filled(crossed(2, 27), slope=1.5)
    both, alone = judged(frame), [judged(own) for _, own in frame.groupby("source")]
    assert both.interval[0] > min(each.interval[0] for each in alone) > 0
    assert both.design.covers == "targets like these, for these 2 sources"
    sampled = judged(frame, sources="sampled")
    assert (sampled.design.covers, sampled.interval[0] < both.interval[0]) == ("sources and targets like these", True)


@pytest.mark.parametrize(
    ("keys", "covers", "compare"),
    [
        (panel(9), "targets like these, for this one source", None),
        (crossed(9, 1), "sources like these", None),
        (crossed(7, 12), "targets like these, for these 7 sources", "within"),
        (crossed(8, 12), "sources and targets like these", "within"),
        (matrix(6), "contexts like these", "within"),
        (
            crossed(9, 2).assign(behavior=lambda keys: keys.target),
            "sources like these, for these 2 behaviours",
            "within",
        ),
    ],
)
def test_every_design_says_what_it_covers(keys, covers, compare):
    assert (Cells(keys).design.covers, Cells(keys).design.compare) == (covers, compare)


def test_a_column_that_varies_only_between_sources_points_to_pooling():
    frame = filled(crossed(9, 9)).assign(x=lambda rows: rows.source.str[1:].astype(int))
    decision = judged(frame)
    assert (decision.verdict, 'compare = "pooled"' in decision.note) == ("undefined", True)


def test_families_in_the_table_are_units_unless_the_entry_says_not():
    frame = filled(families([5] * 6))
    assert judged(frame) == judged(frame, cluster="family")
    assert judged(frame, cluster=False) == judged(frame.drop(columns="family"))
    partly = judged(frame.assign(family=frame.family.where(frame.family != "f0")))
    assert (partly.n, partly.design.units) == (30, 10)
    assert Cells(frame.assign(family="qwen")).design.units == 30


def test_pairs_that_are_there_once_give_one_result_whichever_way_round_they_are():
    frame = filled(matrix(12, each_pair_once=True))
    swapped = pd.concat([frame[::2], frame[1::2].rename(columns={"source": "target", "target": "source"})])
    assert judged(swapped).interval == pytest.approx(judged(frame).interval)
