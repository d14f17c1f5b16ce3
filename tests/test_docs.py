"""The manual's examples run as they are printed."""

import re

from tests.support.studies import ROOT, entry, panel_table, write_study


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1]


def test_the_study_in_the_readme(run_claims, tmp_path):
    run = run_claims("--study", write_study(tmp_path / "mine", example("README.md", "toml"), results=panel_table()))
    assert [case["n"] for case in run.results["claims"]] == [40, 40]


def test_a_claim_of_ones_own(pytester):
    text = 'own_claims = ["beats_word_overlap"]\n' + example("README.md", "toml")
    study = write_study(
        pytester.path / "mine", text + entry("beats_word_overlap", rival="noise"), results=panel_table()
    )
    pytester.makepyfile(test_mine=example("docs/running.md", "python"))
    pytester.runpytest_inprocess("test_mine.py", "--study", study).assert_outcomes(passed=1)


def test_the_notebook_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(example("docs/verdicts.md", "python"), {})
    assert "4 sources" in capsys.readouterr().out


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)", page.read_text("utf-8"))]
    assert links
    assert [link for link in links if not link.exists()] == []
