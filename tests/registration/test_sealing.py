"""A case is shown as pre-registered only if that is true, and nothing harmless takes the label away."""

import errno
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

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
def status_of(run_claims):
    def status_of(*arguments, study="s", case="main"):
        found = run_claims(f"--study={study}", *arguments).cases[case]
        return found["registration"], [each["difference"].partition(" (")[0] for each in found["amendments"]]

    return status_of


@pytest.mark.parametrize("later", [TABLE[:28], pd.concat([TABLE, TABLE[:5].assign(persona=list("abcde"))])])
def test_the_first_run_seals_the_outcomes_of_every_case_and_a_change_stays(register, status_of, leak_command, later):
    register(PLAN)
    write_study(Path("s"), PLAN, data=TABLE)
    assert status_of("-k", "other", case="other") == ("pre-registered", [])
    write_study(Path("s"), PLAN, data=later)
    assert status_of() == ("amended", ["the values of cos changed", "the values of rate changed"])
    write_study(Path("s"), PLAN, data=TABLE)
    assert status_of()[0] == "amended"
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
    assert run.cases["main"]["verdict"] == "supported"
    once_and_under_each_answer = 1 + len(run.results["answers"])
    assert run.pytest.stdout.str().count("could not be sealed") == once_and_under_each_answer
    assert "could not be sealed" in run.cases["main"]["caveats"][0]


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("data.csv", lambda path: TABLE.to_csv(path, index=False, float_format="%.15g")),
        ("data.parquet", lambda path: pd.read_csv("s/data.csv").to_parquet(path)),
        ("final.xlsx", lambda path: TABLE.to_excel(path, index=False)),
    ],
)
def test_saving_a_sealed_table_again_changes_nothing(register, status_of, file, save):
    register(PLAN)
    write_study(Path("s"), PLAN, data=TABLE)
    status_of()
    save(f"s/{file}")
    write_study(Path("s"), PLAN.replace("data.csv", file), data=None)
    assert status_of() == ("pre-registered", [])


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
    register, status_of, edited, status, file
):
    Path("s").mkdir()
    Path(file).write_text(TEST)
    register(OWN)
    write_study(Path("s"), OWN)
    if not file.startswith("s/"):
        assert status_of(file) == ("pre-registered", [])
    Path(file).write_text(edited + "\n" * 200)  # Python takes a file of the same size and second for the same
    assert status_of(file)[0] == status


def test_ones_own_test_for_a_built_in_claim_is_an_amendment(register, status_of):
    register(PLAN)
    write_study(Path("s"), PLAN)
    Path("test_mine.py").write_text(TEST.replace("test_mine", "test_cosine_predicts_emission").replace('["js"]', "[]"))
    assert status_of("test_mine.py", "-k", "test_mine.py") == ("amended", ["the built-in test's code changed"])


def test_the_same_weights_are_the_same_model_wherever_they_are(register, status_of):
    model = save_tiny_model(Path("model"), layers=1)
    register(MEASURED, **STIMULI)
    (model / "notes.txt").write_text("Downloaded on Monday.")
    (model / "config.json").write_bytes((model / "config.json").read_bytes().replace(b"\n", b"\r\n"))
    moved = model.rename("moved")
    write_study(Path("s"), MEASURED.replace("../model", "../moved"))
    assert status_of() == ("pre-registered", [])
    save_tiny_model(moved, layers=1, seed=1)
    assert "the model's files changed" in status_of()[1]


