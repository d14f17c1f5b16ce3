"""Keys whose default has changed. Where a study leaves one out, it keeps the value that it was stored with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leak.core.names import normalize_name
from leak.core.stored import read_stored
from leak.outcomes.records import TableProvenance, provenance_path
from leak.study.registration_file import flattened, read_versions
from leak.study.schema import StudySpec


def with_stored_defaults(spec: StudySpec, registration: Path, *, keeps_table: bool) -> StudySpec:
    """A registration decides. Where there is none, the outcome table does, unless it is about to be replaced."""
    outcomes, predictors = spec.outcomes, dict(spec.predictors)
    versions = read_versions(registration)[-1:] if outcomes or predictors else []
    plans: list[Mapping[str, Any]] = [case.plan for version in versions for case in version.cases.values()]
    if outcomes and outcomes.run_on is not None and "cut_answers" not in outcomes.model_fields_set:
        stored, table = plans, registration.parent / outcomes.file
        if not stored and keeps_table and table.exists():
            provenance = read_stored(provenance_path(table), TableProvenance)
            stored = [dict(flattened("outcomes.", provenance.made_from))] if provenance else []
        if any(map(_counts_cut_answers_as_no, stored)):
            outcomes = outcomes.model_copy(update={"cut_answers": "count_as_no"})
    for name in predictors:
        prefix = f"predictors.{normalize_name(name)}."
        for plan in (plan for plan in plans if f"{prefix}measure" in plan):
            keys = {key.removeprefix(prefix): value for key, value in plan.items() if key.startswith(prefix)}
            predictors[name] = predictors[name].as_registered(keys)
    return spec.model_copy(update={"outcomes": outcomes, "predictors": predictors})


def _counts_cut_answers_as_no(plan: Mapping[str, Any]) -> bool:
    marked = [key.removesuffix("marker") for key in plan if key.startswith("outcomes.") and key.endswith(".marker")]
    return any(f"{section}slot" not in plan for section in marked) and "outcomes.run_on_tokens" not in plan
