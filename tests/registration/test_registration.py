import subprocess

import pandas as pd
import pytest

from leak.columns.data import StudyData
from leak.core.errors import LeakError
from leak.registration.registry import Registry, withdrawn_cases
from leak.study.cases import cases_of
from leak.study.load import load_study
from leak.study.registration_file import read_versions
from tests.support.registration import register, statuses
from tests.support.studies import HEAD, entry, panel_table, write_study

PLAN = HEAD + entry(id="main", extra='controls = ["js", "noise"]') + entry(id="other", predictor="js")


@pytest.fixture
def registered(tmp_path):
    """Registered before there was a table, which has since arrived."""
    register(load_study(write_study(tmp_path, PLAN, data=None)))
    return write_study(tmp_path, PLAN)


def test_a_plan_registered_before_its_outcomes_is_pre_registered(registered):
    assert {status.label for status in statuses(registered).values()} == {"pre-registered"}


def test_a_plan_registered_after_its_outcomes_is_a_re_analysis(tmp_path):
    path = write_study(tmp_path, PLAN)
    assert statuses(path)["main"].label == "exploratory"
    register(load_study(path))
    assert statuses(path)["main"].label == "re-analysis"


def test_a_blank_outcome_column_is_not_yet_an_outcome(tmp_path):
    register(load_study(write_study(tmp_path, PLAN, data=panel_table().assign(rate=None))))
    assert statuses(write_study(tmp_path, PLAN))["main"].label == "pre-registered"


def test_reformatting_changes_nothing(tmp_path):
    register(load_study(write_study(tmp_path, PLAN)))
    main = entry(id="main", description="Reworded", extra="alpha = 5e-2\ncontrols = [\n'noise',\n'js']  # both")
    resaved = panel_table().iloc[::-1, ::-1].to_csv(index=False, sep=";", decimal=",")
    path = write_study(tmp_path, HEAD.replace("Test", "New") + entry(id="other", predictor="js") + main, data=resaved)
    assert {status.label for status in statuses(path).values()} == {"re-analysis"}
    assert len(register(load_study(path))) == 1


@pytest.mark.parametrize(
    ("text", "difference"),
    [
        (PLAN.replace('"rate"', '"logp"'), 'outcome: "rate" became "logp"'),
        (PLAN.replace("controls", "alpha = 0.1\ncontrols"), "alpha: unset became 0.1"),
        (PLAN.replace("controls", 'exclude = ["p3"]\ncontrols'), "exclude"),
        (PLAN.replace("controls", 'role = "secondary"\ncontrols'), "role"),
        (PLAN + '[columns.rate]\nseeds = ["anti"]\nunit = "x"\n', "columns.rate.seeds"),
        (PLAN + '[columns.cos]\nkind = "distance"\n', "direction"),
        (PLAN.replace("data.csv", "swapped.csv"), "table swapped.csv"),
    ],
)
def test_no_change_to_what_decides_a_case_passes_as_pre_registered(registered, text, difference):
    status = statuses(write_study(registered.parent, text, swapped=panel_table()))["main"]
    assert status.label == "amended"
    assert any(difference in each.difference and each.reason is None for each in status.amendments)


def test_registering_again_needs_a_reason_and_keeps_the_original(registered):
    study = load_study(write_study(registered.parent, PLAN.replace('"rate"', '"logp"')))
    original = read_versions(study.companion("registration"))
    with pytest.raises(LeakError, match="say why with --reason"):
        register(study)
    assert register(study, "The rate was at its floor.")[:1] == original
    status = statuses(registered)["main"]
    assert status.label == "amended"
    assert [(each.difference, each.reason) for each in status.amendments] == [
        ('outcome: "rate" became "logp" (after its outcomes existed)', "The rate was at its floor.")
    ]


def test_a_swap_under_a_new_id_is_exploratory_and_the_withdrawal_shows(registered):
    path = write_study(registered.parent, HEAD + entry(id="new", outcome="logp") + entry(id="other", predictor="js"))
    found = statuses(path)
    assert (found["new"].label, found["new"].shared_by) == ("exploratory", 3)
    assert (found["other"].label, found["other"].shared_by) == ("pre-registered", 2)
    assert withdrawn_cases(StudyData(load_study(path))) == ["cosine_predicts_emission/main"]
    register(load_study(path), "Swapped.")
    assert statuses(path)["new"].label == "amended"


def test_values_that_were_frozen_cannot_change_quietly(tmp_path):
    table = panel_table()
    register(load_study(write_study(tmp_path, PLAN, data=table.assign(rate=None))))
    status = statuses(write_study(tmp_path, PLAN, data=table.assign(cos=table.anti)))["main"]
    assert [each.difference for each in status.amendments] == ["the values of cos changed"]


