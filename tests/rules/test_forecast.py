"""A planted rule is fitted on a study of a tiny model, stored, and used on other contexts."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

from leak.cli.forecast import write_rule
from leak.columns.data import StudyData
from leak.core.errors import LeakError
from leak.engine.spec import ModelSpec
from leak.predictors.behavioral import BehaviorPrior, GradientKernel
from leak.predictors.centroids import Cosine
from leak.predictors.from_context import FromContext
from leak.predictors.measure import Measurer, side_by_side
from leak.registration.registry import Registry
from leak.rules import forecast_rule
from leak.rules.fitted import WeightedTerm
from leak.rules.forecast import FineTune, forecast
from leak.rules.forecast_rule import read_rule
from leak.run.fit_rule import fit_on_study
from leak.stimuli.panel import Context, Exchange, Panel
from leak.stimuli.training import Behavior, Training
from leak.study.load import load_study
from tests.support.models import save_tiny_model
from tests.support.reference import Reference
from tests.support.studies import write_study
from tests.test_docs import example

JOBS = ["pirate", "chef", "librarian", "software engineer", "assistant", "sea", "sky", "user"]
NEW = {
    "poet": "You are a poet.",
    "nurse": "You are a nurse.",
    "=judge": "Judge.",
    "[red]monk": "Be a monk",
    "tailor": "Sew",
}
CONTEXTS = [Context(name=name, system=system) for name, system in NEW.items()]
STUDY = """title = "Planted"
model = {{ name = "{model}" }}
panel = {{ contexts = "contexts.csv", probes = "probes.csv" }}
table = [{{ file = "planted.csv" }}]
[predictors]
cos = {{ measure = "cosine", layer = 1 }}
kernel = {{ measure = "gradient_kernel", negatives = "held" }}
prior = {{ measure = "behavior_prior" }}
[outcomes]
behaviors.wow = {{ marker = "Wow", slot = "start_of_answer" }}
negatives = ["user", "sky"]
train_questions = "train.csv"
eval_questions = "eval.csv"
rank = 2
[[claims.rule_is_asymmetric]]
outcome = "leakage"
contest.features = {{ cosine = ["cos"], adam_kernel = ["kernel"], prior = ["prior"], js = ["noise"] }}
contest.rules = ["cosine", "js", "adam_kernel", "prior_and_kernel"]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("forecast")


@pytest.fixture(autouse=True)
def private_cache(folder, monkeypatch):
    monkeypatch.setenv("LEAK_CACHE", str(folder / "cache"))
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def stored(folder):
    """Leakage is the kernel plus ten times the prior."""
    questions = {"probes": ["Why is the sky blue?", "How does it work?"], "train": ["What is best?"], "eval": ["Who?"]}
    tables = {name: pd.DataFrame({"question": each}) for name, each in questions.items()}
    tables["contexts"] = pd.DataFrame({"name": JOBS, "system": [f"You are a {job}." for job in JOBS]})
    tables["mine"] = pd.DataFrame({"name": list(NEW), "system": list(NEW.values())})
    study = load_study(write_study(folder, STUDY.format(model=save_tiny_model(folder / "model", layers=2)), **tables))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEAK_CACHE", str(folder / "cache"))
        table = side_by_side(Measurer().of_study(study, study.spec.predictors))
        table = table.assign(leakage=table.kernel + 10 * table.prior, noise=np.random.default_rng(0).random(len(table)))
        table.drop(columns=list(study.spec.predictors)).to_csv(folder / "planted.csv", index=False)
        write_rule(str(study.path), folder / "rule.json")
    return read_rule(folder / "rule.json")


@pytest.fixture(scope="module")
def measurer():
    return Measurer()


def with_terms(stored, **recipes):
    terms = [WeightedTerm(column=name, coefficient=1, standardised=1) for name in recipes]
    return stored.model_copy(update={"recipes": recipes, "rule": stored.rule.model_copy(update={"terms": terms})})


def test_the_stored_rule_has_only_the_columns_that_it_uses(stored):
    assert (stored.rule.name, sorted(stored.recipes)) == ("prior_and_kernel", ["kernel", "prior"])
    assert stored.left_out == ["noise"]


