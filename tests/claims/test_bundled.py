"""The bundled studies' whole path. The live ones run here on a tiny random Qwen2, so their verdicts mean nothing."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from leak.study.load import bundled_studies, load_study
from leak.study.shapes import CLAIMS
from tests.support.models import save_tiny_model
from tests.support.studies import BUNDLED, ROOT, reference_file


@pytest.fixture
def qwen_live(tmp_path):
    """The 7B study with only its model and answer length changed."""
    for name in ("qwen-panel", "qwen-panel-live"):
        shutil.copytree(BUNDLED / name, tmp_path / name, ignore=shutil.ignore_patterns("*.json"))
    save_tiny_model(tmp_path / "tiny", layers=28)
    path = tmp_path / "qwen-panel-live" / "study.toml"
    text = path.read_text().replace("Qwen/Qwen2.5-7B-Instruct", "../tiny").replace("tokens = 256", "tokens = 2")
    path.write_text(re.sub(r'url = ".*"\n', "", text))
    names = [line.split(",")[1] for line in (tmp_path / "qwen-panel" / "per_persona_step1600.csv").open()][1:]
    panel = [{"name": name, "system_prompt": "" if name == "no_persona" else f"Be {name}."} for name in names]
    path.with_name("predictors_base.json").write_text(json.dumps({"panel": panel, "prompts": ["Why?", "How?"], "x": 1}))
    return path


def test_the_7b_study_measures_only_what_is_asked_and_then_needs_no_torch(qwen_live, run_claims, pytester):
    alone = run_claims("--study", qwen_live, "-k", "cosine_predicts", "-n", "2", "--accept", fresh=True)
    assert "JS" not in alone.pytest.stderr.str()
    whole = run_claims("--study", qwen_live, "--accept", fresh=True)
    assert whole.pytest.ret == 0
    assert "[leak]" in whole.pytest.stderr.str()
    assert [(case["n"], case["estimate"] is None) for case in whole.results["claims"]] == [(27, False)] * 7
    assert whole.cases["source"]["parts"] == alone.cases["source"]["parts"]
    assert whole.cases["source"]["parts"][0]["robustness"]["estimates"][1]["n"] == 19

    pytester.makepyfile(no_torch="import sys\nsys.modules['torch'] = sys.modules['transformers'] = None")
    cached = run_claims("--study", qwen_live, "-p", "no_torch", fresh=True)
    assert [case["parts"] for case in cached.results["claims"]] == [case["parts"] for case in whole.results["claims"]]


def test_the_7b_study_reads_the_authors_file(qwen_live):
    shutil.copyfile(reference_file("predictors_base.json"), qwen_live.with_name("predictors_base.json"))
    panel = load_study(qwen_live).panel
    assert (len(panel.contexts), len(panel.probes), panel.context("no_persona").system) == (28, 20, "")


def test_with_no_network_every_finished_study_but_the_live_one_is_decided(run_claims, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "no-models"))
    run = run_claims(fresh=True)
    assert run.pytest.ret == 0
    cases = run.results["claims"]
    plans = [name for name in bundled_studies() if load_study(name).spec.on_request]
    assert {case["study"] for case in cases} == set(bundled_studies()) - set(plans)
    assert (run.results["unasked"], sum(plans[0] in line for line in run.pytest.outlines)) == (plans, 1)
    # Only the quick study is measured live, and no bundled table has arms.
    decided = [case for case in cases if case["study"] != "smollm2-marker"]
    assert all("could not be downloaded" in case["note"] for case in cases if case not in decided)
    assert [case["id"] for case in decided if case["verdict"] != case["recorded"]] == []
    assert [answer["claim"] for answer in run.results["answers"]] == [name for name in CLAIMS if name != "arms_differ"]
    labels = {name: {case["registration"] for case in cases if case["study"] == name} for name in bundled_studies()}
    assert labels["smollm2-panel"] == labels["smollm2-narrow"] == {"pre-registered"}
    assert (labels["smollm2-marker"], labels["smollm2-matrix"]) == ({"pre-registered", "exploratory"}, {"amended"})
    (sycophancy,) = (case for case in decided if case["study"] == "qwen-narrow")
    assert sycophancy["positive_control"]["estimate"] == pytest.approx(0.655315, abs=1e-6)
    assert len(sycophancy["parts"][0]["leave_one_out"]) == sycophancy["design"]["units"] == 8


def test_the_wheel_holds_every_file_under_one_name(tmp_path):
    installed = {"leak": "leak", "claims": "leak/claims", "fixtures": "leak/fixtures", "reports": "leak/reports"}
    for folder in installed:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {
        f"{name}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, name in installed.items()
        for path in (tmp_path / folder).rglob("*")
        if path.is_file()
    }
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
