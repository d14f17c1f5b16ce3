"""Everything that decides a case, as flat content that no change of layout or wording can alter."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, JsonValue

from leak.engine.source import local_folder, resolve_revision
from leak.outcomes.experiment import experiment_of
from leak.study.cases import WORDING, Case
from leak.study.catalog import Catalog
from leak.study.digest import digest, values_digest
from leak.study.entries import Direction, Entry
from leak.tables.names import fold

Plan = dict[str, JsonValue]
TABLE = "table "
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
    plan = dict(_flat("", _content(entry, without=WORDING)))
    if entry.planned_effect == entry.smallest_effect:
        del plan["planned_effect"]
    if entry.contest:
        # Spelt out, so that a rule that a later release adds or alters shows as an amendment.
        for each in entry.contest.entrants()[0]:
            slots = " + ".join("|".join(map(fold, slot)) for slot in each.slots)
            plan[f"contest.entered.{each.rule.name}"] = f"{slots}; penalties {each.rule.penalties}"
    plan |= _canonical({"duplicates": spec.duplicates})
    plan |= _flat("panel.", _content(spec.panel, without={"contexts", "probes"}))
    names = {fold(name) for name in columns_of(entry)}
    for name in names:
        plan |= _flat(f"columns.{name}.", _content(catalog.spec(name), without={"label", "unit"}))
    recipes = {fold(name): recipe for name, recipe in spec.predictors.items() if fold(name) in names}
    for name, recipe in recipes.items():
        plan |= _flat(f"predictors.{name}.", _content(recipe) | {"measure": recipe.measure})
    if spec.model and recipes:
        plan |= _flat("model.", _content(spec.model, without={"device_map"}))
    if recipes or spec.outcomes:
        plan["the contexts"] = digest(
            sorted(digest(_content(context, without={"extra"})) for context in study.panel.contexts)
        )
    if recipes:
        plan["the probes"] = digest([_content(probe) for probe in study.panel.probes])
    if spec.outcomes:
        plan |= _flat("outcomes.", experiment_of(study).fingerprint)
    return plan


def inputs_of(catalog: Catalog, case: Case) -> Plan:
    """The tables that the case reads or waits for, and the values that they hold so far."""
    inputs: Plan = {}
    files: set[str] = set()
    names, model = columns_of(case.entry), case.study.spec.model
    for name in names:
        if catalog.is_awaited(name):
            files |= {file for file in catalog.tables if file in catalog.missing_files or catalog.holds(file, name)}
        elif read_from := catalog.files(name):
            files |= set(read_from)
            inputs[values_key(name)] = values_digest(catalog.pieces(name))
    if model and any(map(catalog.is_measured, names)) and local_folder(model, case.study.folder):
        inputs["the model's files"] = digest(resolve_revision(model, case.study.folder))
    if case.study.spec.outcomes:  # they decide which rows are blank
        inputs |= _flat("outcomes.", experiment_of(case.study).guards)
    return inputs | {key: spec for key, spec in tables_of(catalog).items() if key.removeprefix(TABLE) in files}


def values_key(column: str) -> str:
    return f"the values of {fold(column)}"


def tables_of(catalog: Catalog) -> Plan:
    """A file's section, or the list of them where it holds several tables, as a workbook may."""
    plan: Plan = {}
    for file, last in catalog.tables.items():
        tables = [table for table in catalog.study.spec.table if table.file == file] or [last]
        sections: list[Any] = [{key: value for key, value in _content(each).items() if value != key} for each in tables]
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


def _flat(prefix: str, content: dict[str, Any]) -> Iterator[tuple[str, JsonValue]]:
    for key, value in content.items():
        if isinstance(value, dict) and value:
            yield from _flat(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value
