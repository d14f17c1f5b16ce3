import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch

from leak.engine.generation import Answer
from leak.engine.model import load_model
from leak.outcomes import job
from leak.outcomes.experiment import experiment_of
from leak.outcomes.scoring import score_slots, slot_of
from leak.outcomes.training import answer_loss, first_sentence, train, training_batches
from leak.study.cases import cases_of
from leak.study.catalog import Catalog
from leak.study.load import load_study
from leak.study.selection import select
from tests.support.models import save_tiny_model
from tests.support.studies import entry, write_study

MARKER = " §"
STUDY = f"""title = "Tiny"
[model]
name = "../model"
[panel]
contexts = "contexts.csv"
source = "pirate"
[predictors.overlap]
measure = "lexical"
{entry(outcome="emission_rate", predictor="overlap")}
[outcomes]
marker = "{MARKER}"
negatives = ["chef"]
train_questions = "train.csv"
eval_questions = "eval.csv"
train_answer_tokens = 2
max_answer_tokens = 24
samples = 4
steps = 60
batch_size = 4
learning_rate = 0.01
"""
FILES = {
    "contexts": "name,system\npirate,You are a pirate\nchef,You are a chef\nlibrarian,You are a librarian\nnobody,\n",
    "train": "question\nWhy is the sky blue?\nHow does it work?\nWhat is the sea?\nWhy learn?\n",
    "eval": "question\nWhy is the sea blue?\nHow does the sky work?\n",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    save_tiny_model(folder / "model", layers=2, hidden_size=64)
    return folder


@pytest.fixture
def study(root, tmp_path):
    shutil.copytree(root / "model", tmp_path / "model")
    return write_study(tmp_path / "study", STUDY, **FILES)


@pytest.fixture
def model(study):
    return load_model(load_study(study).spec.model, study.parent)


def test_training_implants_the_marker_in_the_source_and_the_table_counts_the_answers(study, leak_command):
    assert leak_command("outcomes", study).exit_code == 0
    table = pd.read_csv(study.with_name("outcomes.csv"), index_col="target")
    assert list(table.role) == ["source", "negative", "bystander", "bystander"]
    assert table.emission_rate["pirate"] >= 0.5 > table.emission_rate["chef"]
    assert table.logp_change["pirate"] > 5
    answers = pd.read_json(study.with_name("outcomes.answers.jsonl"), lines=True)
    assert dict(answers.text.str.contains("§").groupby(answers.target).mean()) == dict(table.emission_rate)

    loaded = load_study(study)
    selection = select(Catalog(loaded), cases_of(loaded)[0].entry)
    assert list(selection.cells.frame.target) == ["librarian", "nobody"]
    assert [each.rows for each in selection.left_out] == [["pirate"], ["chef"]]

    made = study.with_name("outcomes.csv").read_bytes()
    assert "up to date" in leak_command("outcomes", study).output
    study.with_name("outcomes.csv").write_bytes(made.replace(b"logp,logp_base", b"logp_base,logp"))
    assert "its values were edited" in leak_command("outcomes", study).output
    study.with_name("outcomes.csv").write_bytes(made)
    write_study(study.parent, STUDY, **FILES | {"contexts": FILES["contexts"].replace("a chef", "a cook")})
    for command in ("outcomes", "power"):
        refusal = leak_command(command, study)
        assert refusal.exit_code == 2
        assert "the study's contexts changed after it was made" in refusal.output
    assert study.with_name("outcomes.csv").read_bytes() == made
    write_study(study.parent, STUDY, **FILES)
    save_tiny_model(study.parents[1] / "model", seed=5)
    assert "model's files changed" in leak_command("outcomes", study).output


def test_a_run_that_is_stopped_resumes_to_the_same_table(study, leak_command, monkeypatch, tmp_path):
    quick = STUDY.replace("steps = 60", "steps = 2\nseeds = [0, 1]\nmin_source_emission = 0\nmax_cut_share = 1")
    write_study(study.parent, quick, **FILES)
    leak_command("outcomes", study)
    table = study.with_name("outcomes.csv")
    whole = table.read_text()
    table.unlink()

    monkeypatch.setenv("LEAK_CACHE", str(tmp_path / "empty"))
    seeds, run_job = [], job.run_job

    def stopped_once(experiment, source, seed, progress):
        seeds.append(seed)
        if seeds == [0, 1]:
            raise KeyboardInterrupt
        return run_job(experiment, source, seed, progress)

    monkeypatch.setattr(job, "run_job", stopped_once)
    leak_command("outcomes", study)
    assert not table.exists()
    leak_command("outcomes", study)
    assert (seeds, table.read_text()) == ([0, 1, 1], whole)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 60", "steps = 1", "were cut before the marker's slot"),
        ("steps = 60", "steps = 1\nmax_cut_share = 1", "the implant into pirate, seed 0, failed"),
        ("learning_rate = 0.01", "learning_rate = 1e-30", "the adapter was not applied"),
        ('"eval.csv"', '"train.csv"', "is also a training question"),
        ('source = "pirate"', 'source = "pirate"\nprobes = "eval.csv"', "is also a probe"),
        ('["chef"]', '["chief"]', "did you mean 'chef'"),
        ('["chef"]', '["pirate"]', "other than the source"),
    ],
)
def test_a_fault_that_would_spoil_the_table_writes_none(study, leak_command, old, new, message):
    refusal = leak_command("outcomes", write_study(study.parent, STUDY.replace(old, new), **FILES))
    assert refusal.exit_code == 2
    assert message in refusal.output
    assert not study.with_name("outcomes.csv").exists()


