"""`leak power` and `leak register`: what is done before there are outcomes."""

import shutil
import textwrap

from leak.engine.source import local_folder
from leak.study.cases import cases_of
from leak.study.catalog import Catalog
from leak.study.check import check_study
from leak.study.load import load_study
from leak.study.registration import read_versions, register, registration_note
from leak.study.sizing import size_case


def show_power(name: str) -> None:
    study = load_study(name)
    check_study(study, planning=True)
    catalog = Catalog(study)
    for case in cases_of(study):
        design, power = size_case(catalog, case)
        print(f"{case.id}: {design.description}")
        width = min(shutil.get_terminal_size().columns, 120)
        print(textwrap.indent(textwrap.fill(f"{power.note} Assumed: {power.assumptions}", width - 2), "  "))


def register_study(name: str, reason: str | None) -> None:
    study = load_study(name)
    check_study(study, planning=True)
    before = read_versions(study)
    changed = register(study, reason) != before
    print(registration_note(study))
    if not changed:
        print("Nothing has changed since.")
        return
    model = study.spec.model
    if model and not model.revision and not local_folder(model, study.folder):
        print(f"model.revision is not set, so the version of {model.name} is not frozen.")
    if missing := Catalog(study).missing_files:
        print(f"Still to come: {', '.join(missing)}.")
    print(
        f"Commit {study.companion('registration')}. A local hash shows that the plan has not changed. It cannot prove "
        "the date, or that nobody saw the outcomes first: for that, post the hash somewhere public before you train."
    )
