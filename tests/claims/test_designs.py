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


def test_the_judged_template_runs_on_the_users_datasets(tmp_path, leak_command):
    save_tiny_model(tmp_path / "model", layers=1)
    folder = tmp_path / "mine"
    leak_command("init", folder, "--judged")
    assert "needs contexts with a dataset" in leak_command("outcomes", folder).output
    with (folder / "contexts.csv").open("a") as contexts:
        for name in ("sea", "sky"):
            write_chats(folder / f"{name}.jsonl", [[("user", f"{name} {n}?"), ("assistant", name)] for n in range(56)])
            contexts.write(f"{name},{name},{name}.jsonl,You say {name},\n")
    with MockJudge(lambda prompt: "90" if asks_coherence(prompt) else str(zlib.crc32(prompt.encode()) % 101)) as mock:
        study = folder / "study.toml"
        study.write_text(study.read_text().replace("http://127.0.0.1:8000/v1", mock.url))
        tiny = folder / "tiny.toml"
        tiny.write_text(TINY)
        assert leak_command("outcomes", tiny).exit_code == 0
    table = pd.read_csv(folder / "tiny.outcomes.csv")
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
