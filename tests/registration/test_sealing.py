"""A case is shown as pre-registered only if that is true, and nothing harmless takes the label away."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from leak.tables.columns import Column
from leak.tables.values import ColumnValues
from tests.support.experiments import FILES, QUICK
from tests.support.models import save_tiny_model
from tests.support.studies import HEAD, entry, panel_table, write_study

PLAN = HEAD + entry(id="main") + entry("logp_null_replicates", id="other")
TABLE = panel_table().assign(cos=lambda table: table.cos / 7e3, rate=lambda table: table.rate / 3)
OWN = 'own_claims = ["mine"]\n' + HEAD + entry("mine", id="main", rival="js")
TEST = '''
from leak.stats import is_positive, partial_spearman

HELD = ["js"]

def evidence(cells):
    return partial_spearman(cells, "cos", "rate", given=HELD)

def test_mine(cells, decide):
    """It holds."""
    decide(is_positive(evidence(cells)))
'''
MEASURED = HEAD + '[model]\nname = "../model"\n[panel]\ncontexts = "contexts.csv"\nprobes = "probes.csv"\n'
MEASURED += 'source = "p0"\n[predictors.x]\nmeasure = "cosine"\nlayer = 0\n' + entry(id="main", predictor="x")
STIMULI = {"contexts": "name,system\n" + "".join(f"p{n},Be {n}.\n" for n in range(8)), "probes": "question\nWhy?\n"}
TRAINED = QUICK.replace('outcome = "emission_rate"', 'id = "main"\noutcome = "logp"').replace('marker = " §"\n', "")
TRAINED += 'behaviors.sea = { marker = "sea", slot = "start_of_answer" }\n'


@pytest.fixture
def register(pytester, leak_command):
    """Register a study whose table is still to come."""

    def register(text, **tables):
        assert leak_command("register", write_study(Path("s"), text, data=None, **tables)).exit_code == 0

    return register


@pytest.fixture
def standing(run_claims):
    def standing(*arguments, study="s", case="main"):
        found = run_claims(f"--study={study}", *arguments).cases[case]
        return found["registration"], [each["difference"].partition(" (")[0] for each in found["amendments"]]

    return standing


@pytest.mark.parametrize("later", [TABLE[:28], pd.concat([TABLE, TABLE[:5].assign(persona=list("abcde"))])])
def test_the_first_run_seals_the_outcomes_of_every_case_and_a_change_stays(register, standing, leak_command, later):
    register(PLAN)
    write_study(Path("s"), PLAN, data=TABLE)
    assert standing("-k", "other", case="other") == ("pre-registered", [])
    write_study(Path("s"), PLAN, data=later)
    assert standing() == ("amended", ["the values of cos changed", "the values of rate changed"])
    write_study(Path("s"), PLAN, data=TABLE)
    assert standing()[0] == "amended"
    assert "say why with --reason" in leak_command("register", "s").output
    assert leak_command("register", "s", "--reason", "A slip.").exit_code == 0
    assert "Nothing has changed" in leak_command("register", "s").output


def test_a_run_seals_once_and_says_so(register, run_claims):
    register(PLAN)
    write_study(Path("s"), PLAN, data=TABLE)
    first, sealed = run_claims("--study=s"), Path("s/study.registration.json").read_bytes()
    second = run_claims("--study=s")
    assert ["Commit that file" in run.pytest.stdout.str() for run in (first, second)] == [True, False]
    assert (Path("s/study.registration.json").read_bytes(), second.results) == (sealed, first.results)


def test_outcomes_that_cannot_be_sealed_keep_their_verdict_with_a_caveat(register, run_claims, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    register(PLAN)
    monkeypatch.setattr("leak.study.registration_file.write_stored", refuse)
    run = run_claims(f"--study={write_study(Path('s'), PLAN, data=TABLE)}")
    assert (run.cases["main"]["verdict"], run.pytest.stdout.str().count("could not be sealed")) == ("supported", 1)
    assert "could not be sealed" in run.cases["main"]["caveats"][0]


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("data.csv", lambda path: TABLE.to_csv(path, index=False, float_format="%.15g")),
        ("data.parquet", lambda path: pd.read_csv("s/data.csv").to_parquet(path)),
        ("final.xlsx", lambda path: TABLE.to_excel(path, index=False)),
    ],
)
def test_saving_a_sealed_table_again_changes_nothing(register, standing, file, save):
    register(PLAN)
    write_study(Path("s"), PLAN, data=TABLE)
    standing()
    save(f"s/{file}")
    write_study(Path("s"), PLAN.replace("data.csv", file), data=None)
    assert standing() == ("pre-registered", [])


def sketch(values):
    return ColumnValues([Column("x", pd.DataFrame({"target": map(str, range(len(values)))}), pd.Series(values))]).sketch


@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), min_size=2, max_size=50), st.integers(0))
def test_a_sketch_forgives_the_last_digits_and_nothing_more(values, place):
    assert sketch(values).matches(sketch([float(f"{value:.13e}") for value in values]))
    edited, at = list(values), place % len(values)
    edited[at] = values[at] * (1 + 1e-8) or 1e-300
    assert not sketch(values).matches(sketch(edited))
    if not np.isclose(values[0], values[1], rtol=1e-6, atol=0):
        assert not sketch(values).matches(sketch([values[1], values[0], *values[2:]]))


@pytest.mark.parametrize(
    ("edited", "status"),
    [
        (TEST.replace('["js"]', '["js"][:0]'), "amended"),
        (TEST.replace('"cos", "rate"', '"rate", "cos"'), "amended"),
        (TEST.replace("It holds.", "Reworded.") + "\n# A note.\ndef test_other(): pass\n", "pre-registered"),
    ],
    ids=["a constant", "a helper", "wording and another test"],
)
@pytest.mark.parametrize("file", ["s/test_mine.py", "test_mine.py"])
def test_an_own_claims_code_is_frozen_at_registration_or_else_when_it_first_runs(
    register, standing, edited, status, file
):
    Path("s").mkdir()
    Path(file).write_text(TEST)
    register(OWN)
    write_study(Path("s"), OWN)
    if not file.startswith("s/"):
        assert standing(file) == ("pre-registered", [])
    Path(file).write_text(edited + "\n" * 200)  # Python takes a file of the same size and second for the same
    assert standing(file)[0] == status


def test_ones_own_test_for_a_built_in_claim_is_an_amendment(register, standing):
    register(PLAN)
    write_study(Path("s"), PLAN)
    Path("test_mine.py").write_text(TEST.replace("test_mine", "test_cosine_predicts_emission").replace('["js"]', "[]"))
    assert standing("test_mine.py", "-k", "test_mine.py") == ("amended", ["the built-in test's code changed"])


def test_the_same_weights_are_the_same_model_wherever_they_are(register, standing):
    model = save_tiny_model(Path("model"), layers=1)
    register(MEASURED, **STIMULI)
    (model / "notes.txt").write_text("Downloaded on Monday.")
    (model / "config.json").write_bytes((model / "config.json").read_bytes().replace(b"\n", b"\r\n"))
    moved = model.rename("moved")
    write_study(Path("s"), MEASURED.replace("../model", "../moved"))
    assert standing() == ("pre-registered", [])
    save_tiny_model(moved, layers=1, seed=1)
    assert "the model's files changed" in standing()[1]


def test_an_unpinned_model_may_be_pinned_and_may_not_move(register, standing, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    repository, text = Path("hub/models--lab--tiny"), MEASURED.replace("../model", "lab/tiny")
    for seed, letter in enumerate("ab"):
        save_tiny_model(repository / "snapshots" / (letter * 40), layers=1, seed=seed)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    register(text, **STIMULI)
    write_study(Path("s"), text.replace("[panel]", f'revision = "{"a" * 40}"\n[panel]'))
    assert standing() == ("pre-registered", [])
    (repository / "refs/main").write_text("b" * 40)
    write_study(Path("s"), text)
    assert standing() == ("amended", ["the model's files changed"])


@pytest.fixture
def trained(pytester, leak_command):
    save_tiny_model(Path("model"), layers=1)
    study = write_study(Path("s"), TRAINED, **FILES)
    assert leak_command("outcomes", study).exit_code == 0
    return study


@pytest.mark.parametrize("kept", ["outcomes.jobs", "outcomes.provenance.json", "outcomes.answers.jsonl.gz"])
def test_registering_after_training_is_a_re_analysis_though_the_table_was_removed(trained, leak_command, kept):
    for path in Path("s").glob("outcomes.*"):
        if path.name != kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "when 1 of its 1 cases had outcomes" in leak_command("register", trained).output


@pytest.mark.parametrize(
    ("change", "is_fresh"), [("", False), ("samples = 9", False), ("seeds = [7]", True), ("steps = 3", True)]
)
def test_a_study_that_extends_a_trained_one_is_fresh_only_if_its_fine_tunes_are(
    trained, leak_command, change, is_fresh
):
    Path("s/confirm.toml").write_text(f'extends = "study.toml"\n[outcomes]\n{change}')
    assert ("before it had outcomes" in leak_command("register", "s/confirm.toml").output) == is_fresh


def test_training_seals_its_table_and_a_moved_model_keeps_it(pytester, leak_command, standing):
    save_tiny_model(Path("model"), layers=1)
    leak_command("register", study := write_study(Path("s"), TRAINED, **FILES))
    assert "Commit that file" in leak_command("outcomes", study).output
    (Path("model").rename("moved") / "notes.txt").write_text("Moved.")
    study.write_text(TRAINED.replace("../model", "../moved"))
    assert "up to date" in leak_command("outcomes", study).output
    assert standing() == ("pre-registered", [])
