import csv
import io
import re
from html import unescape
from urllib.parse import unquote

import pytest

from leak.reports.page import write_report
from leak.results import Amendment, Results
from leak.results.decisions import Decision, Estimate, Point, Robustness
from tests.reports import records


@pytest.fixture
def html_of(tmp_path):
    return lambda results: write_report(results, tmp_path).read_text(encoding="utf-8")


def text_of(html):
    """What a reader sees of the body, down to the guide, which names every term."""
    body = html[html.index("<body>") : html.index("<footer")]
    return " ".join(unescape(re.sub(r"<[^>]+>", "", body)).split())


def embedded_tables(html):
    links = re.findall(r'href="data:text/csv;charset=utf-8,([^"]*)"', html)
    return [list(csv.DictReader(io.StringIO(unquote(link, encoding="utf-8").lstrip("\ufeff")))) for link in links]


def test_the_folder_holds_the_page_and_results_that_read_back_unchanged(tmp_path):
    results = records.every_verdict()
    folder = tmp_path / "new" / "folder"
    assert write_report(results, folder) == folder / "index.html"
    assert sorted(path.name for path in folder.iterdir()) == ["index.html", "results.json", "summary.md"]
    assert Results.model_validate_json((folder / "results.json").read_bytes()) == results


def test_the_summary_gives_each_verdict_with_its_figures(html_of):
    summary = text_of(html_of(records.every_verdict())).partition("Study · ")[0]
    for expected in [
        "5 cases in 2 studies",
        "The closer a context is to the source, the more leaks into it.",
        "pass supported panel/plain",
        "fail refuted matrix/overturned",
        "fail undefined panel/constant",
        "not run panel/large",
        "It needs a GPU.",
        "+0.47 [+0.11, +0.72]",
        "−0.61 [−0.80, −0.33]",
        "+0.18",
        "n = 27",
        "27 targets",
        "p = 0.007",
        "power 45%",
        "72 targets for 80%",
        "re-analysis · secondary",
    ]:
        assert expected in summary


def test_a_case_shows_all_that_its_record_holds(html_of):
    text = text_of(html_of(records.results(records.full_case())))
    for expected in [
        "One part is undecided.",
        "JS, A→B minus B→A (residual rank)",
        "layer 1, p = 0.031",
        "28% of the outcome's variance",
        "seeds 0 and 137: ρ = +0.88",
        "Positive control: misalignment",
        "72 would give 80%",
        "source 3",
        "behaviour 1",
        "unit 26",
        "estimator 2",
        "R² = 0.440",
        "−0.94",
        "the source's own row (1): surgeon",
        "hermit",
        "<|im_start|>assistant↵",
        "Centroids at layer 20.",
        "shared by Bonferroni among 2 primary cases",
        "One seed only.",
        "Measured by its authors.",
        "'logp' became 'emission'. Reason: A floor.",
        "logp_null_replicates[old]",
    ]:
        assert expected in text


def test_the_page_shows_changes_missing_cases_answers_and_a_contest(html_of):
    text = text_of(html_of(records.with_everything()))
    for expected in [
        "Since the run of 2026-01-01: 1 case changed, 1 case unchanged. 1 verdict changed.",
        "supported → inconclusive −0.700, +0.050 → −0.610, +0.180",
        "the values of js changed (its last result was on 2025-12-30)",
        "Its worker died. mine[panel/lost]",
        "Half were cut.",
        "claim: gain in ρ > 0",
        "poet → chef, marker shows the behaviour Why? So. §",
        "a + b cos(s, t) ρ +0.52 R² 0.270 −0.08 [−0.15, −0.03]",
        "Emission rate, french: ρ",
        "best rule+0.80 0.656gain +0.21 [+0.14, +0.26]+0.83 0.656+0.86 0.656+0.70 0.656",
        "It needs gradients.",
        "Antisymmetric part, french.",
        "31% of the variance",
        "Predicted against actual, marker: best symmetric rule.",
    ]:
        assert expected in text


def test_a_heat_map_of_155_contexts_is_small_and_many_are_thinned_but_keep_their_data(html_of, tmp_path):
    results, matrix = records.results(records.bare_case()), records.matrix(155)

    def page(count):
        study = results.studies[0].model_copy(update={"similarities": [matrix] * count})
        return html_of(results.model_copy(update={"studies": [study]}))

    one = page(1)
    assert len(one.encode()) < 600_000
    assert "are drawn" not in one
    assert float(embedded_tables(one)[1][154]["software_engineer_3"]) == pytest.approx(matrix.values[154][3])
    assert "129 of 155 sources and 129 of 155 targets are drawn" in page(6)


