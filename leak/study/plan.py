"""Everything that decides a case, as flat content that no change of layout or wording can alter."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from leak.code import code_digest
from leak.engine.source import is_pinned
from leak.hashing import digest
from leak.outcomes.experiment import Experiment, experiment_of
from leak.predictors.recipes import BASE_LOGP_CAP, BaseLogP
from leak.study.cases import WORDING, Case
from leak.study.catalog import Catalog
from leak.study.entries import Direction, Entry
from leak.study.registration import FrozenCase, Plan, flattened
from leak.study.schema import CLAIMS
from leak.tables.names import fold

# Keys of a frozen case, and the starts of some. Registrations hold them, so they never change.
TABLE, VALUES = "table ", "the values of "
MODEL_FILES, FINE_TUNES = "the model's files", "the fine-tunes' files"
OWN_CODE, REPLACED_CODE = "the code of its test", "the built-in test's code"
_COLUMN_NAMES = {"outcome", "predictor", "rival", "controls", "cluster", "axes"}
_UNORDERED = {
    "among",
    "not_among",
    "controls",
    "exclude",
    "exclude_sources",
    "alternatives",
    "axes",
    "trained",
    "duplicates",
}
_LABELS = {("alternatives", "label"), ("positive_control", "label")}


def directed(catalog: Catalog, claim: str, entry: Entry) -> Entry:
    """The entry with its direction filled in: leakage rises with a similarity and falls with a distance."""
    kind = catalog.spec(entry.predictor).kind or ("distance" if claim == "js_subsumes_cosine" else "similarity")
    direction: Direction = entry.direction or ("positive" if kind == "similarity" else "negative")
    return entry.model_copy(update={"direction": direction})


def columns_of(entry: Entry) -> list[str]:
    """Every column that the entry, its alternatives and its positive control use."""
    names = list(entry.axes)
    for analysis in entry.analyses:
        names += [*analysis.numeric_columns, *analysis.where, *analysis.held_out, *filter(None, [analysis.cluster])]
    return list(dict.fromkeys(names))


def plan_of(catalog: Catalog, case: Case) -> Plan:
    study, spec = case.study, case.study.spec
    entry = directed(catalog, case.claim, case.entry)
    plan = dict(flattened("", _content(entry, without=WORDING)))
    if entry.planned_effect == entry.smallest_effect:
        del plan["planned_effect"]
    if entry.contest:
        # Spelt out, so that a rule that a later release adds or alters shows as an amendment.
        for each in entry.contest.entrants()[0]:
            slots = " + ".join("|".join(map(fold, slot)) for slot in each.slots)
            plan[f"contest.entered.{each.rule.name}"] = f"{slots}; penalties {each.rule.penalties}"
    plan |= _canonical({"duplicates": spec.duplicates})
    plan |= flattened("panel.", _content(spec.panel, without={"contexts", "probes"}))
    names = {fold(name) for name in columns_of(entry)}
    for name in names:
        plan |= flattened(f"columns.{name}.", _content(catalog.spec(name), without={"label", "unit"}))
    recipes = {fold(name): recipe for name, recipe in spec.predictors.items() if fold(name) in names}
    for name, recipe in recipes.items():
        plan |= flattened(f"predictors.{name}.", _content(recipe) | {"measure": recipe.measure})
        if isinstance(recipe, BaseLogP):
            plan = _with_stored_cap(plan, f"predictors.{name}.max_new_tokens", recipe)
    if spec.model and recipes:
        plan |= flattened("model.", _content(spec.model, without={"device_map"}))
    if recipes or spec.outcomes:
        plan["the contexts"] = digest(
            sorted(digest(_content(context, without={"extra"})) for context in study.panel.contexts)
        )
    if recipes:
        plan["the probes"] = digest([_content(probe) for probe in study.panel.probes])
    if spec.outcomes:
        plan |= flattened("outcomes.", experiment_of(study).fingerprint)
    return plan


def _with_stored_cap(plan: Plan, key: str, recipe: BaseLogP) -> Plan:
    """In a registration, a plan that leaves out this key means a cap of 48 tokens."""
    if recipe.runs_on:
        return plan | {key: "until the answer ends"}
    return {name: value for name, value in plan.items() if (name, value) != (key, BASE_LOGP_CAP)}


def freeze(catalog: Catalog, case: Case, revisions: Sequence[str], code: str | None) -> FrozenCase:
    """`revisions` are the model's names on this machine, and `code` is the hash of a test that is not leak's own."""
    plan, inputs = plan_of(catalog, case), inputs_of(catalog, case)
    spec = case.study.spec
    uses_model = spec.outcomes or any(map(catalog.is_measured, columns_of(case.entry)))
    if spec.model and uses_model and revisions and not is_pinned(spec.model):
        inputs[MODEL_FILES] = digest(revisions[0])
    if spec.outcomes:
        inputs |= _behind_outcomes(experiment_of(case.study))
    if code and case.claim in CLAIMS:
        plan[REPLACED_CODE] = code
    elif code:
        inputs[OWN_CODE] = code
    sketches = {values_key(name): catalog.sketch(name) for name in columns_of(case.entry) if catalog.files(name)}
    return FrozenCase(
        plan=plan,
        inputs=inputs,
        outcomes_existed=spec.reanalysis or not catalog.is_awaited(case.entry.outcome),
        other_tables={key: table for key, table in tables_of(catalog).items() if key not in inputs},
        sketches={key: sketch for key, sketch in sketches.items() if sketch},
    )


def inputs_of(catalog: Catalog, case: Case) -> Plan:
    """The tables that the case reads or waits for, and the values that they hold so far."""
    inputs: Plan = {}
    files: set[str] = set()
    for name in columns_of(case.entry):
        if catalog.is_awaited(name):
            files |= {file for file in catalog.tables if file in catalog.missing_files or catalog.holds(file, name)}
        elif read_from := catalog.files(name):
            files |= set(read_from)
            inputs[values_key(name)] = catalog.digest(name)
    if case.study.spec.outcomes:  # they decide which rows are blank
        inputs |= flattened("outcomes.", experiment_of(case.study).guards)
    return inputs | {key: spec for key, spec in tables_of(catalog).items() if key.removeprefix(TABLE) in files}


def _behind_outcomes(experiment: Experiment) -> Plan:
    """What a fingerprint knows only by its place: the files that a scorer imports, and the user's own fine-tunes."""
    content: Plan = {}
    for function in filter(None, (behavior.function for behavior in experiment.behaviors.values())):
        file, _, name = function.rpartition(":")
        content[f"the code of {function}"] = code_digest(experiment.folder / file, name)
    given, hashes = experiment.recipe.trained, experiment.trained_hashes
    if given and all(each.path in hashes for each in given):
        content[FINE_TUNES] = digest(sorted(digest(_content(each) | {"path": hashes[each.path][0]}) for each in given))
    return content


def values_key(column: str) -> str:
    return VALUES + fold(column)


def tables_of(catalog: Catalog) -> Plan:
    """A file's section, or the list of them where it holds several tables, as a workbook may."""
    plan: Plan = {}
    for file, last in catalog.tables.items():
        tables = [table for table in catalog.study.spec.table if table.file == file] or [last]
        sections: list[Any] = [
            {key: value for key, value in _content(each, without={"not_summaries"}).items() if value != key}
            for each in tables
        ]
        plan[TABLE + file] = sorted(sections, key=digest) if len(sections) > 1 else sections[0]
    return plan


def _content(section: BaseModel, without: set[str] | None = None) -> dict[str, Any]:
    # Leaving out defaults keeps old registrations valid when the schema gains a key.
    return dict(_canonical(section.model_dump(mode="json", exclude_defaults=True, exclude=without)))


def _canonical(node: Any, key: str = "") -> Any:
    if isinstance(node, dict):
        return {name: _canonical(value, name) for name, value in node.items() if (key, name) not in _LABELS}
    if isinstance(node, list):
        items = [_canonical(item, key) for item in node]
        return sorted(items, key=digest) if key in _UNORDERED else items
    return fold(node) if key in _COLUMN_NAMES else node
