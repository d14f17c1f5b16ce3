"""The registration file: every version of a study's plan, of which none is ever rewritten."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from leak.core.base import Stored
from leak.core.errors import LeakError
from leak.core.hashing import digest
from leak.core.stored import read_stored, write_stored
from leak.tables.values import Sketch

FrozenInputs = dict[str, JsonValue]


class FrozenCase(Stored):
    """Everything that decides a case. `inputs` may arrive later, and `plan` may not."""

    plan: FrozenInputs
    inputs: FrozenInputs
    outcomes_existed: bool
    other_tables: FrozenInputs = {}
    sketches: dict[str, Sketch] = {}  # of the columns of numbers, by their key in `inputs`
    early_rows: dict[str, list[str]] = {}  # a hash for each value of a column that is still growing, file by file
    planned_size: int | None = None  # the cells that it had rows for, before it had outcomes
    methods: int = 1  # which defaults its plan leaves out


class Version(Stored):
    """A study's cases as they were frozen at one time."""

    date: str
    commit: str | None
    reason: str | None
    cases: dict[str, FrozenCase]
    awaited_tables: list[str] = []


class Registration(Stored):
    """The first version is the registration, and each later one amends it or seals values that have arrived."""

    format: Literal[1] = 1
    versions: list[Version] = Field(min_length=1)
    sha256: str


def read_versions(path: Path) -> list[Version]:
    registration = read_stored(path, Registration)
    if registration and registration.sha256 != checksum(registration.versions):
        raise LeakError(f"{path}: edited since leak wrote it; restore it from version control")
    return registration.versions if registration else []


def add_version(path: Path, cases: dict[str, FrozenCase], reason: str | None, awaited: list[str]) -> list[Version]:
    date, commit = datetime.now(UTC).isoformat(timespec="seconds"), _git_commit(path.parent)
    versions = [
        *read_versions(path),
        Version(date=date, commit=commit, reason=reason, cases=cases, awaited_tables=awaited),
    ]
    write_stored(path, Registration(versions=versions, sha256=checksum(versions)))
    return versions


def checksum(versions: list[Version]) -> str:
    return digest([version.model_dump(mode="json", exclude_defaults=True) for version in versions])


def _git_commit(folder: Path) -> str | None:
    if not shutil.which("git"):
        return None
    head = subprocess.run(["git", "rev-parse", "--verify", "-q", "HEAD"], cwd=folder, capture_output=True, text=True)
    return head.stdout.strip() or None


def flattened(prefix: str, content: Mapping[str, Any]) -> Iterator[tuple[str, JsonValue]]:
    """Nested content as a plan has it, under keys such as outcomes.model.name."""
    for key, value in content.items():
        if isinstance(value, dict) and value:
            yield from flattened(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value
