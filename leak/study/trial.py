"""One case on its way from a study's columns to its result."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

from leak import stats
from leak.errors import LeakError, Unavailable
from leak.results import CaseResult
from leak.rules.contest import Match
from leak.stats import Cells, Criterion
from leak.stats.gains import decide_gain
from leak.stats.records import Decision, Verdict
from leak.study.cases import Case
from leak.study.entries import Entry
from leak.study.plan import columns_of, directed
from leak.study.record import pytest_outcome, read_record
from leak.study.registry import Registry, Standing
from leak.study.selection import Selection, select

CriterionOf = Callable[[Entry, Cells], Criterion]


class Trial:
    def __init__(
        self, registry: Registry, case: Case, statement: str, code: str | None, *, accepting: bool = False
    ) -> None:
        """`code` is the hash of the case's test, unless that is leak's own."""
        self.registry, self.catalog = registry, registry.catalog
        self.case, self.statement, self.accepting = case, statement, accepting
        self._code = {case.claim: code} if code else {}

    @cached_property
    def entry(self) -> Entry:
        return directed(self.catalog, self.case.claim, self.case.entry)

    @cached_property
    def standing(self) -> Standing:
        return self.registry.standing(self.case, self._code)

    @cached_property
    def selection(self) -> Selection:
        study, outcomes = self.case.study, self.case.study.spec.outcomes
        if awaited := self.registry.still_to_come(self.case):
            remedy = f" Run: leak outcomes {study.path}" if outcomes and outcomes.file in awaited else ""
            raise Unavailable(f"It is waiting for {' and '.join(awaited)}.{remedy}")
        self.catalog.measure(columns_of(self.entry))
        self.registry.seal_study()
        return select(self.catalog, self.entry, blank_rows=True)

    def decide(self, criteria: Sequence[Criterion | Match], positive_control: CriterionOf | None = None) -> CaseResult:
        entry, catalog = self.entry, self.catalog
        _ = self.selection
        self.registry.seal([self.case], self._code)
        match = next((each for each in criteria if isinstance(each, Match)), None)
        if match is None:
            decision = self._decide(cast("Sequence[Criterion]", criteria))
        elif len(criteria) == 1:
            decision = decide_gain(match.evidence, shared_by=self.standing.shared_by, **entry.thresholds)
        else:
            raise LeakError("a contest decides a claim alone, with no other criterion")
        control = self._positive_control(positive_control)
        if control and control.verdict != "supported":
            doubt = f"The positive control is {control.verdict}, so a failure here would say little."
            decision = decision.model_copy(update={"note": f"{decision.note} {doubt}"})
        shown = dict.fromkeys([*(name for each in entry.analyses for name in each.numeric_columns), *entry.axes])
        return self._result(
            decision,
            self.standing,
            columns=[catalog.origin(name) for name in shown],
            left_out=self.selection.left_out,
            positive_control=control,
            positive_control_label=entry.positive_control.name if control and entry.positive_control else None,
            contest=None if match is None or match.problem else match.contest,
            **self._axes(),
        )

    def undecided(self, verdict: Verdict, note: str) -> CaseResult:
        try:
            standing = self.standing
        except LeakError:  # stimuli that cannot be read cannot be shown to match their registration
            standing = Standing("exploratory", shared_by=1)
        return self._result(Decision(verdict=verdict, note=note), standing)

    def _decide(self, criteria: Sequence[Criterion]) -> Decision:
        entry = self.entry
        alternatives = {
            variant.name: select(self.catalog, entry.varied(variant), named_as=entry).cells
            for variant in entry.alternatives
        }
        return stats.decide(
            self.selection.cells,
            criteria,
            shared_by=self.standing.shared_by,
            alternatives=alternatives,
            **entry.thresholds,
        )

    def _positive_control(self, criterion_of: CriterionOf | None) -> Decision | None:
        variant = self.entry.positive_control
        if variant is None or criterion_of is None:
            return None
        control = directed(self.catalog, self.case.claim, self.case.entry.varied(variant))
        cells = select(self.catalog, control).cells
        return stats.decide(cells, [criterion_of(control, cells)], **control.thresholds)

    def _axes(self) -> dict[str, Any]:
        entry = self.entry
        if not entry.axes:
            return {"agreement": stats.agreement(self.selection.cells, entry.predictors)} if entry.rival else {}
        # Rows of their own, so that a blank in an axis cannot move the verdict.
        cells = select(self.catalog, entry, extra=entry.axes).cells
        return {
            "regression": stats.regress(cells, entry.outcome, entry.axes),
            "agreement": stats.agreement(cells, entry.axes),
        }

    def _result(self, decision: Decision, standing: Standing, **details: Any) -> CaseResult:
        case, entry = self.case, self.case.entry
        recorded = None if decision.verdict == "not_run" else read_record(case.study).get(case.key)
        unsealed = [f"{why}, so a later change to it would not show." for why in filter(None, [self.registry.unsealed])]
        return CaseResult(
            **dict(decision),
            id=case.id,
            study=case.study.name,
            claim=case.claim,
            entry=case.name,
            statement=self.statement,
            description=entry.description,
            role=entry.role,
            alpha=entry.alpha,
            shared_by=standing.shared_by,
            smallest_effect=entry.smallest_effect,
            registration=standing.status,
            amendments=standing.amendments,
            recorded=recorded,
            outcome_in_pytest=pytest_outcome(decision.verdict, decision.verdict if self.accepting else recorded),
            caveats=[*entry.caveats, *unsealed],
            **details,
        )
