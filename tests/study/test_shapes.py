"""A claim's shape: the keys that its entries take, and the power that is planned for it."""

import re
from pathlib import Path

import pytest

from leak.columns.data import StudyData
from leak.registration.registry import Registry
from leak.run.power import size_case
from leak.study.load import load_study
from leak.study.shapes import CLAIMS, SHAPES
from tests.rules.planted import world
from tests.support.studies import HEAD, ROOT, entry, panel_table, write_study

MATRIX = 'title = "Test"\n[[table]]\nfile = "data.csv"\n[contests.main.features]\n'
MATRIX += 'cosine = ["cos"]\nrank_one = ["gain"]\nprior = ["prior"]\n'


def keys_for(claim):
    shape = SHAPES[CLAIMS[claim]]
    if shape.arms == "required":
        return '[[claims.mine]]\noutcome = "y"\narms = [0, 1]\n'
    if shape.contest == "required":
        return '[[claims.mine]]\noutcome = "y"\ncontest = "main"\n'
    return entry("mine", outcome="y", predictor="gain", **({} if shape.rival == "never" else {"rival": "cos"}))


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_claim_of_ones_own_with_any_of_our_shapes_is_decided_as_it_was_planned(run_claims, claim):
    text = f'own_claims = {{ mine = "{CLAIMS[claim]}" }}\n' + MATRIX + keys_for(claim)
    table = world("behavior", 7).rename(columns={"behavior": "arm"} if "arms = " in text else {})
    registry = Registry(StudyData(load_study(write_study(Path("s"), text, data=table))))
    source = (ROOT / "claims" / f"test_{claim}.py").read_text()
    Path("test_mine.py").write_text(source.replace(f"test_{claim}", "test_mine"))
    (case,) = run_claims("--study=s", "test_mine.py").results["claims"]
    design, planned = size_case(registry, registry.data.cases[0])
    assert case["design"] == design.model_dump()
    assert re.search(" if (.*?), and the chance", planned.note)[0] in case["power_analysis"]["note"]


@pytest.mark.parametrize(
    ("shape", "message"), [("subsumes", "claims.mine[1].rival: missing"), ("subsume", "own_claims.mine: expected")]
)
def test_its_entries_are_held_to_its_shape(tmp_path, leak_command, shape, message):
    study = write_study(tmp_path, f'own_claims = {{ mine = "{shape}" }}\n' + HEAD + entry("mine"))
    assert message in leak_command("power", study).output


@pytest.mark.parametrize("command", ["power", "register"])
def test_planning_refuses_a_contest_that_is_too_large_to_run(tmp_path, leak_command, command):
    text = MATRIX + '[[claims.rule_is_asymmetric]]\noutcome = "y"\ncontest = "main"\n'
    result = leak_command(command, write_study(tmp_path, text, data=world("noise", 170, behaviors=1)))
    assert (result.exit_code, "170 contexts" in result.output) == (2, True)


def test_planning_refuses_a_fault_in_an_alternative(tmp_path, leak_command):
    text = HEAD + '[columns]\nother = { total = "n" }\n' + entry(extra='alternatives = [{ outcome = "other" }]')
    study = write_study(tmp_path, text, data=panel_table().assign(other=0.5, n=-1))
    assert "alternatives[1]: " in leak_command("power", study).output