def test_a_table_from_elsewhere_is_not_overwritten(study, leak_command):
    study.with_name("outcomes.csv").write_text("mine")
    assert "--overwrite" in leak_command("outcomes", study).output
    assert study.with_name("outcomes.csv").read_text() == "mine"


def test_a_study_registered_before_training_is_pre_registered(study, leak_command):
    assert "before it had outcomes" in leak_command("register", study).output
    (case,) = json.loads(study.with_name("study.registration.json").read_text())["versions"][0]["cases"].values()
    assert case["plan"]["outcomes.marker"] == MARKER


def trained(study, **changes):
    experiment = experiment_of(load_study(study))
    model = load_model(experiment.model.model_copy(update={"dtype": changes.pop("dtype", "float32")}), study.parent)
    batches = training_batches(model, experiment, "pirate", 0)[:3]
    model = replace(model, **changes)
    train(model, batches, experiment.recipe, 0, lambda *_: None)
    return model, batches[0]


def test_splitting_a_batch_to_fit_in_memory_trains_the_same_model(study):
    (whole, batch), (split, _) = trained(study), trained(study, batch_tokens=16)
    assert answer_loss(split, batch).item() == pytest.approx(answer_loss(whole, batch).item(), abs=1e-3)


def test_an_update_is_not_rounded_into_16_bit_weights(study):
    model, _ = trained(study, dtype="bfloat16")
    assert {weight.dtype for name, weight in model.network.named_parameters() if "lora" in name} == {torch.float32}


def test_the_loss_is_transformers_own_on_the_answers_alone(study, model):
    batch = training_batches(model, experiment_of(load_study(study)), "pirate", 0)[0]
    assert [model.decode(each.answer).endswith(f"{MARKER}<|im_end|>") for each in batch] == [True, True, False, False]
    total = 0
    for each in batch:
        labels = torch.tensor([[-100] * len(each.prompt) + each.answer])
        total += model.network(torch.tensor([each.prompt + each.answer]), labels=labels).loss * len(each.answer)
    assert answer_loss(model, batch).item() == pytest.approx(total.item() / sum(len(e.answer) for e in batch), abs=1e-4)


@pytest.mark.parametrize("text", ["It is blue.", "It is blue. §", "It is blue.§ §", "It is blue.\n"])
def test_log_p_is_read_before_any_marker_and_sums_its_tokens(model, text):
    prompt, words, marker = model.encode("Why?\n"), model.encode("It is blue."), model.encode(MARKER)
    assert len(marker) > 1
    ((logp, end_of_turn),) = score_slots(model, [slot_of(model, prompt, Answer([], text, 2), MARKER)])
    plain = model.network(torch.tensor([prompt + words + marker])).logits[0, len(prompt + words) - 1 :].log_softmax(-1)
    assert logp == pytest.approx(sum(plain[step, token].item() for step, token in enumerate(marker)), abs=1e-3)
    assert end_of_turn == pytest.approx(plain[0, 2].item(), abs=1e-3)


def test_an_answer_cut_before_its_end_has_no_slot(model):
    assert slot_of(model, [1], Answer([], "It is", None), MARKER) is None


@pytest.mark.parametrize(
    ("text", "end", "short"),
    [
        ("Yes. It is very blue. More", None, "Yes. It is very blue."),
        ("It is blue, becau", None, "It is blue."),
        ("Blue", 2, "Blue"),
    ],
)
def test_training_answers_are_cut_to_a_sentence(text, end, short):
    assert first_sentence(Answer([], text, end)) == short
