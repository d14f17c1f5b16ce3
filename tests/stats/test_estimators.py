import numpy as np
import pandas as pd
import pingouin
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS

from benchmarks.worlds import crossed, matrix, panel
from leak.stats import Cells, partial_spearman, spearman
from leak.stats.jackknife import expanded, reranked
from leak.stats.permutation import permutation_p
from tests.stats import plain_jackknife
from tests.stats.tables import KEYS, cells_of, filled, tied

ESTIMATORS = ["textbook", "reranked_residuals", "residuals_then_ranks"]


def by_statsmodels(frame, estimator, given):
    table = frame[["x", "y", *given]]
    table = table if estimator == "residuals_then_ranks" else table.rank()
    x, y = (OLS(table[name], table[given].assign(one=1)).fit().resid.round(8) for name in "xy")
    return (stats.pearsonr if estimator == "textbook" else stats.spearmanr)(x, y).statistic


@pytest.mark.parametrize("kind", KEYS)
def test_spearman_matches_scipy(kind):
    frame = tied(KEYS[kind])
    assert spearman(cells_of(frame, compare="pooled"), "x", "y").estimate == pytest.approx(
        stats.spearmanr(frame.x, frame.y).statistic
    )


def test_partial_matches_pingouin_with_a_control_from_each_place():
    frame = tied(panel(40)).assign(w=np.arange(40) % 7)
    expected = pingouin.partial_corr(frame, "x", "y", covar=["z", "w"], method="spearman")["r"].item()
    assert partial_spearman(Cells(frame, controls=["w"]), "x", "y", given="z").estimate == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_and_its_jackknife_match_statsmodels(estimator):
    frame = tied(KEYS["families"]).assign(w=np.arange(18) % 5 * 1e6)
    evidence = partial_spearman(cells_of(frame), "x", "y", given=["z", "w"], estimator=estimator)
    without = [by_statsmodels(frame[frame.family != name], estimator, ["z", "w"]) for name in frame.family.unique()]
    assert evidence.estimate == pytest.approx(by_statsmodels(frame, estimator, ["z", "w"]))
    assert evidence.inference.replicates[0] == pytest.approx(without)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_constant_or_repeated_control_changes_no_estimate(estimator):
    cells = Cells(tied(panel(30)).assign(flat=0.1, again=lambda frame: 3 * frame.z), estimator=estimator)
    alone = partial_spearman(cells, "x", "y", given="z").estimate
    assert partial_spearman(cells, "x", "y", given=["z", "flat", "again"]).estimate == pytest.approx(alone)


@pytest.mark.parametrize("kind", ["families", "crossed", "matrix"])
def test_standard_error_matches_the_plain_jackknife(kind):
    frame = filled(KEYS[kind])
    error, df = partial_spearman(cells_of(frame, compare="pooled"), "x", "y", given="z").inference.jackknife
    study = frame[["x", "y", "z"]].to_numpy().T[None]
    expected, fewest = plain_jackknife.standard_error(study, frame, kind, len(frame))
    assert error == pytest.approx(expected.item())
    assert fewest <= df <= (8 if kind == "crossed" else fewest)


@pytest.mark.parametrize("keys", [panel(400), crossed(3, 250), matrix(60)], ids=["rows", "targets", "contexts"])
@pytest.mark.parametrize(("estimator", "tolerance"), [("textbook", 0.04), ("residuals_then_ranks", 0.1)])
@pytest.mark.parametrize("compare", ["within", "pooled"])
def test_the_expansion_for_huge_tables_agrees_with_ranking_again(keys, estimator, tolerance, compare):
    inference = partial_spearman(Cells(tied(keys), compare=compare), "x", "y", given="z").inference
    design = inference.design
    quick, exact = (
        each(inference.values, design.factors[-1], estimator, design.strata) for each in (expanded, reranked)
    )
    assert quick.std() == pytest.approx(exact.std(), rel=tolerance)
    assert np.corrcoef(quick, exact)[0, 1] > 1 - tolerance


def test_the_expansion_notices_an_outcome_that_one_row_holds_up():
    frame = filled(panel(300)).assign(y=np.arange(300) == 5)
    assert partial_spearman(Cells(frame), "x", "y", given="z").interval is None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("rows", "zeros", "tolerance"), [(7, 0, 1e-12), (27, 0.5, 0.012), (400, 0.97, 0.012)])
def test_permutation_p_matches_scipy(rows, zeros, tolerance, sign):
    frame = filled(panel(rows), slope=0.05).round(1)
    x, y = frame.x.rank().to_numpy(), frame.y.clip(lower=frame.y.quantile(zeros)).rank().to_numpy()
    expected = stats.permutation_test(
        (x,),
        lambda shuffled, axis: shuffled @ y,
        permutation_type="pairings",
        alternative="greater" if sign > 0 else "less",
        n_resamples=20_000,
        rng=1,
    )
    assert permutation_p(x, y, sign) == pytest.approx(expected.pvalue, abs=tolerance)


def test_the_luck_of_the_shuffles_does_not_decide_a_close_call():
    # With two values in y, the permutation distribution is Mann and Whitney's, which scipy has exactly.
    x = np.arange(24.0)
    for high in ([3, 6, 9, 13, 15, 17, 18, 20, 22, 23], [2, 7, 11, 14, 16, 18, 19, 21, 22, 23]):
        y = np.isin(x, high).astype(float)
        exact = stats.mannwhitneyu(x[y == 1], x[y == 0], alternative="greater", method="exact").pvalue
        assert permutation_p(x, y, 1, level=0.97 * exact) > 0.97 * exact
        assert permutation_p(x, y, 1, level=1.03 * exact) < 1.03 * exact


def test_an_integer_or_nullable_column_is_read_as_numbers():
    frame = pd.DataFrame({"x": pd.array([1, 2, None, 4, 5, 6], dtype="Int64"), "y": [2, 1, 3, 5, 4, 6]})
    evidence = spearman(Cells(frame), "x", "y")
    assert (evidence.estimate, evidence.blank) == (pytest.approx(0.8), ["row 2"])
