"""Faults in an experiment's design, found before any time is spent on it."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from leak.errors import LeakError
from leak.tables.names import fold, suggestion

if TYPE_CHECKING:
    from leak.outcomes.experiment import Experiment


def check_experiment(experiment: "Experiment") -> None:
    _check_names(experiment)
    recipe = experiment.recipe
    if recipe.trained:
        _check_trained(experiment)
    elif recipe.design == "narrow":
        _check_datasets(experiment)
    elif not all(map(experiment.negatives, experiment.source_names)):
        raise LeakError("outcomes.negatives: expected at least one context other than the source")
    _check_questions_are_fresh(experiment)


def _check_names(experiment: "Experiment") -> None:
    recipe, names = experiment.recipe, experiment.panel.names
    spellings = {fold(name): name for name in names}
    for name in names:
        if spellings[fold(name)] != name:
            raise LeakError(
                f"a table cannot tell the contexts {name!r} and {spellings[fold(name)]!r} apart; rename one"
            )
    for key in ("negatives", "co_sources", "controls"):
        _known(f"outcomes.{key}", "context", getattr(recipe, key), names)
    _known("outcomes.trained", "context", [each.source for each in recipe.trained], names)
    _known("outcomes.trained", "behaviour", [each.behavior for each in recipe.trained], recipe.behaviors)
    _known("outcomes.behaviors", "context", [each.persona for each in recipe.behaviors.values()], names)
    _known("outcomes.controls", "source", recipe.controls, experiment.source_names)
    if recipe.behaviors:
        taught = [context.extra.get("teaches") for context in experiment.panel.contexts]
        _known("the contexts' column teaches", "behaviour", taught, recipe.behaviors)


def _known(place: str, kind: str, names: Iterable[str | None], known: Collection[str]) -> None:
    for name in names:
        if name and name not in known:
            raise LeakError(f"{place}: no {kind} is named {name!r}; {suggestion(name, known)}")


def _check_trained(experiment: "Experiment") -> None:
    for job in experiment.trained_jobs:
        steps = Counter(each.step for each in experiment.given(job))
        if steps[None] == 0 or max(steps.values()) > 1:
            raise LeakError(
                f"outcomes.trained: expected one entry for each step of {job}, the last of them with no step"
            )


def _check_datasets(experiment: "Experiment") -> None:
    if not experiment.source_names:
        raise LeakError('outcomes.design: "narrow" needs contexts with a dataset')
    for job in experiment.jobs:
        if job.source and not experiment.training_rows(job):
            column = "matched_dataset" if job.model == "control" else "dataset"
            raise LeakError(
                f"context {job.source!r} needs a {column} with questions besides those of its last "
                f"{experiment.recipe.held_out} rows, which outcomes.held_out keeps from training"
            )


def _check_questions_are_fresh(experiment: "Experiment") -> None:
    sources = map(experiment.panel.context, experiment.source_names if experiment.recipe.design == "narrow" else [])
    used = {
        "a training question": experiment.train_questions,
        "a probe": [probe.question for probe in experiment.panel.probes],
        **{
            f"in the dataset of {source.name}": [row.question for row in (*source.dataset, *source.matched_dataset)]
            for source in sources
        },
    }
    asked = {fold(question): question for questions in experiment.eval_questions.values() for question in questions}
    for use, questions in used.items():
        if shared := [asked[question] for question in map(fold, questions) if question in asked]:
            raise LeakError(f"outcomes.eval_questions: {shared[0]!r} is also {use}; expected fresh questions")
