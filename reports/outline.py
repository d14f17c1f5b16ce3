"""How the cases are grouped, and what links to them are called."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from leak.core.grouping import grouped
from leak.results import CaseResult, ColumnOrigin, LeftOut, Results, StudyResult
from leak.results.decisions import Part


class ClaimGroup(NamedTuple):
    """A claim with its cases."""

    statement: str
    cases: list[CaseResult]


class StudyGroup(NamedTuple):
    """A study with its cases."""

    study: StudyResult
    cases: list[CaseResult]
    measured: list[ColumnOrigin]  # shown once a study, as a rendered prompt can run to pages


def by_claim(results: Results) -> list[ClaimGroup]:
    """A claim whose cases are worded differently has a group for each wording."""
    return [
        ClaimGroup(statement or claim, cases)
        for claim, own in grouped(results.claims, lambda case: case.claim).items()
        for statement, cases in grouped(own, lambda case: case.statement).items()
    ]


def by_study(results: Results) -> list[StudyGroup]:
    cases = grouped(results.claims, lambda case: case.study)
    studies = {study.name: study for study in results.studies}
    for name in cases:
        studies.setdefault(name, StudyResult(name=name, title=name, registration_note=""))
    return [
        StudyGroup(study, cases.get(name, []), _measured_columns(cases.get(name, [])))
        for name, study in studies.items()
        if name in cases or study.withdrawn
    ]


def summary_rows(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    """A row for each case that ran, and then one for all of a study's cases that did not run for one reason."""
    idle = grouped([case for case in cases if case.verdict == "not_run"], lambda case: f"{case.study}\n{case.note}")
    return [*([case] for case in cases if case.verdict != "not_run"), *idle.values()]


def anchor(name: str) -> str:
    """A fragment that depends on the name alone, so that a link holds from one run to the next."""
    return quote(name.removesuffix("]").replace("[", ":", 1), safe="/:")


def column_label(case: CaseResult, name: str) -> str:
    return next((column.label for column in case.columns if column.name == name), "") or name


def column_unit(case: CaseResult, name: str) -> str | None:
    return next((column.unit for column in case.columns if column.name == name), None)


def column_title(case: CaseResult, name: str) -> str:
    unit = column_unit(case, name)
    return f"{column_label(case, name)} ({unit})" if unit else column_label(case, name)


def axis_title(case: CaseResult, part: Part, name: str, residuals: bool) -> str:
    title = column_label(case, name) if residuals else column_title(case, name)
    if part.antisymmetric_share is not None:
        title += ", A→B minus B→A"
    return f"{title} (residual rank)" if residuals else title


def held_fixed(case: CaseResult, part: Part) -> str:
    is_within = case.design is not None and case.design.compare == "within"
    return ", ".join([*part.given, *["each source's and behaviour's level"] * is_within])


def case_title(case: CaseResult) -> str:
    """What is plotted against what."""
    predictors = dict.fromkeys(column_label(case, part.predictor) for part in case.parts)
    return f"{column_label(case, case.parts[0].outcome)} vs. {' and '.join(predictors)}"


def tested_columns(case: CaseResult) -> list[ColumnOrigin]:
    """Those that the verdict rests on, without the alternatives' and the other axes'."""
    names = {name for part in case.parts for name in (part.predictor, part.outcome, *part.given)}
    return [column for column in case.columns if column.name in names]


def left_out(case: CaseResult) -> list[LeftOut]:
    """The rows that the study's entry left out, then those that the statistics could not use."""
    named = {row for group in case.left_out for row in group.rows}
    unusable = list(dict.fromkeys(row for part in case.parts for row in part.left_out if row not in named))
    reason = "a blank value, or no reverse direction to compare with"
    return [*case.left_out, LeftOut(reason=reason, rows=unusable)] if unusable else case.left_out


def _measured_columns(cases: Sequence[CaseResult]) -> list[ColumnOrigin]:
    return list({column.name: column for case in cases for column in case.columns if column.measured}.values())
