"""Freezing a study's plan, and saying how two frozen plans differ."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from leak.base import Record
from leak.errors import LeakError
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.digest import digest
from leak.study.load import Study
from leak.study.plan import TABLE, Plan, inputs_of, plan_of, tables_of
from leak.study.stored import read_stored, write_stored


class FrozenCase(Record):
    plan: Plan
    inputs: Plan
    outcomes_existed: bool
    other_tables: Plan = {}


class Version(Record):
    date: str
    commit: str | None
    reason: str | None
    cases: dict[str, FrozenCase]
    awaited_tables: list[str] = []


class Registration(Record):
    """The first version is the registration, and each later one amends it or seals values that have arrived."""

    format: Literal[1] = 1
    versions: list[Version] = Field(min_length=1)
    sha256: str


def read_versions(study: Study) -> list[Version]:
    path = study.companion("registration")
    registration = read_stored(path, Registration)
    if registration and registration.sha256 != seal(registration.versions):
        raise LeakError(f"{path}: edited since leak register wrote it; restore it from version control")
    return registration.versions if registration else []


def seal(versions: list[Version]) -> str:
    return digest([version.model_dump(mode="json", exclude_defaults=True) for version in versions])


def register(study: Study, reason: str | None = None) -> list[Version]:
    """Add a version if the plan has changed or values have arrived. Earlier versions are never rewritten."""
    catalog, versions = Catalog(study), read_versions(study)
    cases = {case.key: freeze(catalog, case) for case in cases_of(study)}
    if not cases:
        raise LeakError(f"{study.path}: claims: missing; expected at least one entry to register")
    if versions:
        last = versions[-1].cases
        changes = [f"{key} was withdrawn" for key in last if key not in cases]
        changes += [f"{key}: {change}" for key in cases for change in differences(last.get(key), cases[key])]
        if not changes and all(case.inputs.keys() <= last[key].inputs.keys() for key, case in cases.items()):
            return versions
        if not changes:
            reason = None
        elif not (reason and reason.strip()):
            raise LeakError(f"{study.path} has changed since it was registered ({changes[0]}); say why with --reason")
    date = datetime.now(UTC).isoformat(timespec="seconds")
    awaited = [table.file for table in study.spec.table if table.file in catalog.missing_files]
    commit = _git_commit(study.folder)
    versions = [*versions, Version(date=date, commit=commit, reason=reason, cases=cases, awaited_tables=awaited)]
    write_stored(study.companion("registration"), Registration(versions=versions, sha256=seal(versions)))
    return versions


def registration_note(study: Study) -> str:
    versions = read_versions(study)
    if not versions:
        return "A re-analysis of outcomes that were already known." if study.spec.reanalysis else "Not registered."
    first = versions[0]
    existed = sum(case.outcomes_existed for case in first.cases.values())
    when = f"when {existed} of its {len(first.cases)} cases had outcomes" if existed else "before it had outcomes"
    commit = f" at commit {first.commit[:12]}" if first.commit else ", outside any git history"
    later = "".join(
        f" {'Amended' if each.reason else 'New values sealed'} on {each.date[:10]}." for each in versions[1:]
    )
    return f"Registered on {first.date[:10]}{commit}, {when}. SHA-256 {seal(versions[:1])}.{later}"


def freeze(catalog: Catalog, case: Case) -> FrozenCase:
    inputs = inputs_of(catalog, case)
    return FrozenCase(
        plan=plan_of(catalog, case),
        inputs=inputs,
        outcomes_existed=case.study.spec.reanalysis or not catalog.is_awaited(case.entry.outcome),
        other_tables={key: table for key, table in tables_of(catalog).items() if key not in inputs},
    )


def differences(before: FrozenCase | None, after: FrozenCase) -> list[str]:
    if before is None:
        return ["added after the study was registered"]
    old, new = (case.plan | case.inputs | case.other_tables for case in (before, after))
    # Values that arrive are the plan being carried out, but a table that it did not name is a change.
    keys = sorted({*before.plan, *before.inputs, *after.plan, *(key for key in after.inputs if key.startswith(TABLE))})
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
