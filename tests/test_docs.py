"""The manual's examples run as they are printed."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pingouin
import pytest
from scipy.stats import spearmanr

from tests.support.models import save_tiny_model
from tests.support.studies import HEAD, ROOT, entry, panel_table, write_study


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def example(page, language):
    return examples(page, language)[0]


def test_the_study_in_the_readme(run_claims, tmp_path):
    run = run_claims("--study", write_study(tmp_path / "mine", example("README.md", "toml"), results=panel_table()))
    assert [case["n"] for case in run.results["claims"]] == [40, 40]


def test_a_claim_of_ones_own(pytester):
    page = "docs/own-claim.md"
    text = re.search(r"own_claims = {.*\n", (ROOT / page).read_text("utf-8"))[0] + example("README.md", "toml")
    study = write_study(Path("mine"), text + example(page, "toml"), results=panel_table().eval("overlap = noise"))
    pytester.makepyfile(test_mine=example(page, "python"))
    pytester.runpytest_inprocess("test_mine.py", "--study", study).assert_outcomes(passed=1)


def test_a_predictor_of_ones_own(run_claims):
    page, table, points = "docs/own-predictor.md", panel_table(), np.random.default_rng(0).normal(size=(40, 5))
    text = HEAD + '[centroids]\nfile = "c.npz"\n[panel]\nsource = "p0"\n' + example(page, "toml")
    write_study(Path("mine"), text + entry(id="main", predictor="reach"))
    np.savez("mine/c.npz", layer_20=points, names=list(table.persona))
    Path("mine/conftest.py").write_text(example(page, "python"))
    centred = points - points.mean(axis=0)
    expected = spearmanr(centred[1:] @ centred[0], table.rate[1:])[0]
    assert run_claims("mine/conftest.py", "--study=mine").cases["main"]["estimate"] == pytest.approx(expected)


def test_a_predictor_that_runs_the_model(pytester, leak_command):
    save_tiny_model(Path("model"), layers=1)
    text = 'title = "T"\nmodel.name = "../model"\npanel = { contexts = "c.csv", probes = "p.csv", source = "a" }\n'
    text += 'predictors.entropy = { measure = "own", function = "first_token_entropy", kind = "distance" }'
    write_study(Path("s"), text, c="name,system\na,Be brief.\nb,\n", p="question\nWhy?\n")
    Path("s/conftest.py").write_text(examples("docs/own-predictor.md", "python")[1])
    leak_command("predictors", "s", "--tests", "s", "--out", "out.csv")
    most = np.log(json.loads(Path("model/config.json").read_text())["vocab_size"])
    assert list(pd.read_csv("out.csv").entropy.between(0, most)) == [True, True]


def test_the_tutorial_on_a_tiny_model(pytester, leak_command, run_claims):
    """Its verdicts mean nothing here. What it says before the model runs is held to the letter."""
    steps = [block.removeprefix("$ leak ").partition("\n") for block in examples("docs/tutorial.md", "console")]
    for command, _, printed in steps[:2]:
        output = " ".join(leak_command(*command.split()).output.split())
        assert all(" ".join(part.split()) in output for part in printed.split("..."))
    save_tiny_model(Path("model"), layers=1)
    study = Path("first/study.toml")
    text = re.sub(r"name = .*\nrevision = .*", 'name = "../model"', study.read_text("utf-8"))
    text = text.replace("layer = 20", "layer = 0").replace("steps = 16", "steps = 1\nmin_source_emission = 0")
    study.write_text(text.replace('outcome = "emission_rate"', 'outcome = "logp"'), "utf-8")
    assert [leak_command(*command.split()).exit_code for command, *_ in steps[2:4]] == [0, 0]
    Path("first/conftest.py").write_text(example("docs/tutorial.md", "python").replace("20", "0"))
    added = examples("docs/tutorial.md", "toml")[-1].replace("emission_rate", "logp")
    study.write_text(study.read_text("utf-8") + added, "utf-8")
    cases = run_claims(*steps[-1][0].split()[1:]).cases
    assert {name: (case["n"], case["registration"]) for name, case in cases.items()} == {
        "layer-20": (44, "pre-registered"),
        "first-token": (44, "pre-registered"),
        "distance": (44, "exploratory"),
    }


def test_the_notebook_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(example("docs/verdicts.md", "python"), names := {})
    table = pd.read_csv("claims/studies/qwen-triggers/trigger_cells.csv")
    ranks = table.groupby("source")[["js_div", "marker_rate", "semantic_cos"]].rank()
    expected = pingouin.partial_corr(ranks, "js_div", "marker_rate", "semantic_cos").r.item()
    assert names["js"].estimate == pytest.approx(expected)


def test_every_link_and_path_leads_somewhere():
    def headings(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        for file, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / (file or page.name)
            if not target.exists() or (heading and heading not in headings(target)):
                broken.append((page.name, file, heading))
        paths = re.findall(r"`((?:leak|fixtures|reports|tests|benchmarks)/[\w./]*)`", text)
        broken += [(page.name, path) for path in paths if not (ROOT / path).exists()]
    assert broken == []


def test_the_general_claims(run_claims, tmp_path):
    table = panel_table().eval("base_rate = logp > 0").astype({"base_rate": float})
    both = pd.concat([table.assign(arm="plain"), table.assign(arm="contrastive", rate=table.rate**3)])
    study = write_study(tmp_path / "mine", HEAD + "".join(examples("docs/general-claims.md", "toml")), data=both)
    assert [answer["verdict"] for answer in run_claims("--study", study).results["answers"]] == ["supported"] * 3
