"""No command replaces a file that it did not write, and a file that cannot be written costs no verdict."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from leak.core.files import write_atomically
from tests.support.studies import HEAD, ROOT, entry, write_study

PANEL = 'title = "Panel"\n[panel]\ncontexts = "contexts.csv"\n[predictors.overlap]\nmeasure = "lexical"\n'
CONTEXTS = "name,system\na,one two\nb,two three\n"
REPORT = ("results.json", "summary.md", "index.html")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def export(tmp_path, leak_command):
    return lambda text=PANEL, out="out.csv": leak_command(
        "predictors", write_study(tmp_path, text, contexts=CONTEXTS), "--out", tmp_path / out
    )


@pytest.fixture
def claims(pytester):
    """Run a study whose one case is supported."""
    write_study(pytester.path / "mine", HEAD + entry())
    own = (ROOT / "claims", "-c", ROOT / "claims/installed.ini")
    return lambda *arguments, study="mine": pytester.runpytest_inprocess(*own, f"--study={study}", *arguments)


@pytest.mark.parametrize(
    "content",
    ["persona,rate\na,1\n", "source,target,overlap\na,b,0.5\n", "source,target,overlap\na,a,9\na,b,9\nb,a,9\nb,b,9\n"],
    ids=["another table", "the same columns", "the same rows too"],
)
def test_predictors_leaves_a_table_that_it_did_not_write(tmp_path, export, content):
    (tmp_path / "out.csv").write_text(content)
    refusal = export()
    assert (refusal.exit_code, len(refusal.output.splitlines())) == (2, 1)
    assert (tmp_path / "out.csv").read_text() == content


def test_predictors_replaces_its_own_table_until_someone_edits_it(tmp_path, export):
    out = tmp_path / "out.csv"
    assert [export(text).exit_code for text in (PANEL, PANEL, PANEL.replace("overlap", "renamed"))] == [0, 0, 0]
    assert out.read_text().startswith("source,target,renamed\n")
    out.write_text(edited := out.read_text().replace("1.0", "0.9"))
    assert export(PANEL.replace("overlap", "renamed")).exit_code == 2
    assert out.read_text() == edited


def test_predictors_knows_its_own_table_in_a_copy_that_has_no_receipt(tmp_path, export):
    export()
    shutil.copy(tmp_path / "out.csv", tmp_path / "copy.csv")
    assert export(out="copy.csv").exit_code == 0


@pytest.mark.parametrize("name", ["study.registration.json", "study.record.json", "study.toml"])
def test_predictors_takes_no_name_that_the_study_needs(export, name):
    assert export(out=name).exit_code == 2


def test_a_read_only_file_is_left_even_if_leak_wrote_it(tmp_path, export):
    export()
    (tmp_path / "out.csv").chmod(0o444)
    assert "read-only" in export().output


@pytest.mark.parametrize("option", ["--out", "--plot"])
def test_forecast_refuses_a_users_file_before_it_looks_for_the_model(tmp_path, leak_command, option):
    (mine := tmp_path / "mine").write_text("mine")
    refusal = leak_command("forecast", "absent.csv", "--source", "a", "--model", "./absent", option, mine)
    assert (f"{mine} is not a forecast" in refusal.output, mine.read_text()) == (True, "mine")


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_atomically(tmp_path / "link", "new")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "file").read_text()) == (True, "new")


@pytest.mark.parametrize("study", ["mine", "typo"])
@pytest.mark.parametrize("beside_a_report", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.json", '{"format": 1, "rows": [{"persona": "a", "rate": NaN}]}'),
        ("results.json", '{"rate": 1}\n{"rate": 2}\n'),
        ("summary.md", "# Notes"),
        ("index.html", "<!doctype html><title>My site</title>"),
    ],
)
def test_a_report_replaces_no_file_of_the_users(pytester, claims, study, beside_a_report, name, content):
    if beside_a_report:
        claims("--report=.")
    Path(name).write_text(content)
    before = snapshot(pytester.path)
    refusal = claims("--report=.", study=study)
    assert (refusal.ret, name in refusal.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)
    assert snapshot(pytester.path) == before


def test_a_report_removes_only_its_own_downloads(claims):
    write_atomically(mine := Path("claims-report/report-data/0123456789abcdef.csv"), "mine")
    claims().assert_outcomes(passed=1)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("full_from", REPORT)
def test_a_full_disk_keeps_the_verdicts_and_leaves_no_earlier_page(claims, monkeypatch, full_from):
    claims()
    unwritable = REPORT[REPORT.index(full_from) :]
    with monkeypatch.context() as patch:
        real = Path.replace

        def replace(draft, path):
            if path.name in unwritable:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(draft, path)

        patch.setattr(Path, "replace", replace)
        run = claims()
    assert run.ret != 0
    run.stdout.fnmatch_lines(["*PASS supported*", f"The report could not be written: *{full_from}: No space left*"])
    assert "Traceback" not in run.stdout.str() + run.stderr.str()
    assert [name for name in REPORT if not Path("claims-report", name).exists()] == list(unwritable)
    claims()
    assert json.loads(Path("claims-report/results.json").read_text())["since"]["unchanged"] == 1


def test_accepting_into_a_read_only_folder_is_refused_before_the_run(claims, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "mine")  # root may write anywhere
    refusal = claims("--accept")
    assert refusal.ret == pytest.ExitCode.USAGE_ERROR
    assert "study.record.json cannot be written" in refusal.stderr.str()
