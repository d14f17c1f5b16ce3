import numpy as np
import pytest
from statsmodels.formula.api import ols

from leak.core.errors import LeakError
from leak.stats import Cells, agreement, regress
from tests.stats.plain_jackknife import deletions
from tests.stats.tables import KEYS, cells_of, filled, tied


def held_out(frame, kind, formula):
    folds = [frame[rows] for rows in deletions(frame, kind)[0]]
    errors = [((fold.y - ols(formula, frame.drop(fold.index)).fit().predict(fold)) ** 2).sum() for fold in folds]
    if kind == "crossed":
        return np.mean(
            [1 - error / (len(fold) * fold.y.var(ddof=0)) for error, fold in zip(errors, folds, strict=True)]
        )
    return 1 - sum(errors) / sum(((fold.y - frame.y.mean()) ** 2).sum() for fold in folds)


@pytest.mark.parametrize("kind", KEYS)
def test_regression_matches_statsmodels_in_sample_and_held_out(kind):
    frame = filled(KEYS[kind])
    fit = regress(cells_of(frame), "y", ["x", "z"])
    both, without_x = ols("y ~ x + z", frame).fit(), ols("y ~ z", frame).fit()
    assert fit.r2 == pytest.approx(both.rsquared)
    assert fit.axes[0].coefficient == pytest.approx(both.params.x * frame.x.std() / frame.y.std())
    assert fit.axes[0].gain == pytest.approx(both.rsquared - without_x.rsquared)
    assert fit.held_out_r2 == pytest.approx(held_out(frame, kind, "y ~ x + z"))
    assert fit.axes[0].held_out_gain == pytest.approx(fit.held_out_r2 - held_out(frame, kind, "y ~ z"))


def test_controls_stay_in_every_model():
    frame = filled(KEYS["independent"])
    controlled = regress(Cells(frame, controls=["z"]), "y", ["x"])
    assert controlled.axes == regress(Cells(frame), "y", ["x", "z"]).axes[:1]


def test_a_redundant_axis_gains_nothing_and_is_named():
    fit = regress(Cells(filled(KEYS["independent"]).assign(twin=lambda rows: 2 * rows.x)), "y", ["x", "twin", "z"])
    assert [axis.coefficient is None for axis in fit.axes] == [True, True, False]
    assert fit.axes[1].gain == pytest.approx(0, abs=1e-12)
    assert "x and twin" in fit.note


def test_a_regression_that_does_not_exist_says_why():
    frame = filled(KEYS["independent"])
    assert "y is constant" in regress(Cells(frame.assign(y=0.0)), "y", ["x"]).note
    assert regress(Cells(frame[:2]), "y", ["x"]).r2 is None
    with pytest.raises(LeakError, match="other than itself"):
        regress(Cells(frame), "y", ["y"])


def test_agreement_matches_pandas_and_names_blank_rows():
    frame = tied(KEYS["independent"]).assign(flat=1.0)
    frame.loc[2, "z"] = np.nan
    names = ["x", "z", "flat"]
    found = agreement(Cells(frame), names)
    np.testing.assert_allclose(np.array(found.rho, dtype=float), frame.dropna()[names].corr("spearman"))
    assert "(1): t2" in found.note
