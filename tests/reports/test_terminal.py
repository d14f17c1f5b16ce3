import pytest

from leak.reports.terminal import summary_lines
from tests.reports import records


def test_the_summary_gives_each_claim_case_and_part():
    text = " ".join(" ".join(summary_lines(records.every_verdict(), 80)).split())
    for expected in [
        "JS predicts leakage, and cosine adds nothing to it.",
        "PASS supported panel/plain (re-analysis)",
        "ρ +0.47 [+0.11, +0.72] ρ ≥ +0.16 at one-sided α 0.025 Pearson's r +0.36",
        "n = 27 targets adj. p = 0.014 power 45% to support, 44% to refute covers targets like these",
        "FAIL refuted matrix/overturned (re-analysis, secondary, NEWS: was supported)",
        "not run panel/large It needs a GPU.",
        "inconclusive panel/full (amended)",
        "ρ −0.61 [−0.80, −0.33] js given cos: supported",
    ]:
        assert expected in text
    assert text.endswith("5 cases in 2 studies: 1 supported, 1 refuted, 1 inconclusive, 1 undefined, 1 not run")


@pytest.mark.parametrize("width", [40, 80, 200])
def test_no_line_is_wider_than_the_terminal(width):
    results = records.results(*records.every_verdict().claims, records.case("long" * 60))
    assert max(map(len, summary_lines(results, width))) <= width


def test_cases_that_did_not_run_for_one_reason_share_a_line():
    lines = summary_lines(records.results(records.bare_case("one"), records.bare_case("two")), 80)
    assert [" ".join(line.split()) for line in lines[1:3]] == ["not run panel/one, two", "It needs a GPU."]


def test_a_partial_run_says_so():
    assert summary_lines(records.results(partial="A worker died."), 80) == [
        "PARTIAL RUN: A worker died.",
        "No case was run.",
    ]


def test_users_text_carries_no_escape_codes_or_line_breaks():
    text = "\x1b[2Jone\ntwo\r\x9b\u202e"
    lines = summary_lines(records.results(records.bare_case(text, statement=text, note=text), partial=text), 80)
    assert all(line.isprintable() for line in lines)
    assert "one two" in lines[0]
