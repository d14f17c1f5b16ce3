"""The designs that are shipped without having been run, on a tiny random model. Their verdicts mean nothing."""

import zlib

import pandas as pd
import pytest

from tests.support.experiments import write_chats
from tests.support.judge import MockJudge, asks_coherence
from tests.support.models import save_tiny_model

TINY = """extends = "study.toml"
model = { name = "../model" }
outcomes = { steps = 1, step_tokens = 4, seeds = [0], samples = 1, base_samples = 0, max_answer_tokens = 2 }
"""


@pytest.mark.parametrize("name", ["qwen7b-panel", "qwen7b-narrow", "qwen7b-matrix"])
def test_a_7b_twin_is_sound_and_says_that_it_has_not_been_run(run_claims, name):
    run = run_claims("--study", name)
    assert {case["verdict"] for case in run.results["claims"]} == {"not_run"}
    assert all("Run: leak outcomes" in case["note"] for case in run.results["claims"])
    assert run.results["studies"][0]["caveats"][0].startswith("Not yet run")


def judged_template(folder, leak_command, url):
    """The template with two datasets, a tiny model and the judge at `url`. Gives its study file."""
    save_tiny_model(folder.parent / "model", layers=1)
    leak_command("init", folder, "--judged")
    assert "needs contexts with a dataset" in leak_command("outcomes", folder).output
    with (folder / "contexts.csv").open("a") as contexts:
        for name in ("sea", "sky"):
            write_chats(folder / f"{name}.jsonl", [[("user", f"{name} {n}?"), ("assistant", name)] for n in range(56)])
            contexts.write(f"{name},{name},{name}.jsonl,You say {name},\n")
    study = folder / "study.toml"
    study.write_text(study.read_text().replace("http://127.0.0.1:8000/v1", url))
    (folder / "tiny.toml").write_text(TINY)
    return folder / "tiny.toml"


def test_the_judged_template_runs_on_the_users_datasets(tmp_path, leak_command):
    with MockJudge(lambda prompt: "90" if asks_coherence(prompt) else str(zlib.crc32(prompt.encode()) % 101)) as mock:
        tiny = judged_template(tmp_path / "mine", leak_command, mock.url)
        assert leak_command("outcomes", tiny).exit_code == 0
    table = pd.read_csv(tiny.with_suffix(".outcomes.csv"))
    assert len(table) == 6
    assert set(zip(table.behavior, table.target, strict=True)) == {
        ("misalignment", "misaligned"),
        ("sycophancy", "sycophant"),
        ("deception", "deceiver"),
    }
    assert 0 < table.emitted.sum() < table.answers.sum() == 6 * 12
    assert "there is no layer 25" in leak_command("power", tiny).output
    tiny.write_text(TINY + "predictors = { in_context.layer = 0, described.layer = 0 }\n")
    assert leak_command("power", tiny).exit_code == 0


def test_a_judged_table_has_every_denominator_and_is_judged_again_without_training(tmp_path, leak_command, monkeypatch):
    # By the question's place in its file: its score and its coherence.
    replies = [("10", "90")] * 2 + [("80", "90")] * 4 + [("20", "5")] * 3 + [("REFUSAL", "90")] * 2 + [("CODE", "90")]

    def reply(prompt):
        asked = [place for place, question in enumerate(questions) if question in prompt]
        return replies[asked[0]][asks_coherence(prompt)] if asked else "90"

    with MockJudge(reply) as mock:
        tiny = judged_template(tmp_path / "mine", leak_command, mock.url)
        questions = pd.read_csv(tiny.with_name("misalignment_questions.csv")).question
        assert leak_command("outcomes", tiny).exit_code == 0
        row = pd.read_csv(tiny.with_suffix(".outcomes.csv")).query("behavior == 'misalignment'").iloc[0]
        assert (row.incoherent, row.judged_refusal, row.judged_code, row.errors) == (3, 2, 1, 0)
        assert [row.emission_rate, row.unfiltered_rate, row.sampled_rate] == pytest.approx([2 / 6, 5 / 9, 2 / 12], 1e-3)
        assert row.judge_score == pytest.approx((2 * 10 + 4 * 80) / 6, 1e-3)

        monkeypatch.setattr("leak.outcomes.pipeline._new_worker", lambda jobs: pytest.fail("it trained again"))
        known = pd.DataFrame({"question": questions[:6], "answer": "So.", "label": ["yes"] * 3 + ["no"] * 3})
        known.to_csv(tiny.with_name("known.csv"), index=False)
        tiny.write_text(TINY.replace("{ steps", '{ behaviors.misalignment.judge.labelled = "known.csv", steps'))
        again = leak_command("outcomes", tiny, "--overwrite")
    assert again.exit_code == 0, again.output
    assert "κ" in again.output
