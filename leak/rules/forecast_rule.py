"""A fitted rule with all that it takes to measure its columns somewhere else."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Literal

from leak.base import Record
from leak.engine.depth import layer_count
from leak.engine.source import local_folder, resolve_revision
from leak.engine.spec import ModelSpec
from leak.errors import LeakError
from leak.predictors import recipes as kinds
from leak.predictors.measure import Measurer
from leak.predictors.recipes import Recipe
from leak.predictors.training import Training, training_of
from leak.rules.contest import fit_rule
from leak.rules.fitted import FittedRule
from leak.rules.spec import ContestSpec
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.load import Study
from leak.study.registry import Registry
from leak.study.selection import select
from leak.study.stimuli import Context, Probe
from leak.study.stored import read_stored
from leak.tables.names import fold, suggestion

BUNDLED_RULE = Path(str(files("leak.rules"))) / "forecast_rule.json"
# The first names one behaviour's text, and the others need columns that only the study's own contexts have.
TIED_TO_A_STUDY = (kinds.BaseLogP, kinds.InContextCosine, kinds.TaskMatch)
OF_THE_TRAINED_SET = (kinds.MidpointCosine, kinds.MeanCosine)


class ForecastRule(Record):
    format: Literal[1] = 1
    study: str  # its title
    outcome: str  # its label
    model: ModelSpec
    revision: str
    layers: int
    rule: FittedRule
    recipes: dict[str, Recipe]  # of the rule's columns, and no others
    anchors: list[Context]  # the contexts that the rule or a recipe names
    probes: list[Probe]
    training: Training | None
    trained: list[str] = []  # panel.trained, where a recipe uses it and it is not the negatives
    of_negatives: list[str] = []  # the columns that use it, where it is
    left_out: list[str] = []  # the contest's columns that no forecast can measure


def read_rule(path: Path | None) -> ForecastRule:
    if rule := read_stored(path or BUNDLED_RULE, ForecastRule):
        return rule.model_copy(update={"model": rule.model.with_consent(False)})
    problem = f"--rule {path}: no such file" if path else "this copy of leak comes with no fitted rule"
    raise LeakError(f"{problem}; make one with `leak fit-rule STUDY --out rule.json`, and give it as --rule")


def fit_on_study(study: Study, measurer: Measurer, entry_name: str | None = None) -> ForecastRule:
    """The best rule of a contest, fitted on the rows of one of its entries."""
    case, catalog, model = _case(study, entry_name), Catalog(study, measurer), study.spec.model
    if model is None or case.entry.contest is None:
        raise LeakError(f"{study.path}: model: missing; a rule can forecast only from columns that leak measures")
    registry = Registry(catalog)
    if awaited := registry.still_to_come(case):
        raise LeakError(f"{study.path}: no rule can be fitted without {' and '.join(awaited)}")
    registry.seal_study()
    usable = {
        fold(name): recipe
        for name, recipe in study.spec.predictors.items()
        if catalog.is_measured(name) and not isinstance(recipe, TIED_TO_A_STUDY)
    }
    left_out = [name for name in case.entry.contest.columns if fold(name) not in usable]
    contest = _without(case.entry.contest, left_out)
    entry = case.entry.model_copy(update={"contest": contest})
    rule = fit_rule(select(catalog, entry).cells.frame, entry.outcome, contest)
    recipes = {name: usable[fold(name)] for name in rule.columns}
    named = {name for recipe in recipes.values() for name in _contexts_named(recipe)}
    training, of_trained = (
        training_of(study),
        [n for n, each in recipes.items() if isinstance(each, OF_THE_TRAINED_SET)],
    )
    are_negatives = training is not None and set(study.panel.trained) == set(training.negatives)
    trained = list(study.panel.trained) if of_trained and not are_negatives else []
    anchors = set(map(fold, filter(None, [*named, *trained, rule.default_context])))
    local = local_folder(model, study.folder)
    return ForecastRule(
        study=study.spec.title,
        outcome=catalog.spec(entry.outcome).label or entry.outcome,
        model=model.model_copy(update={"name": str(local.resolve()) if local else model.name, "device_map": None}),
        revision=resolve_revision(model, study.folder),
        layers=layer_count(model, study.folder),
        rule=rule,
        recipes=recipes,
        anchors=[context for context in study.panel.contexts if fold(context.name) in anchors],
        probes=list(study.panel.probes),
        training=training,
        trained=trained,
        of_negatives=of_trained if are_negatives else [],
        left_out=left_out,
    )


def _case(study: Study, name: str | None) -> Case:
    cases = [case for case in cases_of(study) if case.entry.contest and not case.entry.held_out]
    if not cases:
        raise LeakError(f"{study.path}: claims: expected an entry with a contest and no held_out rows")
    if name is None:
        return cases[0]
    for case in cases:
        if name in (case.name, case.key):
            return case
    raise LeakError(f"--entry: no contest's entry is called {name!r}; {suggestion(name, [case.key for case in cases])}")


def _without(contest: ContestSpec, columns: list[str]) -> ContestSpec:
    kept = {role: [name for name in names if name not in columns] for role, names in contest.features.items()}
    features = {role: names for role, names in kept.items() if names}
    if not features:
        raise LeakError("the contest has no column that a forecast can measure; expected some under [predictors]")
    changes = {
        "features": features,
        "own_rules": {name: terms for name, terms in contest.own_rules.items() if set(terms).isdisjoint(columns)},
        "default_context": contest.default_context if "to_default" in features else None,
        "outcomes": [],
    }
    return contest.model_copy(update=changes)


def _contexts_named(recipe: Recipe) -> Iterator[str | None]:
    if isinstance(recipe, kinds.FromContext):
        yield recipe.context
        yield from _contexts_named(recipe.of)
    elif isinstance(recipe, kinds.DivergenceRecipe):
        yield recipe.answer_context
