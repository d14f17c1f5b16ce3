"""The format of results.json: everything that the report shows."""

from typing import Literal

from leak.base import Record
from leak.predictors.records import Provenance
from leak.stats.records import Agreement, Decision, Regression, Verdict

Status = Literal["pre-registered", "re-analysis", "amended", "exploratory"]
PytestOutcome = Literal["passed", "failed", "xfailed", "skipped"]


class ColumnOrigin(Record):
    name: str
    label: str
    unit: str | None = None
    kind: Literal["similarity", "distance"] | None = None
    origin: str  # "read from panel_predictors.csv"
    measured: Provenance | None = None


class LeftOut(Record):
    reason: str
    rows: list[str]


class Amendment(Record):
    difference: str  # "outcome: 'emission_rate' became 'logp'"
    reason: str | None  # None where the change was never registered
    date: str | None


class CaseResult(Decision):
    id: str  # "js_subsumes_cosine[qwen-librarian/step-1600]"
    study: str
    claim: str
    entry: str  # "step-1600"
    statement: str  # the claim in plain words
    description: str = ""  # this case in plain words
    role: Literal["primary", "secondary"]
    alpha: float  # before it is shared
    shared_by: int  # how many primary cases share it
    smallest_effect: float
    registration: Status
    amendments: list[Amendment] = []
    recorded: Verdict | None = None  # the last accepted verdict
    outcome_in_pytest: PytestOutcome
    caveats: list[str] = []
    columns: list[ColumnOrigin] = []
    left_out: list[LeftOut] = []
    positive_control: Decision | None = None
    positive_control_label: str | None = None
    regression: Regression | None = None
    agreement: Agreement | None = None


class StudyResult(Record):
    name: str
    title: str
    credit: str = ""
    caveats: list[str] = []
    registration_note: str  # when it was registered, at which commit, and whether outcomes existed
    withdrawn: list[str] = []  # cases that were registered and are no longer in the study


class Results(Record):
    """It holds no timings, so that two runs on the same day and inputs write the same file."""

    format: Literal[1] = 1
    date: str
    leak_version: str
    partial: str | None = None  # why this run does not cover every case
    studies: list[StudyResult]
    claims: list[CaseResult]
