"""Predictors that users write as functions over the session's fixtures."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from tests.support.models import save_tiny_model
from tests.support.studies import HEAD, entry, panel_table, write_study

POINTS = np.random.default_rng(1).normal(size=(40, 6))
NAMES = list(panel_table().persona)
RECIPE = '[predictors]\ngap = { measure = "own", function = "distance", kind = "distance", options = { power = 2 } }\n'
SAVED = HEAD + '[centroids]\nfile = "c.npz"\n[panel]\nsource = "p0"\n' + RECIPE
STUDY = SAVED + entry(id="main", predictor="gap")
CODE = '''
import pandas as pd
from scipy.spatial.distance import cdist

import leak

@leak.predictor
def distance(study, centroids, power):
    """Distance between centroids.

    Minkowski's.
    """
    with open("calls.txt", "a") as calls:
        calls.write("x")
    points = centroids(study, layer=3)
    return pd.DataFrame(cdist(points, points, "minkowski", p=power), points.index, points.index)
'''
LAST_LINE = CODE.splitlines()[-1]


def rho(power):
    return spearmanr(cdist(POINTS, POINTS, "minkowski", p=power)[0, 1:], panel_table().rate[1:])[0]


@pytest.fixture
def run(pytester, run_claims):
    write_study(Path("s"), STUDY)
    np.savez("s/c.npz", layer_3=POINTS, names=NAMES)

    def run(code=CODE, *arguments, file="s/mine.py"):
        Path(file).write_text(code)
        return run_claims("--study=s", file, *arguments).cases["main"]

    return run


@pytest.mark.parametrize("file", ["s/mine.py", "s/conftest.py"])
def test_it_reaches_a_verdict_in_its_direction_and_is_described(run, file):
    case = run(file=file)
    assert (case["estimate"], case["parts"][0]["expectation"]) == (pytest.approx(rho(2)), "negative")
    assert case["columns"][1]["label"] == "Distance between centroids"
    assert "Distance between centroids. Minkowski&#39;s" in Path("claims-report/index.html").read_text()


def test_it_is_computed_again_only_when_its_code_or_inputs_change(run):
    def calls(*arguments):
        return run(*arguments)["estimate"], len(Path("calls.txt").read_text())

    assert calls() == calls(CODE + "\n# A note.\ndef other(): pass\n") == (pytest.approx(rho(2)), 1)
    assert calls(CODE.replace("p=power", "p=power + 1")) == (pytest.approx(rho(3)), 2)
    write_study(Path("s"), STUDY.replace("power = 2", "power = 1"))
    assert calls() == (pytest.approx(rho(1)), 3)
    np.savez("s/c.npz", layer_3=POINTS[::-1], names=NAMES)
    assert calls()[1] == 4


@pytest.mark.parametrize(
    "code",
    [
        CODE.replace("p=power", "p=int((study.folder / 'p.txt').read_text())"),
        CODE.replace("p=power", "p=P") + "P = int(open('s/p.txt').read())",
    ],
)
def test_a_file_that_it_reads_is_one_of_its_inputs(run, code):
    for power in (1, 3):
        Path("s/p.txt").write_text(str(power))
        assert run(code)["estimate"] == pytest.approx(rho(power))


@pytest.mark.parametrize(
    "ending",
    [
        "pd.Series(cdist(points, points)[0], points.index)",
        'pd.DataFrame({"target": points.index, "source": "P0", "value": cdist(points, points)[0]})[::-1]',
        'pd.DataFrame({"p0": cdist(points, points)[0]}, points.index.rename("target"))',
    ],
)
def test_each_form_of_result_gives_the_same_column(run, ending):
    assert run(CODE.replace(LAST_LINE, f"    return {ending}"))["estimate"] == pytest.approx(rho(2))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (CODE.replace(LAST_LINE, ""), "distance gave nothing; expected a DataFrame of sources by targets"),
        (CODE.replace(LAST_LINE, "    return pd.Series({'nobody': 1})"), "'nobody', which is no context"),
        (CODE.replace("p=power", "p=1 / 0"), "mine.py, line 16: ZeroDivisionError"),
        (CODE.replace("layer=3", "layers=3"), "centroids: layers: unknown key"),
        (CODE.replace("centroids, power", "centroids, power, cells"), "missing a required argument: 'cells'"),
        (CODE.replace("@leak.predictor", ""), "no function marked @leak.predictor is called distance"),
    ],
)
def test_a_faulty_one_leaves_the_case_undefined_and_says_why(run, code, message):
    case = run(code)
    assert (case["verdict"], message in case["note"]) == ("undefined", True), case["note"]


def test_a_registration_freezes_its_code(run, leak_command):
    Path("s/data.csv").rename("later.csv")
    assert "expected one function called distance" in leak_command("register", "s").output
    Path("s/mine.py").write_text(CODE)
    assert leak_command("register", "s").exit_code == 0
    assert not Path("calls.txt").exists()
    Path("later.csv").rename("s/data.csv")
    assert run(CODE.replace("Minkowski's", "Reworded"))["registration"] == "pre-registered"
    (amendment,) = run(CODE.replace("p=power", "p=1"))["amendments"]
    assert amendment["difference"].startswith("the code of distance changed")


def test_the_command_exports_it_only_from_a_file_that_is_named(run, leak_command):
    Path("s/mine.py").write_text(CODE)
    assert "--tests FILE.py" in leak_command("predictors", "s", "--out", "out.csv").output
    assert leak_command("predictors", "s", "--out", "out.csv", "--tests", "s/mine.py").exit_code == 0
    assert list(pd.read_csv("out.csv").gap) == pytest.approx(cdist(POINTS, POINTS)[0])


def test_over_the_models_fixtures_it_enters_a_contest_as_a_built_in_one_does(pytester, run_claims):
    save_tiny_model(pytester.path / "model", layers=2)
    names = [f"c{number}" for number in range(6)]
    rates = pd.MultiIndex.from_product([names, names], names=["source", "target"]).to_frame(index=False)
    text = 'title = "T"\nmodel.name = "../model"\npanel = { contexts = "contexts.csv", probes = "probes.csv" }\n'
    text += 'table = [{ file = "data.csv" }]\npredictors.ours = { measure = "kl", over = "first_token" }\n'
    text += 'predictors.own = { measure = "own", function = "kl", kind = "distance" }\n'
    for name in ("ours", "own"):
        text += (
            f'[[claims.rule_is_asymmetric]]\nid = "{name}"\noutcome = "y"\ncontest.features.directed_kl = ["{name}"]\n'
        )
    contexts = pd.DataFrame({"name": names, "system": [f"Be {name * (at + 1)}." for at, name in enumerate(names)]})
    data = rates.assign(y=np.random.default_rng(0).normal(size=36))
    write_study(Path("s"), text, contexts=contexts, probes="question\nWhy?\n", data=data)
    Path("mine.py").write_text(
        "import leak\n@leak.predictor\ndef kl(study, divergences, model):\n"
        "    return divergences(study, measure='kl', over='first_token') * len(model(study).blocks)\n"
    )
    ours, own = (case["contest"]["forecasts"] for case in run_claims("--study=s", "mine.py").results["claims"])
    assert [each["predicted"] for each in own] == pytest.approx([each["predicted"] for each in ours])


def test_it_can_import_a_module_beside_it(run, leak_command, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("s/own_settings.py").write_text("POWER = 1")
    code = "import own_settings" + CODE.replace("p=power", "p=own_settings.POWER")
    assert run(code)["estimate"] == pytest.approx(rho(1))
    assert leak_command("predictors", "s", "--out", "out.csv", "--tests", "s").exit_code == 0


def test_an_environment_variable_that_it_names_is_one_of_its_inputs(run, monkeypatch):
    for power in (1, 3):
        monkeypatch.setenv("POWER", str(power))
        code = "import os" + CODE.replace("p=power", "p=int(os.environ['POWER'])")
        assert run(code)["estimate"] == pytest.approx(rho(power))


def test_a_study_uses_the_function_in_its_own_folder_or_none(run, run_claims):
    Path("s/conftest.py").write_text(CODE)
    shutil.copytree("s", "t")
    Path("t/conftest.py").write_text(CODE.replace("p=power", "p=1"))
    for named, expected in ((["s", "t"], [rho(2), rho(1)]), (["s"], [rho(2), None])):
        cases = run_claims(*named, "--study=s", "--study=t").results["claims"]
        assert [case["estimate"] for case in cases] == pytest.approx(expected)
