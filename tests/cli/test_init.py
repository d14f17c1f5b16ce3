import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from leak.columns.study_columns import StudyColumns
from leak.study.load import load_study
from tests.support.studies import BUNDLED, ROOT, panel_table

MANUAL = (ROOT / "docs" / "own-study.md").read_text(encoding="utf-8")
PANEL = panel_table(12)[["persona", "cos", "js", "rate"]]
NAMES = list("abcdefg")


def square(seed):
    return pd.DataFrame(np.random.default_rng(seed).uniform(size=(7, 7)).round(4), NAMES, NAMES)


@pytest.fixture
def draft(pytester, leak_command):
    """Draft `mine` from these tables, each a DataFrame or text, and give back its file as TOML."""

    def draft(*options, **tables):
        for name, table in tables.items():
            Path(f"{name}.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")
        done = leak_command("init", "mine", *(f"--from={name}.csv" for name in tables), *options)
        assert done.exit_code == 0, done.output
        return tomllib.loads(Path("mine/study.toml").read_text(encoding="utf-8"))

    return draft


def columns_by_claim(study):
    return {
        claim: tuple(filter(None, map(entry.get, ["outcome", "predictor", "rival"])))
        for claim, (entry,) in study["claims"].items()
    }


def test_the_example_runs_as_it_is_on_credited_figures(pytester, leak_command, run_claims):
    assert leak_command("init").exit_code == 0
    run = run_claims("--study", "my-study")
    assert (run.pytest.ret, run.results["partial"]) == (0, None)
    assert run.results["claims"][0]["estimate"] == pytest.approx(0.471, abs=5e-4)  # as published
    assert load_study("my-study").spec.credit == load_study("qwen-librarian").spec.credit


@pytest.mark.parametrize("command", re.findall(r"^    (.*test_own_claims.py --study mine)$", MANUAL, re.MULTILINE))
def test_a_claim_of_ones_own_lands_in_the_report_of_the_built_in_ones(pytester, leak_command, command):
    leak_command("init", "mine")
    test, entry = (re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1] for language in ("python", "toml"))
    study = Path("mine/study.toml")
    commented = "".join(f"# {line}\n" for line in entry.splitlines())
    assert test in Path("mine/test_own_claims.py").read_text()
    study.write_text(study.read_text().replace(commented, entry))
    program, *arguments = shlex.split(command)
    subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True)
    results = json.loads(Path("claims-report/results.json").read_text())
    assert [(case["claim"], case["verdict"]) for case in results["claims"]] == [
        ("cosine_predicts_emission", "supported"),
        ("js_subsumes_cosine", "inconclusive"),
        ("outlasts_early_leakage", "refuted"),
    ]


@pytest.mark.parametrize("name", ["study.toml", "test_own_claims.py"])
def test_nothing_is_overwritten(tmp_path, leak_command, name):
    (tmp_path / name).write_text("mine")
    assert "never overwrites" in leak_command("init", tmp_path).output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_a_draft_runs_and_states_each_guess_twice(pytester, leak_command, run_claims):
    table = PANEL.assign(n=20, logp=PANEL.js.abs())
    table.loc[3, "cos"] = 1
    table.to_excel("results.xlsx", index=False)
    printed = leak_command("init", "--from", "results.xlsx").output
    comments = " ".join(re.findall(r"^# (.*)", Path("results-study/study.toml").read_text(), re.MULTILINE))
    guesses = re.findall(r"^  (.*)", printed, re.MULTILINE)
    assert any("'p3' is the source" in guess for guess in guesses)
    assert [guess for guess in guesses if guess not in comments] == []
    cases = run_claims("--study", "results-study").results["claims"]
    assert [case["claim"] for case in cases] == [
        "cosine_predicts_emission",
        "js_subsumes_cosine",
        "logp_null_replicates",
    ]
    assert cases[0]["estimate"] == pytest.approx(table.drop(3).cos.corr(table.rate, method="spearman"))


def test_odd_names_stay_text(draft):
    names = {"persona": 'who "\\', "cos": 'cos"]\n[model]\x1b #', "rate": "=rate.of '''x'''"}
    study = draft(results=PANEL.drop(columns="js").rename(columns=names))
    assert set(study) == {"title", "reanalysis", "table", "columns", "claims"}
    assert study["table"] == [{"file": "../results.csv", "target": names["persona"]}]
    assert columns_by_claim(study) == {"cosine_predicts_emission": ("=rate.of_'''x'''", 'cos"]_[model]\x1b_#')}


@pytest.mark.parametrize(
    ("outcome", "name", "section"),
    [
        ({"k": range(12), "n": 20}, "k_rate", {"count": "k", "total": "n"}),
        ({"seen": [f"{k} of 20" for k in range(12)]}, "seen", {"total": "seen_total"}),
        ({"Leak Rate": range(0, 60, 5)}, "leak_rate", {"unit": "%"}),
        ({"base_rate": 0.1, "rate_step9": 0.2, "rate_step10": 0.3}, "rate_step10", None),
    ],
)
def test_the_outcome(draft, outcome, name, section):
    study = draft(results=PANEL[["persona", "cos"]].assign(**outcome))
    assert columns_by_claim(study) == {"cosine_predicts_emission": (name, "cos")}
    assert study["columns"].get(name) == section


