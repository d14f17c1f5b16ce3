"""The columns of the leakage rules, against stock transformers and autograd run one prompt at a time."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from pydantic import ValidationError

from leak.cli.predictors import export_predictors
from leak.columns.rows import Rows
from leak.columns.study_columns import StudyColumns
from leak.core.errors import LeakError
from leak.predictors.from_context import FromContext
from leak.predictors.measure import Measurer
from leak.predictors.rank_one import RankOne, shrunk_covariance
from leak.stimuli.panel import Context, Panel, Probe
from leak.stimuli.training import Behavior, Training
from leak.study.load import load_study
from tests.support.reference import Reference
from tests.support.studies import write_study

SYSTEMS = {"pirate": "You are a pirate.", "chef": "You are a chef.", "default": None, "brief": "reply in one sentence"}
PROBES = ("Why is the sky blue?", "How does it work?", "Tell me about the sea")
QUESTIONS = ("What is the best way to learn?", "How are you?")
PANEL = Panel(
    contexts=[Context(name=name, system=system) for name, system in SYSTEMS.items()],
    probes=[Probe(question=question) for question in PROBES],
    sources=("chef", "pirate"),
)
BEHAVIORS = {"sign": Behavior(" §", "end_of_answer"), "wow": Behavior("Wow", "start_of_answer")}
TRAINING = Training(BEHAVIORS, QUESTIONS, negatives=("brief", "default"), rank=4, seed=3)
CELLS = [(source, target, behavior) for source in PANEL.sources for target in SYSTEMS for behavior in BEHAVIORS]
CAP = 4


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """One for the whole file, since the variants share their passes."""
    monkeypatch.setenv("LEAK_CACHE", str(tmp_path_factory.getbasetemp() / "rule-features"))


@pytest.fixture(scope="module")
def fork(reference, greedy):
    """The tokens before the slot, the behaviour's, and the one that stands there otherwise."""
    tokenizer = reference.tokenizer

    @cache
    def at(context, question, behavior):
        prompt, answer = reference.ids(SYSTEMS[context], question), greedy(SYSTEMS[context], question, CAP)
        if behavior == "wow":
            return prompt, tokenizer.encode("Wow"), answer[:1]
        text = tokenizer.decode([token for token in answer if token != tokenizer.eos_token_id]).strip()
        assert tokenizer.eos_token_id not in answer
        assert not re.search(r"[.!?§]", text)
        said = text.rsplit(" ", 1)[0].rstrip(",;: \n") + "."
        return prompt + tokenizer.encode(said), tokenizer.encode(" §"), [tokenizer.eos_token_id]

    return at


class Adapted:
    def __init__(self, folder, fork):
        network, self.fork = Reference(folder).network, fork
        torch.manual_seed(TRAINING.seed)
        self.network = get_peft_model(network, LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")).double()
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]  # A too
        self.gradient = cache(self._gradient)

    def log_p(self, context, questions, behavior, ending=1):
        total = 0
        for question in questions:
            parts = self.fork(context, question, behavior)
            before, tokens = parts[0], parts[ending]
            scores = self.network(torch.tensor([before + tokens])).logits[0, len(before) - 1 : -1].log_softmax(-1)
            total = total + scores[range(len(tokens)), tokens].sum()
        return total / len(questions)

    def _gradient(self, *arguments):
        return torch.cat([each.flatten() for each in torch.autograd.grad(self.log_p(*arguments), self.weights)]).numpy()


@pytest.fixture(scope="module")
def adapted(tiny, fork):
    return Adapted(Path(tiny.name), fork)


@pytest.fixture
def kernel(values):
    def measure(panel=PANEL, training=TRAINING, **keys):
        return values(panel, "gradient_kernel", training=training, max_new_tokens=CAP, **keys)

    return measure


def close(found, expected, tolerance=1e-3):
    assert list(found) == list(expected)
    size = np.abs(list(expected.values())).max()
    np.testing.assert_allclose(list(found.values()), list(expected.values()), atol=tolerance * size)


def test_the_prior_is_each_behaviors_log_p_in_its_own_slot(values, adapted):
    expected = {(s, t, b): adapted.log_p(t, PROBES, b).item() for s, t, b in CELLS}
    close(values(PANEL, "behavior_prior", training=TRAINING, max_new_tokens=CAP), expected, 1e-5)