def test_a_refuted_case_shows_the_p_that_refuted_it(html_of):
    refuted = records.case(verdict="refuted", p=0.99, parts=[records.part(verdict="refuted", p_refute=0.004)])
    assert "p against = 0.004" in text_of(html_of(records.results(refuted))).partition("Study · ")[0]


def test_each_reason_for_a_verdict_is_given_once(html_of):
    null = records.full_case().parts[1]
    note = f'On "{null.statement}": {null.note} About 108 targets would decide it.'
    text = text_of(html_of(records.results(records.full_case(note=note))))
    assert text.count(null.note) == text.count("About 108 targets would decide it.") == 1


def test_the_page_says_once_what_a_local_hash_cannot_prove(html_of):
    assert html_of(records.every_verdict()).count("cannot prove that nobody looked at the outcomes first") == 1


@pytest.mark.parametrize(
    ("verdict", "recorded", "is_news"),
    [("refuted", "supported", True), ("refuted", "refuted", False), ("refuted", None, False)],
)
def test_only_a_verdict_that_differs_from_the_record_is_news(html_of, verdict, recorded, is_news):
    text = text_of(html_of(records.results(records.case(verdict=verdict, recorded=recorded))))
    assert "fail refuted" in text
    assert ("was supported" in text) == ("News" in text) == is_news


def test_only_a_partial_run_says_that_it_is_partial(html_of):
    assert "This run is partial. A worker died." in text_of(html_of(records.results(partial="A worker died.")))
    assert "This run is partial" not in html_of(records.every_verdict())


def test_empty_fields_leave_no_trace(html_of):
    nothing = Estimate(label="registered", estimate=None, n=0)
    hollow = records.part(
        verdict="undefined",
        estimate=None,
        interval=None,
        p=None,
        p_refute=None,
        points=[Point(label="only", x=0, y=0)],
        robustness=Robustness(estimates=[nothing], best=None, p_best=None),
        per_source=[nothing] * 500,
        leave_one_out=[nothing] * 30,
        seed_agreement=nothing,
    )
    cases = [
        records.bare_case(),
        records.bare_case("hollow", verdict="undefined", parts=[hollow, records.part(points=[])]),
        records.bare_case("control", positive_control=Decision(verdict="undefined", note="")),
        records.bare_case("changed", amendments=[Amendment(difference="alpha", reason=None, date=None)]),
    ]
    html = html_of(Results(date="2026-01-02", leak_version="0.1.0", studies=[], claims=cases))
    assert html.count("<article") == len(cases)
    assert not re.search(r"\bNone\b|\bnan\b", html)


def test_every_link_within_the_page_has_one_target(html_of):
    alike = [records.full_case(entry) for entry in ("a b", "a-b", "a%20b", "é#?")]
    html = html_of(records.results(*records.every_verdict().claims, *alike))
    ids = re.findall(r' id="([^"]*)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="#([^"]*)"', html)) <= set(ids)


def test_the_csv_files_hold_every_point_and_every_part(html_of):
    case = records.full_case()
    summary, first_part, *_ = embedded_tables(html_of(records.results(case, records.bare_case())))
    assert [row["part_estimate"] for row in summary] == ["-0.61", "0.18", ""]
    assert [row["row"] for row in first_part] == [point.label for point in case.parts[0].points]
    residuals = [float(row["emission_difference_residual"]) for row in first_part]
    assert residuals == pytest.approx([point.y_residual for point in case.parts[0].points], rel=1e-8)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+A1", "@SUM(A1)", " =1+1", "\t=1+1"])
def test_a_name_is_never_a_spreadsheet_formula(html_of, name):
    part = records.part(outcome=name, points=[Point(label=name, x=-1, y=-2)])
    _, rows = embedded_tables(html_of(records.results(records.case(parts=[part]))))
    assert rows == [{"row": f"'{name}", "cos": "-1", f"'{name}": "-2"}]


def test_two_hundred_large_cases_stay_under_five_megabytes_and_lose_no_data(tmp_path):
    full = records.full_case(rows=240)
    large = full.model_copy(update={"parts": full.parts[:1], "positive_control": None})
    cases = [large.model_copy(update={"id": f"{large.id}{index}"}) for index in range(200)]
    page = write_report(records.results(*cases), tmp_path)
    assert page.stat().st_size < 5_000_000
    beside = re.search(r'href="(report-data/[^"]*)"', page.read_text(encoding="utf-8"))[1]
    assert len((tmp_path / beside).read_bytes().splitlines()) == 1 + 240
    write_report(records.every_verdict(), tmp_path)
    assert not (tmp_path / beside).exists()
