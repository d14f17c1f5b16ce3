"""`leak power` and `leak register`: what is done before there are outcomes."""

import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path

from leak.cli.opening import open_study
from leak.engine.source import revisions_on_machine
from leak.study.catalog import Catalog
from leak.study.check import check_study
from leak.study.claim_code import own_claim_code
from leak.study.registry import Registry, registration_note
from leak.study.sizing import size_case


def show_power(name: str) -> None:
    study = open_study(name)
    check_study(study, planning=True)
    registry = Registry(Catalog(study))
    for case in registry.cases:
        design, power = size_case(registry, case)
        print(f"{case.id}: {design.description}")
        width = min(shutil.get_terminal_size().columns, 120)
        print(textwrap.indent(textwrap.fill(f"{power.note} Assumed: {power.assumptions}", width - 2), "  "))


def register_study(name: str, reason: str | None, tests: Sequence[Path] = ()) -> None:
    study = open_study(name)
    check_study(study, planning=True)
    registry, code = Registry(Catalog(study)), own_claim_code(study, tests)
    changed = registry.register(reason, code)
    print(registration_note(study))
    if not changed:
        print("Nothing has changed since.")
        return
    model = study.spec.model
    if model and not revisions_on_machine(model, study.folder):
        print(f"{model.name} is not on this machine, so its version is frozen when it is first used.")
    for claim in study.spec.own_claims:
        if study.spec.claims.get(claim) and claim not in code:
            print(f"test_{claim} was not found, so its code is frozen when it first runs. --tests names its file.")
    if missing := registry.catalog.missing_files:
        print(f"Still to come: {', '.join(missing)}.")
    print(
        f"Commit {study.companion('registration')}. A local hash shows that the plan has not changed. It cannot prove "
        "the date, or that nobody saw the outcomes first: for that, post the hash somewhere public before you train."
    )