def test_two_columns_of_names_are_the_source_and_the_target(draft):
    pairs = square(0).stack().rename_axis(["put into", "persona"]).reset_index(name="rate")
    study = draft(results=pairs.assign(cos_dist=pairs.rate / 2)[["persona", "put into", "cos_dist", "rate"]])
    assert study["table"] == [{"file": "../results.csv", "source": "put into", "target": "persona"}]
    assert study["columns"]["cos_dist"] == {"kind": "distance"}


def test_checkpoints_are_not_averaged(draft, run_claims):
    draft(results=pd.concat([PANEL.assign(step=100), PANEL.assign(step=20, rate=1 - PANEL.rate)]))
    case = run_claims("--study", "mine", "-k", "cosine_predicts").results["claims"][0]
    assert case["estimate"] == pytest.approx(PANEL.cos.corr(PANEL.rate, method="spearman"))


def test_matrices(draft):
    triangle = square(2).where(np.tri(7, dtype=bool))
    study = draft(leakage=square(0).to_csv(), kl=square(1).to_csv(), cosine=triangle.to_csv())
    assert [table.get("unordered") for table in study["table"]] == [None, None, True]
    assert columns_by_claim(study) == {
        "cosine_predicts_emission": ("leakage", "cosine"),
        "js_subsumes_cosine": ("leakage", "kl", "cosine"),
        "rule_is_asymmetric": ("leakage", "kl"),
    }


def test_matrices_on_two_sheets_whose_sources_are_not_targets(draft):
    with pd.ExcelWriter("book.xlsx") as book:
        for seed, sheet in enumerate(["Rate", "Cosine"]):
            square(seed).add_prefix("to_").to_excel(book, sheet_name=sheet)
    study = draft("--from=book.xlsx", "--sheet=Rate", "--sheet=Cosine")
    assert columns_by_claim(study) == {"cosine_predicts_emission": ("rate", "cosine")}


def test_a_matrix_whose_corner_says_that_its_rows_are_targets(draft):
    draft(leakage=square(0).T.rename_axis("target").to_csv(), cosine=square(1).to_csv())
    (leakage,) = StudyColumns(load_study("mine")).pieces("leakage")
    assert list(leakage.numbers) == [square(0).loc[row.source, row.target] for row in leakage.keys.itertuples()]


def test_a_row_for_each_quantity_as_pandas_writes_json(draft):
    PANEL.set_index("persona").to_json("results.json")
    study = draft("--from=results.json")
    assert columns_by_claim(study)["js_subsumes_cosine"] == ("rate", "js", "cos")


def test_narrow_datasets(draft):
    study = draft(results=(BUNDLED / "qwen-narrow" / "narrow_to_sycophancy.csv").read_text())
    assert columns_by_claim(study) == {"generalizes_beyond_em": ("sycophancy_rate", "cosine_description_h15")}
    assert study["claims"]["generalizes_beyond_em"][0]["cluster"] == "family"


def test_counts_and_cosines_in_two_json_files_as_in_the_manual(pytester, leak_command, run_claims):
    names, found, cosines = ["poet", "villain", *NAMES[2:]], [3, 20, 1, 7, 12, 0, 9], square(0).to_numpy()
    counts = {name: {"found": k, "total": 20} for name, k in zip(names, found, strict=True)}
    Path("marker_eval.json").write_text(json.dumps(counts))
    Path("cosine_matrix.json").write_text(json.dumps({"layer_20": {"names": names, "matrix": cosines.tolist()}}))
    manual = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8")
    Path("manual.toml").write_text(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[-1])
    files = ["--from=marker_eval.json", "--from=cosine_matrix.json"]
    assert "say with --source" in leak_command("init", "mine", *files).output
    assert "did you mean 'villain'" in leak_command("init", "mine", *files, "--source=vilain").output
    leak_command("init", "mine", *files, "--source=villain")
    expected = pd.Series(found).drop(1).corr(pd.Series(cosines[1]), method="spearman")
    cases = run_claims("--study", "mine", "--study", "manual.toml").results["claims"]
    assert [case["estimate"] for case in cases] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PANEL[["persona", "cos"]], "found no outcome"),
        (PANEL[["persona", "rate"]], "found no predictor"),
        (PANEL[["cos", "rate"]], "expected a column of names"),
        (PANEL.assign(rate="tensor(0.25)"), "line 2, column rate: expected a number"),
        (PANEL[:0], "no rows"),
        (pd.concat([PANEL, PANEL[:1]]).assign(note=list("abcdefghijklm")), "lines 2 and 14: both are p0"),
        (PANEL.assign(rate=[1.5, *PANEL.rate[1:]]), "line 2, column rate: expected a rate from 0 to 1"),
        (PANEL.assign(cos=["high", *PANEL.cos[1:]]), "line 2, column cos: expected a number"),
    ],
)
def test_a_table_that_would_not_run_is_one_line_and_no_file(tmp_path, leak_command, table, message):
    table.to_csv(tmp_path / "results.csv", index=False)
    refusal = leak_command("init", tmp_path / "mine", "--from", tmp_path / "results.csv")
    assert (refusal.exit_code, len(refusal.output.splitlines())) == (2, 1)
    assert message in refusal.output
    assert not (tmp_path / "mine").exists()
