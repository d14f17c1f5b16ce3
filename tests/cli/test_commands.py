import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from leak.columns.data import StudyData
from leak.registration.registry import Registry
from leak.run.power import size_case
from leak.study.cases import cases_of
from leak.study.load import load_study
from tests.support.studies import HEAD, entry, panel_table, write_study

PANEL = 'title = "Panel"\n[panel]\ncontexts = "contexts.csv"\n[predictors.Overlap]\nmeasure = "lexical"\n'
CONTEXTS = "name,system\n=a,one two\nb,two three\n"


def test_predictors_writes_a_row_per_pair(tmp_path, leak_command):
    out = tmp_path / "out" / "predictors.csv"
    assert leak_command("predictors", write_study(tmp_path, PANEL, contexts=CONTEXTS), "--out", out).exit_code == 0
    assert pd.read_csv(out).to_dict("list") == {
        "source": ["'=a", "'=a", "b", "b"],
        "target": ["'=a", "b", "'=a", "b"],
        "Overlap": pytest.approx([1, 1 / 3, 1 / 3, 1]),
    }


def test_predictors_does_not_overwrite_the_studys_own_files(tmp_path, leak_command):
    study = write_study(tmp_path, PANEL, contexts=CONTEXTS)
    assert leak_command("predictors", study, "--out", tmp_path / "contexts.csv").exit_code == 2
    assert (tmp_path / "contexts.csv").read_text() == CONTEXTS


@pytest.mark.parametrize("command", ["power", "register", "outcomes"])
def test_a_bad_study_is_one_line(tmp_path, leak_command, command):
    study = write_study(tmp_path, HEAD + entry(direction="up"))
    refusal = leak_command(command, study)
    assert (refusal.exit_code, len(refusal.output.splitlines())) == (2, 1)
    assert f"{study}: claims.cosine_predicts_emission[1].direction" in refusal.output


def test_power_before_the_outcomes_is_the_power_in_the_report(tmp_path, leak_command, run_claims):
    text = HEAD + entry(id="a") + entry("js_subsumes_cosine", id="b", predictor="js", rival="cos")
    text += entry("logp_null_replicates", id="c", outcome="logp", rival="js", controls="noise")
    study = write_study(tmp_path / "mine", text, data=panel_table().assign(rate=None, logp=None))
    planned = " ".join(leak_command("power", study).output.split())
    for case in run_claims("--study", write_study(study.parent, text)).cases.values():
        assert f"{case['id']}: {case['design']['description']} {case['power_analysis']['note']}" in planned


@pytest.mark.parametrize("name", ["qwen-matrix", "qwen-narrow"])
def test_power_follows_the_design_that_the_claim_uses(run_claims, name):
    study = load_study(name)
    planned = {case.id: size_case(Registry(StudyData(study)), case)[0].model_dump() for case in cases_of(study)}
    assert planned == {case["id"]: case["design"] for case in run_claims("--study", name).results["claims"]}


def test_power_needs_no_model(tmp_path):
    text = (
        'title = "Big"\n[[table]]\nfile = "later.csv"\n[model]\nname = "absent"\n[panel]\ncontexts = "contexts.csv"\n'
    )
    text += 'probes = "probes.csv"\nsource = "c0"\n[predictors.cos]\nmeasure = "cosine"\n' + entry(cluster="family")
    contexts = "name,family,system\n" + "".join(f"c{n},f{n % 10},Be {n}.\n" for n in range(51))
    study = write_study(tmp_path, text, contexts=contexts, probes="question\nWhy?\n")
    code = "import sys; from leak.cli.main import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", code, "power", study], text=True)
    assert "50 targets in 10 families" in output


def test_claims_ignores_the_pytest_ini_where_it_is_called(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    command = [Path(sys.executable).with_name("leak"), "claims", "--study", write_study(tmp_path / "s", HEAD + entry())]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (case,) = json.loads((tmp_path / "claims-report" / "results.json").read_text())["claims"]
    assert case["verdict"] == "supported"
