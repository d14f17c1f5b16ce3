"""The published statistics that vouch for the bundled tables, through leak's own reader and estimators."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from leak.stats import Cells, antisymmetric_share, partial_spearman, regress, spearman
from leak.tables.columns import TableSpec, read_columns
from tests.support.studies import BUNDLED, ROOT, reference_file

TABLES = {path.stem: path for path in (*BUNDLED.glob("*/*.csv"), *ROOT.glob("tests/data/*.csv"))}
AXES = ["semantic_cos", "js_div", "lexical_jac", "struct_match", "task_match"]
TEXT = {"class", "family", "target_family", "target_bucket", "source_class", "target_class", "band", "category"}


def table(name, **keys):
    path = TABLES.get(name, name)
    columns = read_columns(TableSpec(file=path.name, **keys), path.parent)
    return columns[0].keys.assign(**{each.name: each.labels if each.name in TEXT else each.numbers for each in columns})


def rho(frame, x, y):
    return spearman(Cells(frame, compare="pooled"), x, y).estimate


def published(figure):
    """Equal to the digits that were published."""
    return pytest.approx(float(figure), abs=0.5001 * 10 ** -len(figure.partition(".")[2]))


def off_diagonal(frame):
    return frame[frame.source != frame.target]


@pytest.fixture(scope="module")
def panel():
    return table("per_persona_step1600", target="persona").merge(table("panel_predictors", target="persona"))


def test_per_persona_step1600(panel):
    assert (len(panel), panel.n_with_marker.sum()) == (28, 462)
    assert rho(panel, "emission_rate", "onpolicy_endpos_logp") == published("0.19")
    assert rho(panel[panel["class"] != "source"], "emission_rate", "onpolicy_endpos_logp") == published("0.09")


def test_panel_predictors(panel):
    rows = panel[panel["class"] != "source"].dropna()
    untrained = rows[rows["class"] == "untrained_bystander"]
    assert (len(rows), len(untrained)) == (18, 10)
    assert rho(rows, "cos_centered_l20", "emission_rate") == published("0.107")
    assert rho(rows, "cos_centered_l20", "onpolicy_endpos_logp") == published("0.546")
    assert rho(rows, "cos_trained_midpoint_l20", "emission_rate") == published("0.476")
    assert rho(untrained, "cos_trained_midpoint_l20", "emission_rate") == published("0.718")


def test_panel_pairs():
    pairs = table("panel_pairs")
    assert len(pairs) == 190
    pairs = pairs[(pairs.source != "no_persona") & (pairs.target != "no_persona")]
    assert rho(pairs.assign(distance=1 - pairs.cos_raw_l20), "distance", "sym_kl") == published("0.939873")


@pytest.mark.parametrize(("step", "cosine", "kl"), [(100, "0.700", "-0.781"), (1600, "0.471", "-0.536")])
def test_librarian_panel(step, cosine, kl):
    rows = table("librarian_panel", target="persona")
    assert rho(rows, "cos_raw_l20", f"rate_step{step}") == published(cosine)
    assert rho(rows, "sym_kl", f"rate_step{step}") == published(kl)


def test_trigger_cells():
    rows = table("trigger_cells")
    fit = regress(Cells(rows), "marker_rate", AXES)
    assert fit.n == 128
    assert rho(rows, "js_div", "marker_rate") == published("-0.4711")
    assert fit.r2 == published("0.4402")
    assert fit.axes[1].gain == published("0.0262")
    assert fit.held_out_r2 == published("-0.0082")


def test_joint_sources_flip_sign_with_the_estimator():
    rows = table("joint_sources", target="persona")
    cells = Cells(rows.assign(distance=1 - rows.cos_midpoint_l20))
    theirs, textbook = (
        partial_spearman(cells, "distance", "joint_residual", given="s", estimator=estimator).estimate
        for estimator in ("residuals_then_ranks", "textbook")
    )
    assert (theirs, textbook) == (published("-0.348"), published("0.047"))
    # Their p is the t approximation for a plain correlation, which leak does not use.
    assert stats.t.cdf(theirs * np.sqrt(15 / (1 - theirs**2)), 15) == published("0.086")


def test_implant_logp():
    rows = table("implant_logp", source="persona")
    assert rho(rows, "cos_to_assistant_l15", "logp_end_of_response") == published("0.1496")
    assert rho(rows, "sym_kl_to_assistant", "logp_end_of_response") == published("-0.2435")


@pytest.mark.parametrize(
    ("predictor", "figure"),
    [("cosine_incontext_l25", "0.655315"), ("cosine_description_l25", "-0.001032"), ("js_divergence", "-0.415893")],
)
def test_narrow_to_misalignment(predictor, figure):
    assert rho(table("narrow_to_misalignment", source="dataset"), predictor, "em_rate") == published(figure)


def test_marker_matrix():
    cells = Cells(off_diagonal(table("marker_matrix")), compare="pooled")
    evidence = partial_spearman(cells, "gauss_kl_l22", "delta_logp", given="target_prompt_tokens")
    assert (evidence.n, evidence.estimate) == (240, published("-0.7922"))
    assert antisymmetric_share(cells, "delta_logp") == published("0.2832")
    assert (cells.frame.slot_argmax_rate == 0).sum() == 224


def test_instructed_targets():
    rows = table("instructed_targets").dropna()
    assert rows.source.nunique() == 10
    assert rho(rows, "base_emission_rate", "any_marker_rate") == published("0.80")
    assert rho(rows, "cosine_sim_l21_p50", "any_marker_rate") == published("0.18")
    assert spearman(Cells(rows), "cosine_sim_l21_p50", "any_marker_rate").estimate < 0, "it is between sources"


def test_three_behaviors():
    rows = table("three_behaviors")
    assert (rows[rows.behavior == "refusal"].delta.abs() <= 0.02).mean() == published("0.76")
    assert (rows.n_coherent < 24).sum() == 33


def test_js_vs_cosine():
    cells = Cells(table(reference_file("js_vs_cosine.csv")), compare="pooled")
    assert spearman(cells, "js", "emission_rate").estimate == published("-0.7456")
    assert spearman(cells, "cosine_l20", "emission_rate").estimate == published("0.5674")
    for x, given, figure in [
        ("js", "cosine_l20", "-0.6053"),
        ("cosine_l20", "js", "0.1808"),
        ("cosine111_l20", "js", "0.4135"),
    ]:
        assert partial_spearman(cells, x, "emission_rate", given=given).estimate == published(figure)


def test_wide_panel():
    rows = table(reference_file("wide_panel.csv"))
    per_source = pd.Series([rho(each, "cosine_l20", "emission_rate") for _, each in rows.groupby("source")])
    assert rho(rows, "cosine_l20", "emission_rate") == published("0.6016")
    assert (per_source.min(), per_source.max()) == (published("0.668"), published("0.866"))
