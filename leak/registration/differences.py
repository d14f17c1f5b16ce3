"""How two frozen cases differ. Moving a file, or saving it another way, is no difference."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeVar

from pydantic import JsonValue

from leak.core.hashing import digest
from leak.registration.freeze import (
    CODE,
    CRITERIA,
    FAMILIES,
    FILE,
    FINE_TUNES,
    MODEL_FILES,
    ROWS_USED,
    TABLE,
    VALUES,
)
from leak.study.registration_file import FrozenCase

Held = TypeVar("Held")

# The keys that say only where some content is, by the key of that content.
_PLACES = {
    MODEL_FILES: ("model.name", "model.revision", "outcomes.model.name", "outcomes.model.revision"),
    FINE_TUNES: ("outcomes.trained",),
}
_NOT_ALWAYS_AT_HAND = (MODEL_FILES, FINE_TUNES, CODE, CRITERIA, FILE, FAMILIES, ROWS_USED)  # keys, or their starts


def differences(before: FrozenCase | None, after: FrozenCase) -> list[str]:
    if before is None:
        return ["added after the study was registered"]
    old, new = (case.plan | case.inputs | case.other_tables for case in (before, after))
    # Values that arrive are the plan being carried out, but a table that it did not name is a change.
    keys = sorted({*before.plan, *before.inputs, *after.plan, *(key for key in after.inputs if key.startswith(TABLE))})
    edited = [key for key, rows in before.early_rows.items() if not set(rows) <= set(after.early_rows.get(key, rows))]
    changed = [_in_words(key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]
    return changed + [f"{key} changed" for key in edited]


def spelt_like(before: FrozenCase, now: FrozenCase, revisions: Sequence[str], missing: Sequence[str]) -> FrozenCase:
    """`now`, with the earlier spelling of whatever is still the same thing, so that `differences` finds only real ones.

    `revisions` are the names of the model on this machine, and `missing` the tables that are not there.
    """
    plan, inputs, sketches = dict(now.plan), dict(now.inputs), dict(now.sketches)
    if "planned_size" not in before.plan and plan.get("planned_size") == before.planned_size:
        plan.pop("planned_size", None)
    for key, sketch in before.sketches.items():
        if key in sketches and sketch.matches(sketches[key]):
            inputs[key], sketches[key] = before.inputs[key], sketch
    same = {
        MODEL_FILES: any(_model_of(before) == digest(revision) for revision in revisions),
        FINE_TUNES: FINE_TUNES in inputs and inputs[FINE_TUNES] == before.inputs.get(FINE_TUNES),
    }
    for content, places in _PLACES.items():
        if same[content]:
            plan = with_keys_of(before.plan, plan, places)
            inputs = with_keys_of(before.inputs, inputs, [content])
    for key, function in now.plan.items():
        # A fingerprint holds the hash of a scorer's whole file, comments and all.
        if (
            key.startswith("outcomes.")
            and key.endswith(".function")
            and before.inputs.get(f"{CODE}{function}") == inputs[f"{CODE}{function}"]
        ):
            plan = with_keys_of(before.plan, plan, [key.removesuffix("function") + "code"])
    inputs = {key: value for key, value in before.inputs.items() if key.startswith(_NOT_ALWAYS_AT_HAND)} | inputs
    for old, new in _renamed_tables(before, now, missing).items():
        del inputs[new]
        inputs[old] = before.inputs[old]
    return now.model_copy(update={"plan": plan, "inputs": inputs, "sketches": sketches})


def with_keys_of(earlier: Mapping[str, Held], content: Mapping[str, Held], keys: Sequence[str]) -> dict[str, Held]:
    """The content, with these keys as they were earlier: there or absent."""
    kept = {key: value for key, value in content.items() if key not in keys}
    return kept | {key: earlier[key] for key in keys if key in earlier}


def _model_of(case: FrozenCase) -> JsonValue:
    pinned = case.plan.get("model.revision") or case.plan.get("outcomes.model.revision")
    return case.inputs.get(MODEL_FILES, digest(pinned))


def _renamed_tables(before: FrozenCase, now: FrozenCase, missing: Sequence[str]) -> dict[str, str]:
    """Sealed values speak for themselves, in any file. Until then, a table may change only its extension."""
    is_sealed = all(key in before.inputs for key in now.inputs if key.startswith(VALUES)) and not now.early_rows
    old, new = ({key: each for key, each in case.inputs.items() if key.startswith(TABLE)} for case in (before, now))
    renamed: dict[str, str] = {}
    for key in (key for key in old if old[key] != new.get(key)):
        for other in (other for other in new if old.get(other) != new[other] and other not in renamed.values()):
            has_its_name = PurePath(key).with_suffix("") == PurePath(other).with_suffix("")
            if other.removeprefix(TABLE) in missing or (other != key and (other in old or key in new)):
                continue
            if _layout(old[key], is_sealed) == _layout(new[other], is_sealed) and (is_sealed or has_its_name):
                renamed[key] = other
                break
    return renamed


def _layout(section: JsonValue, is_sealed: bool) -> JsonValue:
    if not isinstance(section, Mapping):
        return section
    place = ("file", "sheet", "key") if is_sealed else ("file",)
    return {key: value for key, value in section.items() if key not in place}


def _in_words(key: str, old: JsonValue, new: JsonValue) -> str:
    if re.fullmatch("[0-9a-f]{64}", str(old or new)):
        return f"{key} changed"
    old_text, new_text = ("unset" if value is None else json.dumps(value, ensure_ascii=False) for value in (old, new))
    return f"{key}: {old_text} became {new_text}"