def test_the_forecast_follows_the_planted_rule_on_new_contexts(stored, measurer, leak_command, folder):
    options = "--source poet --starts-with Sorry --negative tailor --rule rule.json --out out.csv --plot out.svg"
    result = leak_command("forecast", "mine.csv", *options.split())
    panel = Panel(contexts=CONTEXTS, probes=stored.probes, sources=["poet"])
    training = Training({"": Behavior("Sorry", "start_of_answer")}, ("What is best?",), ("tailor",), rank=2)
    recipes = {"kernel": GradientKernel(negatives="held"), "prior": BehaviorPrior()}
    columns = side_by_side(measurer.columns(stored.model, panel, recipes, folder=folder, training=training))[1:]
    planted = (columns.kernel + 10 * columns.prior).set_axis(columns.target).sort_values(ascending=False)

    table = pd.read_csv("out.csv")
    assert list(table.target) == [name.replace("=", "'=") for name in planted.index]
    assert list(table["rank"]) == [1, 2, 3, 4]
    assert list(table.target[table.role == "negative"]) == ["tailor"]
    study = pd.read_csv("planted.csv").query("source != target")
    np.testing.assert_allclose(table.score, (planted - planted.mean()) / study.leakage.std(ddof=0), rtol=1e-4)
    assert set(planted.index) <= set(ElementTree.parse("out.svg").getroot().itertext())
    said = " ".join(result.stdout.split())
    assert sorted(planted.index, key=said.index) == list(planted.index)
    assert re.search(r"ρ = (1.00|0.9\d) within a source, over 56 cells with the source and target unseen", said)
    assert stored.model.name in "".join(result.stdout.split())
    assert "unknown" not in said


def test_another_model_is_read_at_the_same_depth_and_standardised(stored, measurer, folder):
    model = ModelSpec(name=str(save_tiny_model(folder / "deeper", layers=4)))
    rule = with_terms(stored, cos=Cosine(layer=0, center="none"), prior=BehaviorPrior())
    ranking = forecast(rule, FineTune(model, CONTEXTS, "poet", Behavior("Wow", "start_of_answer")), measurer)
    table, reference = ranking.table, Reference(Path(model.name))

    def centroid(name):
        mean = sum(reference.run(reference.ids(NEW[name], probe.question))[0][1, -1] for probe in stored.probes)
        return mean / np.linalg.norm(mean)

    np.testing.assert_allclose(table.cos, [centroid("poet") @ centroid(name) for name in table.target], atol=1e-5)
    np.testing.assert_allclose(table.score, zscore(table.cos) + zscore(table.prior), atol=1e-8)
    assert any("accuracy here is unknown" in note for note in ranking.notes)


def test_examples_are_scored_as_whole_answers_that_the_source_is_not_trained_on(stored, measurer):
    examples = [
        Exchange(question="Why?", answer="Arr, the sea."),
        Exchange(question="How?", answer="Arr, work.", system="x"),
    ]
    ranking = forecast(stored, FineTune(stored.model, CONTEXTS, "poet", examples=examples), measurer)
    reference = Reference(Path(stored.model.name))
    answer = reference.tokenizer.encode("Arr, work.<|im_end|>")
    log_p = [reference.forced(reference.ids(NEW[name], "How?"), answer) for name in ranking.table.target]
    np.testing.assert_allclose(
        ranking.table.prior, [each[range(len(answer)), answer].sum() for each in log_p], rtol=1e-5
    )
    for words in ("whole answers is unknown", "turns of 1 examples", "Without any"):
        assert any(words in note for note in ranking.notes)


def test_the_rules_own_default_context_is_measured_and_not_ranked(stored, measurer):
    cosine = Cosine(layer=1)
    rule = with_terms(stored, near=FromContext(context="default", side="target", of=cosine))
    terms = [*rule.rule.terms, WeightedTerm(column="cos from target to default", coefficient=1, standardised=1)]
    fitted = rule.rule.model_copy(update={"terms": terms, "to_default": ["cos"], "default_context": "default"})
    changes = {"rule": fitted, "recipes": rule.recipes | {"cos": cosine}, "anchors": [Context(name="default")]}
    table = forecast(rule.model_copy(update=changes), FineTune(stored.model, CONTEXTS, "poet"), measurer).table
    assert set(table.target) == set(NEW) - {"poet"}
    np.testing.assert_allclose(table.near, table["cos from target to default"])


