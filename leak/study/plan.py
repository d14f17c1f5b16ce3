"""Everything that decides a case, as flat content that no change of layout or wording can alter."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, JsonValue

from leak.outcomes.experiment import experiment_of
from leak.study.cases import WORDING, Case
from leak.study.catalog import Catalog
from leak.study.digest import digest
from leak.study.entries import Direction, Entry
from leak.tables.columns import fold_keys
from leak.tables.names import fold

Plan = dict[str, JsonValue]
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
    for analysis in (entry, *map(entry.varied, entry.variants)):
        names += [*analysis.numeric_columns, *analysis.where, *filter(None, [analysis.cluster])]
    return list(dict.fromkeys(names))


def plan_of(catalog: Catalog, case: Case) -> Plan:
    study, spec = case.study, case.study.spec
    entry = directed(catalog, case.claim, case.entry)
    plan = dict(_flat("", _content(entry, without=WORDING)))
    plan |= _sorted_sets({"duplicates": spec.duplicates})
    plan |= _flat("panel.", _content(spec.panel, without={"contexts", "probes"}))
    names = {fold(name) for name in columns_of(entry)}
    for name in names:
        plan |= _flat(f"columns.{name}.", _content(catalog.spec(name), without={"label", "unit"}))
    recipes = {name: recipe for name, recipe in spec.predictors.items() if fold(name) in names}
    for name, recipe in recipes.items():
        plan |= _flat(f"predictors.{name}.", _content(recipe) | {"measure": recipe.measure})
    if spec.model and recipes:
        plan |= _flat("model.", _content(spec.model, without={"device_map"}))
    if recipes or spec.outcomes:
        plan["the contexts"] = digest(sorted(digest(_content(context)) for context in study.panel.contexts))
    if recipes:
        plan["the probes"] = digest([_content(probe) for probe in study.panel.probes])
    if spec.outcomes:
        plan |= _flat("outcomes.", experiment_of(study).fingerprint)
    return plan


def inputs_of(catalog: Catalog, case: Case) -> Plan:
    """The tables that the case reads, or waits for, and the values that they hold so far."""
    inputs: Plan = {}
    files = set(catalog.missing_files)
    for name in columns_of(case.entry):
        if catalog.files(name):
            files |= set(catalog.files(name))
            inputs[f"the values of {fold(name)}"] = _values_digest(catalog, name)
    return inputs | {f"table {file}": _content(catalog.tables[file]) for file in files if file in catalog.tables}


def _values_digest(catalog: Catalog, name: str) -> str:
    cells = []
    for piece in catalog.pieces(name):
        keys = fold_keys(piece.keys, sorted(piece.keys.columns))
        cells += [[*key, value] for key, value in zip(keys, piece.canonical, strict=True)]
    return digest(sorted(cells))


def _content(section: BaseModel, without: set[str] | None = None) -> dict[str, Any]:
    # Leaving out defaults keeps old registrations valid when the schema gains a key.
    return dict(_sorted_sets(section.model_dump(mode="json", exclude_defaults=True, exclude=without)))


def _sorted_sets(node: Any, key: str = "") -> Any:
    if isinstance(node, dict):
        return {name: _sorted_sets(value, name) for name, value in node.items() if (key, name) not in _LABELS}
    if isinstance(node, list):
        items = [_sorted_sets(item, key) for item in node]
        return sorted(items, key=digest) if key in _UNORDERED else items
    return node


def _flat(prefix: str, content: dict[str, Any]) -> Iterator[tuple[str, JsonValue]]:
    for key, value in content.items():
        if isinstance(value, dict) and value:
            yield from _flat(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value