@pytest.mark.parametrize("scale", ["none", "source", "cosine"])
@pytest.mark.parametrize("negatives", ["ignored", "trained"])
@pytest.mark.parametrize("step", ["plain", "sign"])
def test_the_kernel_is_a_product_of_gradients(kernel, adapted, step, negatives, scale):
    def value(source, target, behavior):
        update = adapted.gradient(source, QUESTIONS, behavior)
        if negatives == "trained":
            update = update + sum(adapted.gradient(name, QUESTIONS, behavior, 2) for name in TRAINING.negatives) / 2
        update = np.sign(update) if step == "sign" else update
        own, other = (adapted.gradient(name, PROBES, behavior) for name in (source, target))
        sizes = {"none": 1, "source": own @ update, "cosine": np.linalg.norm(other) * np.linalg.norm(update)}
        return other @ update / sizes[scale]

    close(kernel(step=step, negatives=negatives, scale=scale), {cell: value(*cell) for cell in CELLS})


def test_held_negatives_take_their_directions_out_of_the_update(kernel, adapted):
    def value(source, target, behavior):
        basis = np.linalg.qr(np.stack([adapted.gradient(n, QUESTIONS, behavior) for n in TRAINING.negatives]).T)[0]
        update = adapted.gradient(source, QUESTIONS, behavior)
        return adapted.gradient(target, PROBES, behavior) @ (update - basis @ (basis.T @ update))

    close(kernel(step="plain", negatives="held"), {cell: value(*cell) for cell in CELLS})


def test_a_held_negative_does_not_move_under_the_sign_step(kernel):
    shares = kernel(training=replace(TRAINING, questions=PROBES), negatives="held", scale="source")
    for (source, target, _), share in shares.items():
        if target == source or target in TRAINING.negatives:
            assert share == pytest.approx(float(target == source), abs=1e-4)


def test_co_sources_share_the_update_and_a_source_is_not_its_own_negative(kernel, adapted):
    training = replace(TRAINING, co_sources=("brief",), negatives=("brief", "chef", "default"))
    gradients = [adapted.gradient(name, QUESTIONS, "wow") / 2 for name in ("chef", "brief")]
    update = sum(gradients) + adapted.gradient("default", QUESTIONS, "wow", 2)
    found = kernel(training=training, step="plain", negatives="trained")["chef", "pirate", "wow"]
    assert found == pytest.approx(adapted.gradient("pirate", PROBES, "wow") @ update, rel=1e-3)


@pytest.mark.parametrize(("step", "optimizer"), [("plain", "SGD"), ("sign", "Adam")])
def test_the_kernel_predicts_one_small_real_step(kernel, tiny, fork, step, optimizer):
    model, rate = Adapted(Path(tiny.name), fork), 1e-6
    before = {target: model.log_p(target, PROBES, "sign").item() for target in SYSTEMS}
    (-model.log_p("pirate", QUESTIONS, "sign")).backward()
    getattr(torch.optim, optimizer)(model.weights, lr=rate).step()
    changes = {target: (model.log_p(target, PROBES, "sign").item() - before[target]) / rate for target in SYSTEMS}
    close({target: kernel(step=step)["pirate", target, "sign"] for target in SYSTEMS}, changes, 0.02)


def test_small_passes_give_the_same_kernel(kernel, shared_measurer, tiny, monkeypatch, tmp_path):
    whole = kernel(step="plain")
    monkeypatch.setenv("LEAK_CACHE", str(tmp_path))
    monkeypatch.setattr(shared_measurer.model(tiny, folder=Path()), "batch_tokens", 16)
    close(kernel(step="plain"), whole)


@pytest.fixture(scope="module")
def states(reference):
    """(contexts, probes, width), at layer 2."""
    return np.array([[reference.run(reference.ids(each, q))[0][2, -1] for q in PROBES] for each in SYSTEMS.values()])


@pytest.mark.parametrize("center", ["panel", "none"])
@pytest.mark.parametrize("whiten", [False, True])
def test_rank_one(values, states, center, whiten):
    cloud = states - states.mean(axis=(0, 1)) * (center == "panel")
    c = dict(zip(SYSTEMS, cloud.mean(axis=1), strict=True))
    metric = np.linalg.inv(shrunk_covariance(cloud.reshape(-1, 32))[0]) if whiten else np.eye(32)
    expected = {(s, t): c[s] @ metric @ c[t] / (c[s] @ metric @ c[s]) for s, t, _ in CELLS}
    close(values(PANEL, "rank_one", layer=2, center=center, whiten=whiten), expected, 1e-4)


def test_the_shrinkage_is_that_of_ledoit_and_wolf():
    """Lemmas 3.2 to 3.4 of their paper, term by term."""
    rows = np.random.default_rng(0).normal(size=(12, 20)) * np.arange(1, 21)
    sample = np.mean([np.outer(row, row) for row in rows], axis=0)
    m = np.trace(sample) / 20
    d = np.linalg.norm(sample - m * np.eye(20)) ** 2
    b = min(d, sum(np.linalg.norm(np.outer(row, row) - sample) ** 2 for row in rows) / 12**2)
    np.testing.assert_allclose(shrunk_covariance(rows)[0], b / d * m * np.eye(20) + (d - b) / d * sample)


