"""A study's last accepted verdicts, and what they mean for a run. The statistics never read them."""

from collections.abc import Mapping
from typing import Literal

from leak.core.base import Stored
from leak.core.stored import read_stored, write_stored
from leak.results import PytestOutcome
from leak.results.decisions import Verdict
from leak.study.load import Study

_WITHOUT_NEWS: dict[Verdict, PytestOutcome] = {
    "supported": "passed",
    "refuted": "xfailed",
    "inconclusive": "xfailed",
    "undefined": "failed",
}


class AcceptedVerdicts(Stored):
    """The file study.record.json."""

    format: Literal[1] = 1
    verdicts: dict[str, Verdict]


def read_record(study: Study) -> dict[str, Verdict]:
    record = read_stored(study.companion("record"), AcceptedVerdicts)
    return record.verdicts if record else {}


def accept(study: Study, verdicts: Mapping[str, Verdict]) -> None:
    """Merge, so that accepting part of a run forgets nothing."""
    before = read_record(study)
    after = before | {key: verdict for key, verdict in verdicts.items() if verdict != "not_run"}
    if after != before:
        write_stored(study.companion("record"), AcceptedVerdicts(verdicts=dict(sorted(after.items()))))


def pytest_outcome(verdict: Verdict, recorded: Verdict | None) -> PytestOutcome:
    if verdict == "not_run":
        return "skipped"
    is_news = verdict != recorded if recorded else verdict == "refuted"
    return "failed" if is_news else _WITHOUT_NEWS[verdict]