def test_an_unpinned_model_may_be_pinned_and_may_not_move(register, status_of, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    repository, text = Path("hub/models--lab--tiny"), MEASURED.replace("../model", "lab/tiny")
    for seed, letter in enumerate("ab"):
        save_tiny_model(repository / "snapshots" / (letter * 40), layers=1, seed=seed)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    register(text, **STIMULI)
    write_study(Path("s"), text.replace("[panel]", f'revision = "{"a" * 40}"\n[panel]'))
    assert status_of() == ("pre-registered", [])
    (repository / "refs/main").write_text("b" * 40)
    write_study(Path("s"), text)
    assert status_of() == ("amended", ["the model's files changed"])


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


def test_training_seals_its_table_and_a_moved_model_keeps_it(pytester, leak_command, status_of):
    save_tiny_model(Path("model"), layers=1)
    leak_command("register", study := write_study(Path("s"), TRAINED, **FILES))
    assert "Commit that file" in leak_command("outcomes", study).output
    (Path("model").rename("moved") / "notes.txt").write_text("Moved.")
    study.write_text(TRAINED.replace("../model", "../moved"))
    assert "up to date" in leak_command("outcomes", study).output
    assert status_of() == ("pre-registered", [])


def test_a_table_that_was_made_first_and_kept_elsewhere_gives_a_re_analysis(
    trained, leak_command, status_of, monkeypatch
):
    Path("away").mkdir()
    for path in Path("s").glob("outcomes.*"):
        path.rename("away" / Path(path.name))
    later = Mock(now=lambda zone: datetime.now(zone) + timedelta(minutes=1))
    monkeypatch.setattr("leak.study.registration_file.datetime", later)
    assert "before it had outcomes" in leak_command("register", trained).output
    shutil.copytree("away", "s", dirs_exist_ok=True)
    assert status_of() == ("re-analysis", [])


def test_a_comment_in_a_scorer_is_no_amendment(pytester, leak_command, status_of):
    save_tiny_model(Path("model"), layers=1)
    study = write_study(Path("s"), TRAINED.replace('slot = "start', 'function = "f.py:f", slot = "start'), **FILES)
    Path("s/f.py").write_text(code := "def f(question, answer): return True\n")
    leak_command("register", study)
    Path("s/f.py").write_text(code + "# A note.\n")
    leak_command("outcomes", study)
    assert status_of() == ("pre-registered", [])


def test_an_own_claim_cannot_change_what_it_tests_through_a_file_that_it_reads(register, status_of):
    test = TEST.replace('HELD = ["js"]', 'HELD = open("held.txt").read().split()')
    register(OWN)
    TABLE.to_csv("s/data.csv", index=False)
    Path("test_mine.py").write_text(test)
    for held, expected in (("js", "pre-registered"), ("", "amended"), ("js", "amended")):
        Path("held.txt").write_text(held)
        assert status_of("test_mine.py")[0] == expected


@pytest.mark.parametrize(("rows", "expected"), [(40, "pre-registered"), (30, "amended")])
def test_outcomes_are_sealed_when_seen_though_their_case_waits_for_another_table(register, status_of, rows, expected):
    text = HEAD + '[[table]]\nfile = "js.csv"\ntarget = "persona"\n'
    register(text + entry(id="other") + entry("js_subsumes_cosine", id="main", predictor="js", rival="cos"))
    TABLE.drop(columns="js").to_csv("s/data.csv", index=False)
    Path("s/study.toml").write_text(Path("s/study.toml").read_text() + entry(id="peek"))
    assert status_of(case="peek") == ("exploratory", [])
    TABLE.drop(columns="js")[:rows].to_csv("s/data.csv", index=False)
    TABLE[["persona", "js"]].to_csv("s/js.csv", index=False)
    assert status_of()[0] == expected


@pytest.mark.parametrize("second_table", ["blank", "absent"])
@pytest.mark.parametrize(("rows", "expected"), [(40, "pre-registered"), (30, "amended")])
def test_seeds_may_come_one_table_at_a_time(pytester, leak_command, status_of, second_table, rows, expected):
    text = 'title = "T"\n' + entry(id="main")
    text += "".join(f'[[table]]\nfile = "{seed}.csv"\ntarget = "persona"\nconstants.seed = "{seed}"\n' for seed in "ab")
    blank = TABLE[["persona"]].assign(rate=None, cos=None)
    leak_command("register", write_study(Path("s"), text, a=blank, b=blank if second_table == "blank" else None))
    TABLE.to_csv("s/a.csv", index=False)
    status_of()
    assert leak_command("register", "s").exit_code == 0
    TABLE[:rows].to_csv("s/a.csv", index=False)
    TABLE.to_csv("s/b.csv", index=False)
    assert status_of()[0] == expected


def test_a_sealed_table_that_is_away_is_no_amendment(register, status_of):
    register(PLAN)
    TABLE.to_csv("s/data.csv", index=False)
    assert status_of() == ("pre-registered", [])
    Path("s/data.csv").unlink()
    assert status_of() == ("pre-registered", [])