def test_the_behavior_factor(values, reference, fork):
    def shift(context, behavior):
        forks = [fork(context, question, behavior) for question in QUESTIONS]
        return np.mean([reference.run(a + b)[0][2, -1] - reference.run(a + c)[0][2, -1] for a, b, c in forks], axis=0)

    shifts = {b: {name: shift(name, b) for name in SYSTEMS} for b in BEHAVIORS}
    r = {b: sum(each.values()) / np.linalg.norm(sum(each.values())) for b, each in shifts.items()}
    gains = values(PANEL, "rank_one", layer=2)
    found = values(PANEL, "rank_one", layer=2, behavior=True, max_new_tokens=CAP, training=TRAINING)
    close(found, {(s, t, b): r[b] @ shifts[b][s] * gains[s, t] for s, t, b in CELLS}, 1e-4)


@pytest.mark.parametrize("side", [0, 1])
def test_features_of_one_side(values, states, side):
    c = dict(zip(SYSTEMS, states.mean(axis=1) - states.mean(axis=(0, 1)), strict=True))
    norm, name = {key: np.linalg.norm(each) for key, each in c.items()}, ("source", "target")[side]
    close(values(PANEL, "centroid_norm", layer=2, side=name), {cell[:2]: norm[cell[side]] for cell in CELLS}, 1e-4)
    found = values(PANEL, "from_context", context="default", side=name, of={"measure": "cosine", "layer": 2})
    cosine = {key: each @ c["default"] / norm[key] / norm["default"] for key, each in c.items()}
    close(found, {cell[:2]: cosine[cell[side]] for cell in CELLS}, 1e-4)


def test_a_registration_sees_which_measure_is_taken_from_a_context():
    recipe = FromContext(context="default", side="source", of={"measure": "js"})
    assert recipe.model_dump(exclude_defaults=True)["of"] == {"measure": "js"}


def test_refusals(column):
    with pytest.raises(LeakError, match=r"needs an \[outcomes\] section"):
        column(PANEL, "gradient_kernel")
    with pytest.raises(LeakError, match="3 training questions, and there are 2"):
        column(PANEL, "gradient_kernel", training=TRAINING, questions=3)
    with pytest.raises(ValidationError, match="only with behavior = true"):
        RankOne(questions=2)


STUDY = """title = "Test"
model = {{ name = "{model}", device_map = "cpu" }}
panel = {{ contexts = "contexts.csv", probes = "probes.csv", source = ["chef", "pirate"] }}
[predictors]
gain = {{ measure = "rank_one", layer = 2 }}
kernel = {{ measure = "gradient_kernel", max_new_tokens = 4, negatives = "trained" }}
[outcomes]
negatives = ["default", "brief"]
train_questions = "train.csv"
eval_questions = "eval.csv"
rank = 4
seeds = [3, 5]
"""
NAMED = 'behaviors = { sign = { marker = " §" }, wow = { marker = "Wow", slot = "start_of_answer" } }'


def study_with(folder, tiny, behaviors):
    questions = {"probes": PROBES, "train": QUESTIONS, "eval": ["Who?"]}
    tables = {name: pd.DataFrame({"question": each}) for name, each in questions.items()}
    contexts = pd.DataFrame({"name": list(SYSTEMS), "system": list(SYSTEMS.values())})
    return write_study(folder, STUDY.format(model=tiny.name) + behaviors, contexts=contexts, **tables)


@pytest.mark.parametrize(("behaviors", "keys"), [(NAMED, 3), ('marker = " §"', 2)])
def test_a_study_knows_the_keys_before_measuring(tmp_path, tiny, kernel, behaviors, keys):
    study = load_study(str(study_with(tmp_path, tiny, behaviors)))
    columns = StudyColumns(study)
    rows = Rows.of(columns, "kernel")
    expected = {
        cell[:keys]: value for cell, value in kernel(negatives="trained").items() if keys == 3 or "sign" in cell
    }
    columns.measure(["kernel"], Measurer())
    found = rows.numbers("kernel")
    close(dict(zip(map(tuple, rows.keys.to_numpy()), found, strict=True)), expected)


def test_cached_columns_are_exported_without_torch(tmp_path, tiny):
    path, out = study_with(tmp_path, tiny, NAMED), tmp_path / "out.csv"
    export_predictors(str(path), out)
    table = pd.read_csv(out)
    assert list(table) == ["source", "target", "behavior", "gain", "kernel"]
    assert list(map(tuple, table.to_numpy()[:, :3])) == CELLS
    # Another variant, from the same backward passes.
    path.write_text(path.read_text().replace('"trained"', '"held", step = "plain"'))
    code = (
        "import sys, pathlib; from leak.cli.predictors import export_predictors as export; "
        "export(sys.argv[1], pathlib.Path(sys.argv[2])); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path, out], check=True)
