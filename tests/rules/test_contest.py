from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from leak.cli.planning import register_study, show_power
from leak.core.errors import LeakError
from leak.core.rows import every_row
from leak.rules.candidates import PENALTIES, Rule
from leak.rules.contest import beats, fit_rule, forecasts_direction, run_contest
from leak.rules.cross_validation import BEST, cross_validate
from leak.rules.features import FeatureMatrix
from leak.rules.fitted import FittedRule
from leak.rules.folds import check_size
from leak.rules.spec import ContestSpec
from leak.stats import Cells, decide
from leak.stats.design import infer_design
from leak.stats.hypotheses import Thresholds
from leak.stats.power import planned_power
from leak.stats.precision import PowerModel
from leak.stats.uncertainty import GAIN
from tests.rules.planted import SPEC, slow_forecasts, world
from tests.support.studies import write_study

ENTRANTS = tuple(SPEC.candidates()[0])


@pytest.mark.parametrize(
    ("kind", "baseline", "holds"),
    [
        ("symmetric", "symmetric", False),
        ("noise", "symmetric", False),
        ("rank_one", "symmetric", True),
        ("rank_one", "behavior_blind", False),
        ("behavior", "behavior_blind", True),
    ],
)
def test_planted_worlds(kind, baseline, holds):
    criterion = beats(Cells(world(kind, contexts=18, behaviors=3)), "y", SPEC, baseline)
    assert (decide(criterion.cells, criterion).verdict == "supported") == holds


def test_a_contest_ranks_within_sources_as_scipy_does():
    features = FeatureMatrix.of(world("behavior", 7, noise=1), "y", SPEC.columns)
    best = cross_validate(features, ENTRANTS, "both", False)[BEST]
    cells = [(features.behavior == 1) & (features.source == source) for source in range(7)]
    each = [spearmanr(best.scores[0, own], features.y[own])[0] for own in cells]
    assert best.rho("within")[0, 1] == pytest.approx(np.mean(each))


@pytest.mark.parametrize(("compare", "holds"), [("within", False), ("pooled", True)])
def test_telling_which_sources_leak_most_wins_only_a_pooled_contest(compare, holds):
    table = world("symmetric", 16, behaviors=1)
    table["breadth"] = table.source.str[1:].astype(int)
    spec = ContestSpec(features={"cosine": ["cos"], "source": ["breadth"]})
    criterion = beats(Cells(table.eval("y = y + breadth"), compare=compare), "y", spec, "cosine")
    assert (decide(criterion.cells, criterion).verdict == "supported") == holds


@pytest.mark.parametrize(("kind", "holds"), [("rank_one", True), ("symmetric", False)])
def test_direction_is_tested_on_differences_and_sized_by_the_gain(kind, holds):
    cells = Cells(world(kind, 14, behaviors=1))
    criterion = forecasts_direction(cells, "y", SPEC)
    (part,) = decide(cells, criterion).parts
    rows = criterion.comparison.rows.assign(forecast=criterion.comparison.forecasts[0].scores[0])
    x, y = (rows.pivot(index="source", columns="target", values=name) for name in ("forecast", "y"))
    gaps = [(each - each.T).round(10).to_numpy()[~np.eye(14, dtype=bool)] for each in (x, y)]
    assert part.beside[0].estimate == pytest.approx(spearmanr(*gaps)[0] if gaps[0].any() else 0)
    assert part.estimate == decide(cells, beats(cells, "y", SPEC, "symmetric")).estimate
    assert (part.verdict == "supported") == holds


@pytest.mark.parametrize(("kind", "holds"), [("symmetric", False), ("behavior", True)])
def test_a_cleaner_similarity_beats_the_cosine_and_only_the_prior_beats_the_rules_without_it(kind, holds):
    table = world(kind, 18).assign(js=lambda rows: -rows.cos)
    cells = Cells(table.assign(cos=table.cos + np.random.default_rng(0).normal(0, 0.6, len(table))))
    spec = ContestSpec(features={"cosine": ["cos"], "js": ["js"], "prior": ["prior"]})
    over_cosine, over_the_rest = (decide(cells, beats(cells, "y", spec, each)) for each in ("cosine", "without_prior"))
    assert (over_cosine.verdict, over_the_rest.verdict == "supported") == ("supported", holds)


