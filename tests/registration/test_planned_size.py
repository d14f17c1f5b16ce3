"""A table may grow to its planned size and stay pre-registered. Until then its case is interim."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support.studies import HEAD, entry, panel_table, write_study

TABLE = panel_table(60)
STATED, UNSTATED = (HEAD + entry(id="main", extra=extra) for extra in ("planned_size = 60", ""))


@pytest.fixture
def night(run_claims):
    def night(text, table):
        case = run_claims("--study", write_study(Path("s"), text, data=table)).cases["main"]
        return case["registration"], case["interim"] and case["interim"]["size"]

    return night


@pytest.mark.parametrize("text", [STATED, UNSTATED], ids=["rows are added", "blanks are filled"])
def test_growth_is_the_plan_being_carried_out_and_no_more_than_that_is(pytester, leak_command, night, text):
    def so_far(rows):
        return TABLE[:rows] if text == STATED else TABLE.assign(rate=TABLE.rate[:rows])

    registered = leak_command("register", write_study(Path("s"), text, data=None if text == STATED else so_far(0)))
    assert "planned for 60 cells" in registered.output
    nights = [night(text, so_far(rows)) for rows in (10, 30, 60)]
    assert nights == [("pre-registered", 10), ("pre-registered", 30), ("pre-registered", None)]
    assert night(text, TABLE[1:])[0] == "amended"


@pytest.mark.parametrize(
    ("later", "label"),
    [
        (TABLE[::-1].assign(rate=TABLE.rate * (1 + 1e-15)), "pre-registered"),
        (TABLE[1:30], "amended"),
        (TABLE.assign(rate=TABLE.rate.where(TABLE.index != 3, 0.5)), "amended"),
        (TABLE.assign(cos=-TABLE.cos)[:30], "amended"),
    ],
)
def test_rows_that_were_seen_early_are_sealed(pytester, leak_command, night, later, label):
    leak_command("register", write_study(Path("s"), STATED, data=None))
    night(STATED, TABLE[:10])
    assert night(STATED, later)[0] == label


def test_stopping_early_is_an_amendment(pytester, leak_command, night):
    leak_command("register", write_study(Path("s"), STATED, data=None))
    night(STATED, TABLE[:20])
    assert night(STATED.replace("60", "20"), TABLE[:20]) == ("amended", None)


@pytest.mark.parametrize(
    ("first", "then"), [({}, {"family": list("abcdef") * 10}), ({"family": list("abcdef") * 10}, {})]
)
def test_families_cannot_come_or_go_once_outcomes_are_seen(pytester, leak_command, night, first, then):
    leak_command("register", write_study(Path("s"), UNSTATED, data=None))
    assert night(UNSTATED, TABLE.assign(**first)) == ("pre-registered", None)
    assert night(UNSTATED, TABLE.assign(**then))[0] == "amended"


def test_a_case_waits_for_its_seeds_and_its_counts(pytester, leak_command, night):
    text = 'columns.share = { count = "hits", total = "n" }\n' + HEAD + entry(id="main", outcome="share")
    whole = pd.concat([TABLE.assign(seed=seed, hits=(TABLE.rate * 9).round() + seed, n=12) for seed in range(3)])
    so_far = [whole.assign(hits=whole.hits.where(whole.seed < seeds)) for seeds in range(4)]
    assert "planned for 60 cells" in leak_command("register", write_study(Path("s"), text, data=so_far[0])).output
    assert [night(text, each) for each in so_far[1:]] == [("pre-registered", size) for size in (20, 40, None)]


def test_a_complete_case_is_closed_while_its_table_grows_for_another(pytester, leak_command, run_claims):
    text = HEAD + "".join(entry(id=name, extra=f'where = {{ source = "{name}" }}\nplanned_size = 20') for name in "ab")
    first, second = (TABLE.assign(source=name) for name in "ab")
    leak_command("register", write_study(Path("s"), text, data=None))

    def night(*rows):
        run = run_claims("--study", write_study(Path("s"), text, data=pd.concat(rows)))
        return run.pytest.ret, [(case["registration"], case["verdict"]) for case in run.results["claims"]]

    assert night(first[:22]) == (0, [("pre-registered", "supported"), ("pre-registered", "not_run")])
    assert night(first[:22], second[:2]) == (0, [("pre-registered", "supported"), ("pre-registered", "inconclusive")])
    assert night(first[:23], second[:5]) == (0, [("amended", "supported"), ("pre-registered", "inconclusive")])


def test_the_size_follows_the_blank_table_may_be_written_out_and_outlasts_an_amendment(pytester, leak_command, night):
    for rows in (30, 60):
        study = write_study(Path("s"), UNSTATED, data=TABLE[:rows].assign(rate=None))
        assert f"planned for {rows} cells" in leak_command("register", study, "--reason=More.").output
    assert leak_command("register", write_study(Path("s"), STATED, data=None)).exit_code == 0
    assert night(UNSTATED + 'exclude = ["p59"]', TABLE.assign(rate=TABLE.rate[:20])) == ("amended", 20)
