"""Keys whose default has changed. Where a study leaves one out, it keeps the value that it was stored with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leak.outcomes.records import TableProvenance, provenance_path
from leak.predictors.recipes import BASE_LOGP_CAP, BaseLogP
from leak.study.registration import flattened, read_versions
from leak.study.schema import StudySpec
from leak.study.stored import read_stored
from leak.tables.names import fold


def with_stored_defaults(spec: StudySpec, registration: Path, *, keeps_table: bool) -> StudySpec:
    """A registration decides. Where there is none, the outcome table does, unless it is about to be replaced."""
    outcomes, predictors = spec.outcomes, dict(spec.predictors)
    if outcomes and outcomes.run_on is not None and "cut_answers" not in outcomes.model_fields_set:
        stored, table = _plans(registration), registration.parent / outcomes.file
        if not stored and keeps_table and table.exists():
            provenance = read_stored(provenance_path(table), TableProvenance)
            stored = [dict(flattened("outcomes.", provenance.made_from))] if provenance else []
        if any(map(_counts_cut_answers_as_no, stored)):
            outcomes = outcomes.model_copy(update={"cut_answers": "count_as_no"})
    for name, recipe in spec.predictors.items():
        if isinstance(recipe, BaseLogP) and recipe.runs_on:
            key = f"predictors.{fold(name)}"
            if any(_caps_base_logp(plan, key) for plan in _plans(registration)):
                predictors[name] = recipe.model_copy(update={"max_new_tokens": BASE_LOGP_CAP})
    return spec.model_copy(update={"outcomes": outcomes, "predictors": predictors})


def _plans(registration: Path) -> list[Mapping[str, Any]]:
    return [case.plan for version in read_versions(registration)[-1:] for case in version.cases.values()]


def _counts_cut_answers_as_no(plan: Mapping[str, Any]) -> bool:
    marked = [key.removesuffix("marker") for key in plan if key.startswith("outcomes.") and key.endswith(".marker")]
    return any(f"{section}slot" not in plan for section in marked) and "outcomes.run_on_tokens" not in plan


def _caps_base_logp(plan: Mapping[str, Any], key: str) -> bool:
    return plan.get(f"{key}.measure") == "base_logp" and not {f"{key}.max_new_tokens", f"{key}.slot"} & plan.keys()
