"""A contest as claims and notebooks use it: a criterion, a leaderboard or a fitted rule."""

from collections.abc import Sequence

import pandas as pd

from leak.core.errors import LeakError
from leak.core.rows import SIDES
from leak.results.contests import Contest
from leak.results.decisions import Compare
from leak.rules.candidates import Rule
from leak.rules.comparison import Baseline, RuleComparison, check_sides, scored_rows
from leak.rules.criteria import DirectionCriterion, GainCriterion
from leak.rules.cross_validation import BEST
from leak.rules.fitted import FittedRule, fit_best
from leak.rules.folds import check_size
from leak.rules.spec import ContestSpec, to_default
from leak.rules.terms import with_distances_to_default
from leak.stats.cells import Cells
from leak.tables.spellings import other_spellings


def beats(
    cells: Cells, outcome: str, contest: ContestSpec, baseline: Baseline, extra: Sequence[Rule] = ()
) -> GainCriterion:
    """The criterion that the best rule forecasts held-out cells better than a baseline. `extra` rules enter too."""
    return GainCriterion(RuleComparison(cells, outcome, contest, baseline, extra))


def forecasts_direction(
    cells: Cells, outcome: str, contest: ContestSpec, extra: Sequence[Rule] = ()
) -> DirectionCriterion:
    """The criterion that the best rule forecasts A → B less B → A. Its size is the gain over symmetric rules."""
    return DirectionCriterion(RuleComparison(cells, outcome, contest, "symmetric", extra))


def run_contest(
    frame: pd.DataFrame,
    outcome: str,
    spec: ContestSpec,
    baseline: Baseline = "symmetric",
    extra: Sequence[Rule] = (),
    *,
    compare: Compare = "within",
) -> Contest:
    """The leaderboard for a table of source, target, and perhaps behavior and seed."""
    return RuleComparison(bystanders(frame, spec, compare), outcome, spec, baseline, extra).contest


def fit_rule(
    frame: pd.DataFrame, outcome: str, spec: ContestSpec, extra: Sequence[Rule] = (), *, compare: Compare = "within"
) -> FittedRule:
    """The best of the rules that need no training run, fitted on the whole table, with its held-out scores."""
    features = {role: names for role, names in spec.features.items() if role != "implant"}
    spec = spec.model_copy(update={"features": features})
    comparison = RuleComparison(bystanders(frame, spec, compare), outcome, spec, "symmetric", extra)
    if comparison.size_problem:
        raise LeakError(f"no rule can be fitted. {comparison.size_problem}")
    rule = fit_best(comparison.features_by_outcome[outcome], comparison.candidates, outcome)
    used = {term.column for term in rule.terms}
    against = [name for name in features.get("to_default", []) if used & {to_default(side, name) for side in SIDES}]
    default = spec.default_context if against else None
    return rule.model_copy(
        update={
            "scores": comparison.scores(BEST),
            "compare": comparison.compare,
            "to_default": against,
            "default_context": default,
        }
    )


def check_contest(cells: Cells, outcome: str, spec: ContestSpec) -> None:
    """Refuse what fitting would refuse. A column whose values are still to come is taken to have them all."""
    check_sides(cells.frame)
    rows = cells.frame[cells.frame[outcome].notna()] if cells.frame[outcome].notna().any() else cells.frame
    check_size(rows, scored_rows(rows), spec.split)


def bystanders(frame: pd.DataFrame, spec: ContestSpec, compare: Compare = "within") -> Cells:
    """A table's cells, less each source's own."""
    check_sides(frame)
    frame = frame.assign(target=frame["target"].replace(other_spellings(frame)))
    frame = with_distances_to_default(frame, spec.features.get("to_default", []), spec.default_context)
    return Cells(frame[frame["source"] != frame["target"]], cluster=False, compare=compare)
