"""How the cases are grouped, and what links to them are called."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from leak.results import CaseResult, ColumnOrigin, LeftOut, Results, StudyResult
from leak.stats.records import Part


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


def axis_title(case: CaseResult, part: Part, name: str, residuals: bool) -> str:
    notes = ["A→B minus B→A"] * (part.antisymmetric_share is not None) + ["residual"] * residuals
    return ", ".join([column_title(case, name), *notes])


def case_title(case: CaseResult) -> str:
    """What is plotted against what, which tells cases apart where their claim does not."""
    if not case.parts:
        return case.entry or case.claim
    predictors = dict.fromkeys(column_title(case, part.predictor) for part in case.parts)
    return f"{column_title(case, case.parts[0].outcome)} vs. {' and '.join(predictors)}"


def left_out(case: CaseResult) -> list[LeftOut]:
    """The rows that the study's entry left out, then those that the statistics could not use."""
    named = {row for group in case.left_out for row in group.rows}
    unusable = list(dict.fromkeys(row for part in case.parts for row in part.left_out if row not in named))
    reason = "a blank value, or no reverse direction to compare with"
    return [*case.left_out, LeftOut(reason=reason, rows=unusable)] if unusable else case.left_out


def _grouped(cases: Sequence[CaseResult], key: Callable[[CaseResult], str]) -> dict[str, list[CaseResult]]:
    groups: dict[str, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups


def _measured_columns(cases: Sequence[CaseResult]) -> list[ColumnOrigin]:
    return list({column.name: column for case in cases for column in case.columns if column.measured}.values())
