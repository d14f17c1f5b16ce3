"""How the cases are grouped, and what links to them are called."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from leak.results import CaseResult, ColumnOrigin, Results, StudyResult


class ClaimGroup(NamedTuple):
    statement: str
    cases: list[CaseResult]


class StudyGroup(NamedTuple):
    study: StudyResult
    cases: list[CaseResult]
    measured: list[ColumnOrigin]  # shown once a study, as a rendered prompt can run to pages


def by_claim(results: Results) -> list[ClaimGroup]:
    groups = _grouped(results.claims, lambda case: case.claim)
    return [ClaimGroup(cases[0].statement or claim, cases) for claim, cases in groups.items()]


def by_study(results: Results) -> list[StudyGroup]:
    cases = _grouped(results.claims, lambda case: case.study)
    studies = {study.name: study for study in results.studies}
    for name in cases:
        studies.setdefault(name, StudyResult(name=name, title=name, registration_note=""))
    return [
        StudyGroup(study, cases.get(name, []), _measured_columns(cases.get(name, [])))
        for name, study in studies.items()
        if name in cases or study.withdrawn
    ]


def anchor(name: str) -> str:
    """A fragment that depends on the name alone, so that a link holds from one run to the next."""
    return quote(name.removesuffix("]").replace("[", ":", 1), safe="/:")


def column_title(case: CaseResult, name: str) -> str:
    for column in case.columns:
        if column.name == name:
            return f"{column.label or name} ({column.unit})" if column.unit else column.label or name
    return name


def _grouped(cases: Sequence[CaseResult], key: Callable[[CaseResult], str]) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups


def _measured_columns(cases: Sequence[CaseResult]) -> list[ColumnOrigin]:
    return list({column.name: column for case in cases for column in case.columns if column.measured}.values())
