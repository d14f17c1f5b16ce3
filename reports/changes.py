"""The words for what changed since the last run, and for the cases that have no result."""

from typing import NamedTuple

from leak.reports import wording
from leak.results import Change, Comparison, Results, Snapshot


class ChangeRow(NamedTuple):
    """A row of the table of changes."""

    id: str
    is_in_run: bool
    verdict: str
    estimate: str
    cause: str
    is_new_verdict: bool


class MissingGroup(NamedTuple):
    """The cases that have no result for one reason."""

    reason: str
    selected: bool
    ids: list[str]


def headline(since: Comparison) -> str:
    if since.unreadable:
        return f"This run was not compared with the last one, as its {since.unreadable}."
    added = sum(change.before is None for change in since.changes)
    removed = sum(change.after is None for change in since.changes)
    counts = {
        "changed": len(since.changes) - added - removed,
        "unchanged": since.unchanged,
        "new": added,
        "removed": removed,
    }
    cases = ", ".join(f"{wording.counted(count, 'case')} {what}" for what, count in counts.items() if count)
    verdicts = sum(row.is_new_verdict for row in rows(since))
    turned = wording.counted(verdicts, "verdict") if verdicts else "No verdict"
    return f"Since the run of {since.date}: {cases}. {turned} changed." if cases else ""


def rows(since: Comparison) -> list[ChangeRow]:
    """Changed verdicts first, and first results last."""
    changes = sorted(since.changes, key=lambda change: change.before is None)
    return sorted((_row(change, since.date) for change in changes), key=lambda row: not row.is_new_verdict)


def missing(results: Results) -> list[MissingGroup]:
    """By reason, with those that nobody asked for last."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for case in sorted(results.missing, key=lambda case: not case.selected):
        groups.setdefault((case.reason, case.selected), []).append(case.id)
    return [MissingGroup(reason, selected, ids) for (reason, selected), ids in groups.items()]


def _row(change: Change, last_run: str | None) -> ChangeRow:
    before, after = change.before, change.after
    sides = [side for side in (before, after) if side]
    cause = _cause(change)
    if before and before.date != last_run:
        cause += f" (its last result was on {before.date})"
    return ChangeRow(
        id=change.id,
        is_in_run=after is not None,
        verdict=" → ".join(dict.fromkeys(wording.VERDICTS[side.verdict].name for side in sides)),
        estimate=" → ".join(dict.fromkeys(map(_estimates, sides))),
        cause=cause,
        is_new_verdict=len({side.verdict for side in sides}) > 1,
    )


def _cause(change: Change) -> str:
    if change.before is None:
        return "its first result"
    if change.after is None:
        return "no longer in its study"
    causes = change.moved
    if not change.after.inputs:
        causes = ["it reached no decision this time", *causes]
    elif not change.before.inputs:
        causes = ["the earlier run recorded no inputs", *causes]
    return "; ".join(causes) or "no recorded input moved"


def _estimates(case: Snapshot) -> str:
    return ", ".join(wording.signed(estimate, 3) for estimate in case.estimates) or wording.MISSING