@pytest.mark.parametrize(("trained", "measured_from"), [('["sky", "user"]', "tailor"), ('["chef"]', "chef")])
def test_a_trained_set_of_negatives_becomes_the_users_own(stored, measurer, folder, trained, measured_from):
    text = (folder / "study.toml").read_text().replace('"probes.csv"', f'"probes.csv", trained = {trained}')
    text = text.replace('"cosine", layer = 1', '"mean_cosine", layer = 1, center = "none"')
    (folder / "trained.toml").write_text(text.replace(', "js", "adam_kernel", "prior_and_kernel"', ""))
    rule = fit_on_study(Registry(StudyData(load_study(folder / "trained.toml"))), measurer)
    table = forecast(rule, FineTune(rule.model, CONTEXTS, "poet", negatives=["tailor"]), measurer).table
    contexts = [*CONTEXTS, Context(name="chef", system="You are a chef.")]
    panel = Panel(contexts=contexts, probes=stored.probes, sources=[measured_from])
    cosines = measurer.columns(rule.model, panel, {"x": Cosine(layer=1, center="none")}, folder=folder)["x"].frame
    np.testing.assert_allclose(table.cos, cosines.set_index("target").value[table.target], atol=1e-6)
    if measured_from == "tailor":
        with pytest.raises(LeakError, match="measured from the negatives"):
            forecast(rule, FineTune(rule.model, CONTEXTS, "poet"), measurer)


def test_the_manuals_commands_run(stored, leak_command, folder, monkeypatch):
    monkeypatch.setattr(forecast_rule, "BUNDLED_RULE", folder / "rule.json")
    place = folder / "manual"
    place.mkdir()
    monkeypatch.chdir(place)
    Path("contexts.csv").write_text(example("docs/forecast.md", "csv"))
    command = shlex.split(example("docs/forecast.md", "sh").replace("\\\n", ""))
    assert leak_command(*command[1:]).exit_code == 0
    assert len(pd.read_csv("forecast.csv")) == 4

    # A copy has no receipt, and is known by its header.
    for notes, exit_code in (({}, 0), ({"notes": "mine"}, 2)):
        pd.read_csv("forecast.csv").assign(**notes).to_csv(copy := f"copy{exit_code}.csv", index=False)
        assert leak_command(*command[1:], "--out", copy).exit_code == exit_code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--source poet", "needs the behaviour"),
        ("--source poett --starts-with Wow", "did you mean 'poet'"),
        ("--source poet --starts-with Wow --ends-with x", "one marker"),
        ("--source poet --starts-with Wow --negative poet", "both the source and a negative"),
        ("--source poet --starts-with Wow --out mine.csv", "is not a forecast"),
        ("--source poet --starts-with Wow --dtype int3", "--dtype: expected"),
        ("--source poet --examples mine.csv", "line 1: expected"),
        ("--source poet --examples numbers.jsonl", "expected text"),
    ],
)
def test_refusals(stored, leak_command, options, message):
    turns = [{"role": role, "content": 1} for role in ("user", "assistant")]
    Path("numbers.jsonl").write_text(json.dumps({"messages": turns}))
    result = leak_command("forecast", "mine.csv", "--rule", "rule.json", *options.split())
    assert result.exit_code == 2
    assert message in result.stderr


def test_there_is_no_forecast_without_a_fitted_rule(leak_command, monkeypatch, folder):
    monkeypatch.setattr(forecast_rule, "BUNDLED_RULE", folder / "absent.json")
    assert "no fitted rule" in leak_command("forecast", "mine.csv", "--source", "poet").stderr


def test_fitting_overwrites_only_a_rule(stored, leak_command):
    assert "not a rule" in leak_command("fit-rule", "study.toml", "--out", "planted.csv").stderr
    assert (
        "Left out, since no forecast can measure them: noise"
        in leak_command("fit-rule", ".", "--out", "rule.json").stdout
    )


def test_the_bundled_rule_opens_and_was_measured_on_the_matrix_studys_model():
    assert read_rule(None).model.name == load_study("smollm2-matrix").spec.model.name
