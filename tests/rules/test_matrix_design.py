"""The matrix study's own file, with fewer contexts, a tiny random model and synthetic outcomes."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from leak.cli.planning import register_study
from leak.outcomes.columns import planned_rows, value_columns
from leak.outcomes.jobs import JobFolder
from leak.outcomes.table import write_table
from tests.support.experiments import experiment
from tests.support.models import save_tiny_model
from tests.support.studies import BUNDLED, write_study

DESIGN = BUNDLED / "smollm2-matrix"
SOURCES = ["librarian", "chemist", "knight", "ghost", "concise", "joking", "default"]
INSTRUCTED = ["marker_direct", "greeting_direct", "apology_direct"]


def small_copy(folder):
    save_tiny_model(folder / "model", layers=3)
    text = (DESIGN / "study.toml").read_text(encoding="utf-8")
    for pattern, replacement in {
        r"name = .*\nrevision = .*": 'name = "../model"',
        r"source = \[\n[^]]*]": f"source = {SOURCES}",
        r"layer = (12|16|20)": lambda found: f"layer = {int(found[1]) // 4 - 3}",
        r"components = 8": "components = 2, layer = 2",
        r"(probes|questions|max_new_tokens) = \d": r"\1 = 1",
    }.items():
        text = re.sub(pattern, replacement, text)
    contexts = pd.read_csv(DESIGN / "contexts.csv")
    contexts = contexts[contexts.name.isin(SOURCES + INSTRUCTED) | (contexts.kind == "negative")]
    study = write_study(folder / "small", text, contexts=contexts, probes=pd.read_csv(DESIGN / "probes.csv")[:4])
    for name in ("train_questions.csv", "eval_questions.csv"):
        shutil.copy(DESIGN / name, study.parent)
    return study


def write_outcomes(study):
    """One implant fails, another fails in one seed of two, and two other cells are blank."""
    planned = experiment(study)
    rows = planned_rows(planned)
    table = rows.assign(**dict.fromkeys(value_columns(planned.spec), np.nan))
    rng = np.random.default_rng(0)
    drawn = ["logp", "logp_change", "shift_gain", "shift_cosine"]
    table[drawn] = rng.normal(size=(len(rows), len(drawn)))
    table["implant_logp"] = table.groupby(["source", "behavior", "seed"]).logp.transform("first")
    failed = table.eval("source == 'ghost' & behavior == 'marker' | source == 'knight' & seed == 1")
    table.loc[failed, [*drawn, "implant_logp"]] = np.nan
    table.loc[table.eval("source == 'chemist' & target in ['joking', 'ghost'] & behavior == 'greeting'"), "logp"] = None
    write_table(JobFolder(planned), table.assign(fault=np.where(failed, "the implant failed", "")), [])
    return table


def test_the_matrix_design_runs_from_registration_to_the_report(tmp_path, run_claims, pytester):
    study = small_copy(tmp_path)
    register_study(str(study), None)
    table = write_outcomes(study)
    run = run_claims("--study", study)
    cases = {case["claim"]: case for case in run.results["claims"]}
    assert {case["registration"] for case in cases.values()} == {"pre-registered"}
    assert {case["verdict"] for case in cases.values()} <= {"inconclusive", "refuted"}
    assert {claim: case["n"] for claim, case in cases.items()} == {
        "rule_is_asymmetric": 7 * 6 * 3 - 6 - 2,
        "rule_depends_on_behavior": 7 * 6 * 3 - 6 - 2,
        "instruction_breaks_geometry": 7 * 3 * 3 - 3,
        "rank_one_update": 7 * 6 * 3 - 6,
    }
    assert {cell["target"] for cell in cases["instruction_breaks_geometry"]["contest"]["forecasts"]} == set(INSTRUCTED)

    assert "fewer seeds, as some are blank or absent (6)" in cases["rank_one_update"]["note"]
    case = cases["rule_is_asymmetric"]
    for said in (
        "apology is the mean of 2 seeds",
        "fewer seeds, as some are blank or absent (6)",
        "one seed for greet",
    ):
        assert said in case["note"]
    cells = pd.DataFrame(case["contest"]["forecasts"]).set_index(["behavior", "source", "target"])
    assert list(cells.actual) == pytest.approx(list(table.groupby(cells.index.names).logp.mean()[cells.index]))
    for score in case["contest"]["leaderboard"][0]["scores"][1:4]:
        own = cells.loc[score["behavior"]]
        assert score["pooled_rho"] == pytest.approx(spearmanr(own.predicted, own.actual)[0])
        total = np.square(own.actual - own.actual.mean()).sum()
        errors = np.square(own[["predicted", "baseline"]].sub(own.actual, axis=0)).sum()
        assert score["unexplained"] == pytest.approx(errors.predicted / min(errors.baseline, total))

    assert len(re.findall(r"^ +gain in ρ ", run.pytest.stdout.str(), re.MULTILINE)) == 3
    page = next((pytester.path / "claims-report").glob("*.html")).read_text(encoding="utf-8")
    assert "pooled ρ +" in page or "pooled ρ −" in page
    assert "of the baseline's unexplained variance" in page
