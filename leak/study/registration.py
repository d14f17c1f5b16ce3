"""Freezing a study's plan, and saying how each case stands against it."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from leak.base import Record
from leak.errors import LeakError
from leak.results import Amendment, Status
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.digest import digest
from leak.study.load import Study
from leak.study.plan import Plan, inputs_of, plan_of
from leak.study.stored import read_stored, write_stored


class FrozenCase(Record):
    plan: Plan
    inputs: Plan
    outcomes_existed: bool


class Version(Record):
    date: str
    commit: str | None
    reason: str | None
    cases: dict[str, FrozenCase]


class Registration(Record):
    """The first version is the registration, and the later ones are its amendments."""

    format: Literal[1] = 1
    versions: list[Version] = Field(min_length=1)
    sha256: str


@dataclass(frozen=True)
class Standing:
    status: Status
    shared_by: int
    amendments: list[Amendment] = field(default_factory=list)


def read_versions(study: Study) -> list[Version]:
    path = study.companion("registration")
    registration = read_stored(path, Registration)
    if registration and registration.sha256 != seal(registration.versions):
        raise LeakError(f"{path}: edited since leak register wrote it; restore it from version control")
    return registration.versions if registration else []


def seal(versions: list[Version]) -> str:
    return digest([version.model_dump(mode="json") for version in versions])


def register(study: Study, reason: str | None = None) -> list[Version]:
    """Add a version if the plan has changed. Earlier versions are never rewritten."""
    catalog, versions = Catalog(study), read_versions(study)
    cases = {case.key: _freeze(catalog, case) for case in cases_of(study)}
    if not cases:
        raise LeakError(f"{study.path}: claims: missing; expected at least one entry to register")
    if versions:
        last = versions[-1].cases
        changes = [f"{key} was withdrawn" for key in last if key not in cases]
        changes += [f"{key}: {change}" for key in cases for change in _differences(last.get(key), cases[key])]
        if not changes:
            return versions
        if not (reason and reason.strip()):
            raise LeakError(f"{study.path} has changed since it was registered ({changes[0]}); say why with --reason")
    date = datetime.now(UTC).isoformat(timespec="seconds")
    versions = [*versions, Version(date=date, commit=_git_commit(study.folder), reason=reason, cases=cases)]
    write_stored(study.companion("registration"), Registration(versions=versions, sha256=seal(versions)))
    return versions


def standing_of(catalog: Catalog, case: Case) -> Standing:
    study, versions = case.study, read_versions(case.study)
    unplanned: Status = "re-analysis" if study.spec.reanalysis else "exploratory"
    # Withdrawing a primary case does not hand its share of alpha to the others.
    ever_primary = {other.key for other in cases_of(study) if other.entry.role == "primary"}
    ever_primary = ever_primary.union(*map(_primary_keys, versions))
    if not any(case.key in version.cases for version in versions):
        return Standing("exploratory" if versions else unplanned, _sharing(case, ever_primary))
    now, first = _freeze(catalog, case), versions[0].cases.get(case.key)
    if first and not _differences(first, now):
        seen = first.outcomes_existed or study.spec.reanalysis
        # Nor does adding one later take any from a case that stands as registered.
        return Standing("re-analysis" if seen else "pre-registered", _sharing(case, _primary_keys(versions[0])))
    return Standing("amended", _sharing(case, ever_primary), _amendments(case.key, versions, now))


def withdrawn_cases(study: Study) -> list[str]:
    registered = {key for version in read_versions(study) for key in version.cases}
    return sorted(registered - {case.key for case in cases_of(study)})


def registration_note(study: Study) -> str:
    versions = read_versions(study)
    if not versions:
        return "A re-analysis of outcomes that were already known." if study.spec.reanalysis else "Not registered."
    first = versions[0]
    existed = sum(case.outcomes_existed for case in first.cases.values())
    when = f"when {existed} of its {len(first.cases)} cases had outcomes" if existed else "before it had outcomes"
    commit = f" at commit {first.commit[:12]}" if first.commit else ", outside any git history"
    amended = f" Last amended on {versions[-1].date[:10]}." if len(versions) > 1 else ""
    return f"Registered on {first.date[:10]}{commit}, {when}. SHA-256 {seal(versions[:1])}.{amended}"


def _freeze(catalog: Catalog, case: Case) -> FrozenCase:
    return FrozenCase(
        plan=plan_of(catalog, case),
        inputs=inputs_of(catalog, case),
        outcomes_existed=not catalog.is_awaited(case.entry.outcome),
    )


def _primary_keys(version: Version) -> set[str]:
    return {key for key, case in version.cases.items() if case.plan.get("role") != "secondary"}


def _sharing(case: Case, primary_keys: set[str]) -> int:
    return sum(key.startswith(f"{case.claim}/") for key in primary_keys) if case.entry.role == "primary" else 1


def _amendments(key: str, versions: list[Version], now: FrozenCase) -> list[Amendment]:
    amendments, before = [], versions[0].cases.get(key)
    steps = [(version.cases.get(key), version.reason, version.date[:10]) for version in versions[1:]]
    for after, reason, date in [*steps, (now, None, None)]:
        if after:
            when = "" if date is None else f" ({'after' if after.outcomes_existed else 'before'} its outcomes existed)"
            amendments += [
                Amendment(difference=change + when, reason=reason, date=date) for change in _differences(before, after)
            ]
            before = after
    return amendments or [Amendment(difference="its values changed between two amendments", reason=None, date=None)]


def _differences(before: FrozenCase | None, after: FrozenCase) -> list[str]:
    if before is None:
        return ["added after the study was registered"]
    old, new = before.plan | before.inputs, after.plan | after.inputs
    # The outcomes arriving is the plan being carried out, and a table no longer read decides nothing.
    inputs = {key for key in after.inputs if key in before.inputs or key.startswith("table ")}
    keys = sorted({*before.plan, *after.plan, *inputs})
    return [_in_words(key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]


def _in_words(key: str, old: JsonValue, new: JsonValue) -> str:
    if re.fullmatch("[0-9a-f]{64}", str(old or new)):
        return f"{key} changed"
    old_text, new_text = ("unset" if value is None else json.dumps(value, ensure_ascii=False) for value in (old, new))
    return f"{key}: {old_text} became {new_text}"


def _git_commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    head = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=folder, capture_output=True, text=True)
    return head.stdout.strip() or None
