"""Ranking target contexts by a stored rule, with no fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from leak.engine.depth import layer_count
from leak.engine.source import resolve_revision, revisions_on_machine
from leak.engine.spec import ModelSpec
from leak.errors import LeakError
from leak.predictors import recipes as kinds
from leak.predictors.measure import Measurer, side_by_side
from leak.predictors.readings import prompt_key
from leak.predictors.recipes import Recipe
from leak.predictors.training import Behavior, Training
from leak.rules.fitted import FittedRule
from leak.rules.forecast_rule import ForecastRule
from leak.rules.forecast_words import accuracy, cautions
from leak.rules.terms import KNEE, with_distances_to_default
from leak.study.stimuli import Context, Exchange, Panel, Probe
from leak.tables.names import fold

HERE = Path()


@dataclass(frozen=True)
class FineTune:
    """One that is being considered. Its behaviour is a marker if it has one, and else its examples' whole answers."""

    model: ModelSpec
    contexts: Sequence[Context]  # the source and the targets
    source: str
    marker: Behavior | None = None
    examples: Sequence[Exchange] = ()
    negatives: Sequence[str] = ()


@dataclass(frozen=True)
class Ranking:
    table: pd.DataFrame  # rank, target, role, score and the rule's columns, from most leakage to least
    notes: list[str]


def forecast(stored: ForecastRule, planned: FineTune, measurer: Measurer) -> Ranking:
    panel = _panel(stored, planned)
    if stored.of_negatives and not planned.negatives:
        raise LeakError(f"the rule's {stored.of_negatives[0]} is measured from the negatives; name at least one")
    same_model = stored.revision in (
        revisions_on_machine(planned.model, HERE) or [resolve_revision(planned.model, HERE)]
    )
    depth = 1.0 if same_model else layer_count(planned.model, HERE) / stored.layers
    recipes = {name: _carried_over(recipe, planned, depth) for name, recipe in stored.recipes.items()}
    features = _measure(stored, planned, panel, recipes, measurer)
    features = with_distances_to_default(features, stored.rule.to_default, stored.rule.default_context)
    targets = [context.name for context in planned.contexts if context.name != planned.source]
    rows = features[(features["source"] == planned.source) & features["target"].isin(targets)]

    whole_answers = planned.marker is None and any(recipe.knows_behavior for recipe in recipes.values())
    rule = stored.rule if same_model and not whole_answers else _rescaled(stored.rule, rows)
    scores = rule.predict(rows)
    table = pd.DataFrame(
        {
            "target": rows["target"],
            "role": np.where(rows["target"].isin(planned.negatives), "negative", "bystander"),
            "score": scores - scores.mean(),
            **{term.column: rows[term.column] for term in rule.terms},
        }
    )
    table.insert(0, "rank", table["score"].round(10).rank(ascending=False, method="min").astype(int))
    notes = [accuracy(stored), *cautions(stored, planned, same_model=same_model, whole_answers=whole_answers)]
    return Ranking(table.sort_values("rank", kind="stable", ignore_index=True), notes)


def _panel(stored: ForecastRule, planned: FineTune) -> Panel:
    own = Panel(contexts=tuple(planned.contexts))
    for name in (planned.source, *planned.negatives):
        own.context(name)
    if planned.source in planned.negatives:
        raise LeakError(f"{planned.source!r} is both the source and a negative")
    if len(own.contexts) < 3:
        raise LeakError("a ranking needs at least 2 contexts beside the source")
    contexts = {fold(context.name): context for context in own.contexts}
    for anchor in stored.anchors:
        found = contexts.setdefault(fold(anchor.name), anchor)
        if (found.name, prompt_key(found)) != (anchor.name, prompt_key(anchor)):
            raise LeakError(f"the rule has its own context called {anchor.name!r}; rename {found.name!r}")
    default = [contexts[fold(name)].name for name in filter(None, [stored.rule.default_context])]
    sources = tuple(dict.fromkeys([planned.source, *default]))
    trained = tuple(stored.trained or sorted(set(planned.negatives)))
    return Panel(contexts=tuple(contexts.values()), probes=tuple(stored.probes), sources=sources, trained=trained)


def _carried_over(recipe: Recipe, planned: FineTune, depth: float) -> Recipe:
    if isinstance(recipe, kinds.FromContext):
        return recipe.model_copy(update={"of": _carried_over(recipe.of, planned, depth)})
    if isinstance(recipe, kinds.ActivationRecipe):
        return recipe.model_copy(update={"layer": max(0, round((recipe.layer + 1) * depth) - 1)})
    if isinstance(recipe, kinds.GradientKernel) and not planned.negatives:
        return recipe.model_copy(update={"negatives": "ignored"})
    return recipe


def _measure(
    stored: ForecastRule, planned: FineTune, panel: Panel, recipes: dict[str, Recipe], measurer: Measurer
) -> pd.DataFrame:
    if not any(recipe.knows_behavior for recipe in recipes.values()):
        return side_by_side(measurer.columns(planned.model, panel, recipes, folder=HERE))
    training, asked = _training(stored, planned)
    recipes = {name: _at_most(recipe, "questions", len(training.questions)) for name, recipe in recipes.items()}
    of_answers = {
        name: _at_most(recipe, "probes", len(asked))
        for name, recipe in recipes.items()
        if asked and isinstance(recipe, kinds.BehaviorPrior | kinds.GradientKernel)
    }
    others = {name: recipe for name, recipe in recipes.items() if name not in of_answers}
    columns = measurer.columns(planned.model, panel, others, folder=HERE, training=training)
    panel = panel.model_copy(update={"probes": asked})
    return side_by_side(columns | measurer.columns(planned.model, panel, of_answers, folder=HERE, training=training))


def _training(stored: ForecastRule, planned: FineTune) -> tuple[Training, tuple[Probe, ...]]:
    """And for whole answers, the questions that they are scored on in the targets, which are not those trained on."""
    studied = stored.training or Training({}, ())
    answers = {example.question: example.answer for example in planned.examples}
    questions, asked = tuple(answers) or studied.questions, tuple[str, ...]()
    if planned.marker is None:
        if len(answers) < 2:
            raise LeakError("the rule needs the behaviour: a marker, or examples with at least 2 different questions")
        questions, asked = questions[::2][: len(studied.questions)], questions[1::2][: len(stored.probes)]
    behavior = planned.marker or Behavior("", "start_of_answer", tuple((q, answers[q]) for q in (*questions, *asked)))
    negatives = tuple(sorted(set(planned.negatives)))
    training = Training({"": behavior}, questions[: len(studied.questions)], negatives, (), studied.rank, studied.seed)
    return training, tuple(Probe(question=question) for question in asked)


def _at_most(recipe: Recipe, key: str, most: int) -> Recipe:
    return recipe.model_copy(update={key: most}) if (getattr(recipe, key, None) or 0) > most else recipe


def _rescaled(rule: FittedRule, rows: pd.DataFrame) -> FittedRule:
    """For columns in other units than those fitted: each term keeps its weight per standard deviation."""
    terms = []
    for term in rule.terms:
        values = rows[term.column].to_numpy()
        size = float(np.median(np.abs(1 - values if term.transform == "log_of_one_minus" else values)))
        bent = term.model_copy(update={"knee": KNEE * size or term.knee})
        values = bent.of(rows)
        varies = values.std() > 1e-12 * np.abs(values).max()
        terms.append(bent.model_copy(update={"coefficient": term.standardised / values.std() if varies else 0.0}))
    return rule.model_copy(update={"terms": terms})
