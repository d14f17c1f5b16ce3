"""A contest as claims and notebooks use it: a criterion, a leaderboard or a fitted rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from leak.core.errors import LeakError
from leak.core.hashing import digest
from leak.core.names import normalize_name
from leak.core.rows import SIDES, row_names
from leak.core.wording import left_out, sentences
from leak.results.contests import SPLIT_LABELS, Contest
from leak.results.decisions import Estimate, Expectation, Point
from leak.rules.candidates import Rule
from leak.rules.comparison import BASELINES, Baseline, RuleComparison, check_sides, or_none, scored_rows
from leak.rules.cross_validation import BEST
from leak.rules.fitted import FittedRule, fit_best
from leak.rules.folds import check_size
from leak.rules.notes import against_the_baseline
from leak.rules.spec import SMALLEST_GAIN, ContestSpec, to_default
from leak.rules.terms import with_distances_to_default
from leak.stats.cells import Cells
from leak.stats.design import Design, Factor, infer_design
from leak.stats.diagnostics import MOST_POINTS
from leak.stats.gains import Gain
from leak.stats.hypotheses import Tests, Untested
from leak.stats.power import Thresholds
from leak.stats.precision import GainPowerModel
from leak.stats.verdicts import Criterion
from leak.tables.spellings import other_spellings


@dataclass(frozen=True)
class GainCriterion(Criterion):
    """That the best rule gains on its baseline."""

    comparison: RuleComparison
    expectation: Expectation = "positive"
    smallest_effect = SMALLEST_GAIN
    power_model = GainPowerModel

    @property
    def cells(self) -> Cells:
        return self.comparison.cells

    @cached_property
    def design(self) -> Design:
        return infer_design(self.comparison.scored, None)

    @property
    def statement(self) -> str:
        outcome, split = self.comparison.outcome, SPLIT_LABELS[self.comparison.spec.split]
        return f"the best rule forecasts {outcome} better than {self._rival}, with the {split}"

    @property
    def identity(self) -> str:
        comparison = self.comparison
        rules = digest([f"{each.rule.name}: {each}" for each in comparison.candidates])[:12]
        return (
            f"beats {comparison.baseline}({normalize_name(comparison.outcome)}, {comparison.spec.split}, rules {rules})"
        )

    @property
    def spread(self) -> tuple[float, float] | None:
        return (self._gain.error, self._gain.df) if self._gain and self._gain.error else None

    @property
    def leaderboard(self) -> Contest | None:
        return None if self.comparison.problem else self.comparison.contest

    def test(self, thresholds: Thresholds) -> Tests | Untested:
        return self._gain.test(thresholds) if self._gain else Untested("undefined", str(self.comparison.problem))

    def details(self, alternatives: Mapping[str, Cells]) -> dict[str, Any]:
        comparison, gain = self.comparison, self._gain
        details: dict[str, Any] = {
            "statistic": "gain in held-out ρ",
            "predictor": "the best rule's forecast",
            "outcome": comparison.outcome,
            "given": [],
            "method": gain.method if gain and gain.error else "No interval or p value exists.",
            "estimate": gain and gain.estimate,
            "interval": gain and gain.interval,
        }
        if gain is None:
            return details | {"note": left_out(comparison.blank)}
        return details | {
            "note": sentences(*against_the_baseline(*comparison.forecasts, self._rival), *comparison.cautions()),
            "points": self._points(),
            "per_behavior": self._per_behavior(),
            "leave_one_out": self._without_each_context(gain),
            "left_out": comparison.blank,
        }

    @property
    def _rival(self) -> str:
        return BASELINES[self.comparison.baseline][0]

    @cached_property
    def _gain(self) -> Gain | None:
        comparison = self.comparison
        return (
            None
            if comparison.problem
            else comparison.gain(range(len(comparison.behaviors) or 1), *comparison.forecasts)
        )

    def _per_behavior(self) -> list[Estimate]:
        names, forecasts = self.comparison.behaviors, self.comparison.forecasts
        gains = {name: self.comparison.gain([at], *forecasts) for at, name in enumerate(names) if len(names) > 1}
        return [
            Estimate(label=name, estimate=each.estimate, interval=each.interval, n=each.n)
            for name, each in gains.items()
        ]

    def _without_each_context(self, gain: Gain) -> list[Estimate]:
        rows, features = self.comparison.rows, self.comparison.forecasts[0].features
        contexts = Factor.of("contexts", rows["source"], rows["target"]).labels
        remaining = (features.scored & ~features.touches[:-1]).sum(axis=1)
        return [
            Estimate(label=label, estimate=or_none(value), n=n)
            for label, value, n in zip(contexts, gain.replicates, remaining, strict=True)
        ]

    def _points(self) -> list[Point]:
        rows, best = self.comparison.rows, self.comparison.forecasts[0]
        labels, groups = (
            row_names(rows).tolist(),
            rows["behavior" if len(self.comparison.behaviors) > 1 else "source"].tolist(),
        )
        shown = np.flatnonzero(best.features.scored)[:: 1 + (self.design.n - 1) // MOST_POINTS]
        return [
            Point(label=labels[row], group=groups[row], x=best.values[row], y=best.features.y[row]) for row in shown
        ]


def beats(
    cells: Cells, outcome: str, contest: ContestSpec, baseline: Baseline, extra: Sequence[Rule] = ()
) -> GainCriterion:
    """The criterion that the best rule forecasts held-out cells better than a baseline. `extra` rules enter too."""
    return GainCriterion(RuleComparison(cells, outcome, contest, baseline, extra))


def run_contest(
    frame: pd.DataFrame, outcome: str, spec: ContestSpec, baseline: Baseline = "symmetric", extra: Sequence[Rule] = ()
) -> Contest:
    """The leaderboard for a table of source, target, and perhaps behavior and seed."""
    return RuleComparison(bystanders(frame, spec), outcome, spec, baseline, extra).contest


def fit_rule(frame: pd.DataFrame, outcome: str, spec: ContestSpec, extra: Sequence[Rule] = ()) -> FittedRule:
    """The best of the rules that need no training run, fitted on the whole table, with its held-out scores."""
    features = {role: names for role, names in spec.features.items() if role != "implant"}
    spec = spec.model_copy(update={"features": features})
    comparison = RuleComparison(bystanders(frame, spec), outcome, spec, "symmetric", extra)
    if comparison.size_problem:
        raise LeakError(f"no rule can be fitted. {comparison.size_problem}")
    rule = fit_best(comparison.features_by_outcome[outcome], comparison.candidates, outcome)
    used = {term.column for term in rule.terms}
    against = [name for name in features.get("to_default", []) if used & {to_default(side, name) for side in SIDES}]
    default = spec.default_context if against else None
    return rule.model_copy(
        update={"scores": comparison.scores(BEST), "to_default": against, "default_context": default}
    )


def check_contest(cells: Cells, outcome: str, spec: ContestSpec) -> None:
    """Refuse what fitting would refuse. A column whose values are still to come is taken to have them all."""
    check_sides(cells.frame)
    rows = cells.frame[cells.frame[outcome].notna()] if cells.frame[outcome].notna().any() else cells.frame
    check_size(rows, scored_rows(rows), spec.split)


def bystanders(frame: pd.DataFrame, spec: ContestSpec) -> Cells:
    """A table's cells, less each source's own."""
    check_sides(frame)
    frame = frame.assign(target=frame["target"].replace(other_spellings(frame)))
    frame = with_distances_to_default(frame, spec.features.get("to_default", []), spec.default_context)
    return Cells(frame[frame["source"] != frame["target"]])
