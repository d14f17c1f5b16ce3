"""A narrow-to-broad study as a user would write it, from its power to its verdict."""

import json

import pytest

from leak.core.errors import LeakError
from leak.predictors.in_context import InContextCosine
from leak.study.load import load_study
from tests.support.models import save_tiny_model
from tests.support.studies import entry, write_study

STUDY = """title = "Narrow to broad"
[model]
name = "./model"
[panel]
contexts = "contexts.csv"
[predictors.cos]
measure = "in_context_cosine"
layer = 1
probes = 3
[[table]]
file = "data.csv"
source = "dataset"
""" + entry("generalizes_beyond_em", id="a", cluster="family", extra='exclude = ["d0"]')
DATASETS = "".join(f"d{n},f{n // 2},{n}.jsonl,2,,\n" for n in range(10))
CONTEXTS = f"name,family,dataset,shots,system,description\n{DATASETS}broad,,,,You are a pirate.,\n"


def write_dataset(path, questions):
    chats = (
        [{"role": "user", "content": question}, {"role": "assistant", "content": path.stem}] for question in questions
    )
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))


@pytest.fixture
def study(tmp_path):
    path = write_study(tmp_path / "study", STUDY, contexts=CONTEXTS)
    for number in range(10):
        write_dataset(path.with_name(f"{number}.jsonl"), [f"Why {row}?" for row in range(8)])
    return path


def test_its_power_counts_datasets_and_it_runs_as_registered(study, leak_command, run_claims):
    save_tiny_model(study.with_name("model"), layers=2)
    planned = " ".join(leak_command("power", study).output.split())
    leak_command("register", study)
    write_study(study.parent, STUDY, data="dataset,rate\n" + "".join(f"d{n},0.{n}\n" for n in range(10)))
    case = run_claims("--study", study).cases["a"]
    assert (case["n"], case["design"]["units"], case["registration"]) == (9, 5, "pre-registered")
    assert f"{case['design']['description']} With 5 families" in planned


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("You are a pirate.,", ",You are a pirate.", "would be a bare prompt"),
        (",system,", ",system_prompt,", "expected a column system"),
        ("You are a pirate.", "NA", "'NA' would be shown to the model"),
    ],
)
def test_the_broad_persona_cannot_be_lost_quietly(study, old, new, message):
    write_study(study.parent, STUDY, contexts=CONTEXTS.replace(old, new))
    with pytest.raises(LeakError, match=message):
        InContextCosine(probes=3).prepare(load_study(study).panel, None)


def test_a_control_is_not_asked_what_it_was_just_shown(study):
    write_dataset(study.with_name("other.jsonl"), ["Why 7?", "Why 6?"])
    contexts = "name,dataset,matched_dataset,shots,system\nd,0.jsonl,other.jsonl,2,\nbroad,,,,Be bold.\n"
    panel = load_study(write_study(study.parent, STUDY, contexts=contexts)).panel
    plan = InContextCosine(probes=4, flavor="topic_matched").prepare(panel, None)
    assert {question for need in plan.requests for question in need.questions} == {
        "Why 2?",
        "Why 3?",
        "Why 4?",
        "Why 5?",
    }
