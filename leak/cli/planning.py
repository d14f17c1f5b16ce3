"""`leak power` and `leak register`: what is done before there are outcomes."""

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path

from leak.cli.terminal import open_study
from leak.columns.data import StudyData
from leak.core.errors import LeakError
from leak.engine.source import revisions_on_machine
from leak.registration.own_code import own_code
from leak.registration.registry import Registry, registration_note
from leak.run.check import check_study
from leak.run.power import size_case
from leak.study.cases import Case


def show_power(name: str, tests: Sequence[Path] = ()) -> None:
    registry, _ = _checked(name, tests)
    for case in registry.data.cases:
        design, power = size_case(registry, case)
        print(f"{case.id}: {design.description}")
        width = min(shutil.get_terminal_size().columns, 120)
        print(
            textwrap.indent(
                textwrap.fill(f"{power.note} It will cover {design.covers}. Assumed: {power.assumptions}", width - 2),
                "  ",
            )
        )


def register_study(name: str, reason: str | None, tests: Sequence[Path] = ()) -> None:
    registry, code = _checked(name, tests)
    study, changed = registry.study, registry.register(reason)
    print(registration_note(study))
    for case in registry.data.cases:
        for each in (each for each in registry.status(case).amendments if each.date is None):
            print(f"{case.id} shows as amended: {each.difference}. {each.reason}")
    if not changed:
        print("Nothing has changed since.")
        return
    model = study.spec.model
    if model and not revisions_on_machine(model, study.folder):
        print(f"{model.name} is not on this machine, so its version is frozen when it is first used.")
    for claim in study.spec.own_claims:
        if study.spec.claims.get(claim) and f"test_{claim}" not in code:
            print(f"test_{claim} was not found, so its code is frozen when it first runs. --tests names its file.")
    if missing := registry.data.columns.read.missing_files:
        print(f"Still to come: {', '.join(missing)}.")
    for line in dict.fromkeys(filter(None, (_planned_size(registry, case) for case in registry.data.cases))):
        print(line)
    print(
        f"Commit {study.companion('registration')}. A local hash shows that the plan has not changed. It cannot prove "
        "the date, or that nobody saw the outcomes first: for that, post the hash somewhere public before you train."
    )


def _planned_size(registry: Registry, case: Case) -> str | None:
    if size := registry.planned_size(case):
        return f"{case.id} is planned for {size:,} cells, and is interim until it has them. planned_size changes that."
    if registry.data.columns.state(case.entry.outcome).is_awaited and not registry.study.spec.outcomes:
        return f"{case.id} has no planned_size, so the first outcomes to arrive are taken to be all of them."
    return None


def _checked(name: str, tests: Sequence[Path]) -> tuple[Registry, dict[str, str]]:
    """The study's registry, and the hashes of the user's code that was found."""
    study = open_study(name)
    registry, code = Registry(StudyData(study)), own_code(study, tests)
    check_study(registry, planning=True)
    for column, recipe in study.spec.own_predictors.items():
        if recipe.function not in code:
            raise LeakError(
                f"{study.path}: predictors.{column}.function: expected one function called {recipe.function} "
                "and marked @leak.predictor, in the study's folder, or in the file that --tests names"
            )
    registry.add_code(code)
    return registry, code