@pytest.mark.parametrize("split", ["both", "sources", "targets", "behavior"])
def test_held_out_outcomes_change_no_forecast(split):
    features = FeatureMatrix.of(world("behavior", 8), "y", SPEC.columns)
    row = np.flatnonzero((features.source == 0) & (features.target == 1) & (features.behavior == 0))[0]
    hidden = {
        "both": (features.source < 2) | (features.target < 2),
        "sources": features.source == 0,
        "targets": features.target == 1,
        "behavior": features.behavior == 0,
    }[split]
    changed = replace(features, y=np.where(hidden, np.random.default_rng(1).normal(0, 50, len(hidden)), features.y))
    before, after = (cross_validate(each, ENTRANTS, split, False) for each in (features, changed))
    for name in before:
        assert after[name].values[row] == pytest.approx(before[name].values[row])
        assert after[name].scores[0, row] == pytest.approx(before[name].scores[0, row])
        assert not np.allclose(after[name].values, before[name].values)


def test_the_fast_fits_equal_a_loop_over_scikit_learn():
    features = FeatureMatrix.of(world("behavior", 7, noise=1), "y", SPEC.columns)
    features = replace(features, terms=features.terms[::2], x=features.x[:, ::2])
    fast = cross_validate(features, ENTRANTS, "both", False)["combination"]
    assert fast.values == pytest.approx(slow_forecasts(features, PENALTIES), abs=1e-6)
    own = features.behavior == 1
    assert fast.rho("pooled")[0, 1] == pytest.approx(spearmanr(fast.scores[0, own], features.y[own])[0])


def test_a_jackknife_replicate_is_the_contest_without_that_context():
    features = FeatureMatrix.of(world("behavior", 8), "y", SPEC.columns)
    without = replace(features, fitted=~features.touches[3], scored=~features.touches[3])
    replicate = cross_validate(features, ENTRANTS, "both", True)[BEST].rho("within")[4]
    assert replicate == pytest.approx(cross_validate(without, ENTRANTS, "both", False)[BEST].rho("within")[0])


def test_the_symmetric_baseline_forecasts_both_directions_alike_and_a_rule_of_ones_own_enters():
    contest = run_contest(world("rank_one", 8), "y", SPEC, extra=[Rule("mine", "gain + cos", ("gain", "cosine"))])
    baseline = {(each.source, each.target, each.behavior): each.baseline for each in contest.forecasts}
    assert list(baseline.values()) == pytest.approx([baseline[t, s, b] for s, t, b in baseline])
    assert "mine" in [each.name for each in contest.leaderboard]
    assert "kernel" in [each.name for each in contest.not_entered]


def test_symmetric_features_leave_asymmetry_undefined():
    criterion = beats(Cells(world("symmetric", 6)), "y", ContestSpec(features={"cosine": ["cos"]}), "symmetric")
    assert decide(criterion.cells, criterion).verdict == "undefined"


def test_a_stored_rule_ranks_a_new_matrix():
    rule = FittedRule.model_validate_json(fit_rule(world("rank_one"), "y", SPEC).model_dump_json())
    new = world("rank_one", behaviors=1, seed=1, noise=0)
    assert spearmanr(rule.predict(new[rule.columns]), new.y)[0] > 0.97


