"""The gain in held-out ρ of one rule over another: its interval, its power and its verdict."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from leak.stats import notes
from leak.stats.criteria import Tests
from leak.stats.design import Design
from leak.stats.power import Plan, analyse_power
from leak.stats.precision import GainLayout
from leak.stats.ranks import Floats
from leak.stats.records import Decision, Estimate, Interval, Part, Point, Power, Verdict
from leak.stats.wording import sentences


@dataclass(frozen=True, eq=False)
class Gain:
    estimate: float
    replicates: Floats  # without each context in turn, everything fitted again
    df: int
    n: int

    @property
    def error(self) -> float | None:
        """None where the gain does not survive the loss of some context."""
        if np.isnan(self.replicates).any():
            return None
        # Two rules that agree in every fold show no spread, and no ranking of n cells is finer than this.
        return max(math.sqrt((len(self.replicates) - 1) * self.replicates.var()), 1 / self.n)

    @property
    def interval(self) -> Interval | None:
        if self.error is None:
            return None
        reach = float(stdtrit(self.df, 0.975)) * self.error
        return max(self.estimate - reach, -1.0), min(self.estimate + reach, 1.0)

    def tests(self, plan: Plan) -> Tests | None:
        if self.error is None:
            return None
        p_real, p_small = stdtr(self.df, np.array([-self.estimate, self.estimate - plan.smallest_effect]) / self.error)
        return Tests("positive", float(p_real), float(p_small), 1.0, plan.alpha, plan.alpha)


@dataclass(frozen=True, eq=False)
class GainEvidence:
    """A gain with all that the report shows of it. Where there is none, `note` says why."""

    statement: str
    outcome: str
    design: Design
    gain: Gain | None
    note: str
    per_behavior: tuple[Estimate, ...] = ()
    leave_one_out: tuple[Estimate, ...] = ()
    points: tuple[Point, ...] = ()
    left_out: tuple[str, ...] = ()


def gain_power(
    design: Design, *, alpha: float, smallest_effect: float, shared_by: int = 1, planned_effect: float | None = None
) -> Power:
    plan = Plan.checked(["positive"], alpha, smallest_effect, shared_by, planned_effect)
    return analyse_power(plan, GainLayout.of(design, 0))


def decide_gain(
    evidence: GainEvidence,
    *,
    alpha: float = 0.05,
    smallest_effect: float = 0.05,
    shared_by: int = 1,
    planned_effect: float | None = None,
) -> Decision:
    """Supported when no gain is rejected, and refuted when the smallest one is."""
    plan = Plan.checked(["positive"], alpha, smallest_effect, shared_by, planned_effect)
    gain, design, layout = evidence.gain, evidence.design, GainLayout.of(evidence.design, 0)
    tests = gain.tests(plan) if gain else None
    verdict: Verdict = tests.verdict if tests else "inconclusive" if gain else "undefined"
    reason = notes.reason(tests, smallest_effect, "gain") if tests else ""
    if gain and not tests:
        reason = "Without one of the contexts the gain does not exist, so there is no telling how far it would hold."
    part = Part(
        statement=evidence.statement,
        expectation="positive",
        statistic="gain in held-out ρ",
        predictor="the best rule's forecast",
        outcome=evidence.outcome,
        given=[],
        method=(
            f"Jackknife over {len(gain.replicates)} contexts, each left out of both sides, choosing and fitting "
            f"every rule again; t with {gain.df} degrees of freedom."
            if gain and tests
            else "No interval or p value exists."
        ),
        verdict=verdict,
        note=sentences(reason, evidence.note),
        estimate=gain.estimate if gain else None,
        interval=gain.interval if gain else None,
        p=tests.p if tests else None,
        p_refute=tests.p_refute if tests else None,
        n=design.n,
        points=list(evidence.points),
        per_behavior=list(evidence.per_behavior),
        leave_one_out=list(evidence.leave_one_out),
        left_out=list(evidence.left_out),
    )
    power, advice = analyse_power(plan, layout), ""
    if gain and gain.error and verdict == "inconclusive":
        advice = notes.what_would_decide(plan, layout, [(gain.error, gain.df)])
    return Decision(
        verdict=verdict,
        note=sentences(part.note, advice),
        estimate=part.estimate,
        interval=part.interval,
        p=part.p,
        p_adjusted=None if part.p is None else min(1.0, part.p * shared_by),
        n=part.n,
        power=power.power,
        power_analysis=power,
        design=design.summary,
        parts=[part],
    )