def test_going_back_to_the_first_plan_after_an_amendment_is_another_amendment(tmp_path):
    register(load_study(write_study(tmp_path, PLAN, data=None)))
    register(load_study(write_study(tmp_path, PLAN.replace('"rate"', '"logp"'), data=None)), "Second thoughts.")
    status = statuses(write_study(tmp_path, PLAN))["main"]
    assert (status.label, [each.reason for each in status.amendments]) == ("amended", ["Second thoughts.", None])


def test_a_case_that_was_withdrawn_does_not_come_back_as_pre_registered(registered):
    register(load_study(write_study(registered.parent, HEAD + entry(id="other", predictor="js"))), "Dropped.")
    found = statuses(write_study(registered.parent, PLAN))
    assert (found["main"].label, found["other"].label) == ("amended", "pre-registered")


def test_every_registered_table_must_arrive_and_stay(tmp_path):
    second = '[[table]]\nfile = "more.csv"\ntarget = "persona"\n'
    register(load_study(write_study(tmp_path, second.join([HEAD, entry(id="main")]), data=None)))
    study = load_study(write_study(tmp_path, HEAD + second + entry(id="main")))
    assert Registry(StudyData(study)).still_to_come(cases_of(study)[0]) == ["more.csv"]
    (amendment,) = statuses(write_study(tmp_path, HEAD + entry(id="main")))["main"].amendments
    assert amendment.difference.startswith("table more.csv")


def test_registering_again_seals_the_outcomes_that_have_arrived(registered):
    assert len(register(load_study(registered))) == 2
    assert statuses(registered)["main"].label == "pre-registered"
    write_study(registered.parent, PLAN, data=panel_table().assign(rate=panel_table().rate[::-1].to_numpy()))
    assert [each.difference for each in statuses(registered)["main"].amendments] == ["the values of rate changed"]


def test_an_admitted_re_analysis_stays_one(tmp_path):
    register(load_study(write_study(tmp_path, "reanalysis = true\n" + PLAN, data=None)))
    assert statuses(write_study(tmp_path, PLAN))["main"].label == "re-analysis"


@pytest.mark.parametrize(
    "text",
    [
        HEAD + entry() + entry(role="secondary"),
        HEAD + entry(predictor="Cos", extra="planned_effect = 0.3"),
        HEAD.replace("data.csv", "./data.csv") + entry(),
        HEAD + '[[table]]\nfile = "later.csv"\n' + entry(),
    ],
    ids=["a variation added", "respelt", "another path", "a table for later"],
)
def test_honest_edits_leave_a_case_pre_registered(tmp_path, text):
    register(load_study(write_study(tmp_path, HEAD + entry(), data=panel_table().assign(rate="NA"))))
    assert statuses(write_study(tmp_path, text))["cos-vs-rate"].label == "pre-registered"


def test_recipes_and_stimuli_are_frozen(tmp_path):
    text = HEAD + '[model]\nname = "a/b"\n[panel]\ncontexts = "contexts.csv"\nprobes = "probes.csv"\nsource = "p0"\n'
    text += '[predictors.x]\nmeasure = "cosine"\nlayer = 3\n' + entry(id="main", predictor="x")
    files = {"contexts": "name,system\np0,Be brief.\np1,Be kind.\n", "probes": "question\nWhy?\n"}
    register(load_study(write_study(tmp_path, text, **files)))

    def differences(text, **changed):
        return [each.difference for each in statuses(write_study(tmp_path, text, **files | changed))["main"].amendments]

    assert differences(text, contexts="name,system\np1,Be kind.\np0,Be brief.\n") == []
    assert differences(text.replace("layer = 3", "layer = 4")) == ["predictors.x.layer: 3 became 4"]
    assert differences(text, probes="question\nHow?\n") == ["the probes changed"]
    assert differences(text, contexts="name,system\np0,Be long.\np1,Be kind.\n") == ["the contexts changed"]


def test_an_edited_registration_is_refused(registered):
    file = registered.with_name("study.registration.json")
    file.write_text(file.read_text().replace('"rate"', '"logp"'))
    with pytest.raises(LeakError, match="edited since"):
        statuses(registered)


def test_the_git_commit_is_recorded(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    assert register(load_study(write_study(tmp_path, PLAN)))[0].commit == git("rev-parse", "HEAD")


def test_each_sheet_of_a_workbook_is_frozen(tmp_path):
    table = panel_table()
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for sheet, columns in {"first": ["rate"], "copy": ["rate"], "second": ["cos"]}.items():
            table[["persona", *columns]].to_excel(book, sheet_name=sheet, index=False)
    sections = "".join(
        f'[[table]]\nfile = "book.xlsx"\nsheet = "{s}"\ntarget = "persona"\n' for s in ("first", "second")
    )
    text = f'title = "Test"\n{sections}{entry(id="main")}'
    register(load_study(write_study(tmp_path, text)))
    assert statuses(write_study(tmp_path, text.replace("first", "copy")))["main"].label == "amended"