def test_a_contest_is_registered_before_its_outcomes_and_decided_after(tmp_path, run_claims, capsys):
    table = world("behavior", 10)
    table["kind"] = np.where(table.target > "c05", "instructed", "ordinary")
    table = table[table.source <= "c05"]
    text = """title = "Test"
        table = [{ file = "features.csv" }, { file = "data.csv" }]
        [contests.main.features]
        cosine = ["cos"]
        prior = ["prior"]
        [[claims.instruction_breaks_geometry]]
        id = "instructed"
        outcome = "y"
        contest = "main"
        held_out = { kind = "instructed" }
        [[claims.rank_one_update]]
        id = "shift"
        outcome = "y"
        predictor = "gain"
        rival = "cos"
    """
    study = write_study(tmp_path / "mine", text, features=table.drop(columns="y"))
    show_power(str(study))
    assert "the true gain is 0.05" in " ".join(capsys.readouterr().out.split())
    register_study(str(study), None)
    write_study(study.parent, text, data=table[["source", "target", "behavior", "y"]])
    cases = run_claims("--study", study).cases
    assert {case["registration"] for case in cases.values()} == {"pre-registered"}
    assert cases["instructed"]["n"] == 6 * 4 * 2
    write_study(study.parent, text.replace('["cos"]', '["gain"]'), data=None)
    assert run_claims("--study", study).cases["instructed"]["registration"] == "amended"


@pytest.mark.parametrize("baseline", ["symmetric", "behavior_blind"])
def test_blank_outcomes_do_not_make_a_feature_seem_to_know_more_than_the_baseline(baseline):
    table = world("symmetric", 6)
    table.loc[table.eval("source == 'c01' & behavior == '1'"), "y"] = np.nan
    criterion = beats(Cells(table), "y", ContestSpec(features={"cosine": ["cos"]}), baseline)
    assert criterion.comparison.problem.startswith("No feature depends on")


def test_a_failed_implant_leaves_the_symmetric_baseline_its_features():
    table = world("rank_one", 7)
    table.loc[table.eval("source == 'c01' & behavior == '1'"), "y"] = np.nan
    spec = ContestSpec(features={"rank_one": ["gain"]})
    gains = table.set_index(["source", "target", "behavior"]).gain
    criterion = beats(Cells(table), "y", spec, "symmetric")
    own = (criterion.comparison.rows.behavior == "1").to_numpy()
    means = [
        (gains[s, t, "1"] + gains[t, s, "1"]) / 2
        for s, t in criterion.comparison.rows[["source", "target"]].to_numpy()[own]
    ]
    assert np.corrcoef(criterion.comparison.baseline_features["y"].x[own, 0], means)[0, 1] == pytest.approx(1)


def test_the_outcome_under_another_spelling_is_no_feature():
    with pytest.raises(LeakError, match="both the outcome and a feature"):
        run_contest(world("noise", 6).eval("Y = y"), "y", ContestSpec(features={"cosine": ["Y"]}))


def test_a_large_planned_gain_still_takes_enough_contexts_for_a_contest():
    design = infer_design(world("noise", 24), None)
    assert (
        planned_power(Thresholds(("positive",), 0.05, 0.05, 0.99), PowerModel.of(design, quantity=GAIN)).units_needed
        >= 5
    )


def test_one_huge_source_does_not_drown_the_folds_that_hide_it():
    table = world("behavior", 7, noise=1)
    features = FeatureMatrix.of(table.assign(y=table.y * np.where(table.source == "c03", 1, 1e-9)), "y", SPEC.columns)
    features = replace(features, terms=features.terms[::2], x=features.x[:, ::2])
    fast = cross_validate(features, ENTRANTS, "both", False)["combination"]
    assert fast.values == pytest.approx(slow_forecasts(features, PENALTIES), rel=1e-5, abs=1e-16)


def test_only_the_scored_cells_count_towards_a_contests_size():
    rows = every_row(source=list("abcdef"), target=list(map(str, range(300))))
    check_size(rows, rows[rows.target.isin(list("0123"))], "both")
    with pytest.raises(LeakError, match="too many"):
        check_size(rows, rows, "both")


def test_the_pooled_correlation_does_not_depend_on_the_outcomes_unit():
    table = world("rank_one", 7)
    plain, tiny = (run_contest(table.assign(y=table.y * unit), "y", SPEC).leaderboard[0] for unit in (1, 1e-12))
    assert tiny.scores[0].pooled_rho == pytest.approx(plain.scores[0].pooled_rho)
