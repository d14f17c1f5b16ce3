"""The best of a contest's rules against a baseline, and the leaderboard."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd

from leak.core.errors import LeakError
from leak.core.names import normalize_name
from leak.core.rows import ROW_KEYS, SIDES
from leak.core.wording import left_out
from leak.results.contests import Contest, Entrant, Forecast, LeakageMatrix, Score, Split
from leak.results.decisions import Compare
from leak.rules.candidates import Rule
from leak.rules.cross_validation import BEST, Forecasts, cross_validate, eligible
from leak.rules.features import FeatureMatrix
from leak.rules.fitted import fit_best, fit_each
from leak.rules.folds import check_size
from leak.rules.notes import how_to_read, seed_notes
from leak.rules.spec import Candidate, ContestSpec
from leak.rules.terms import View
from leak.stats.cells import Cells
from leak.stats.design import Design, infer_design
from leak.stats.gains import Refitted
from leak.stats.pairs import antisymmetric_share, with_reverse
from leak.stats.precision import FEWEST_CONTEXTS
from leak.stats.uncertainty import GAIN

Baseline = Literal["symmetric", "behavior_blind", "without_prior", "cosine"]
BASELINES: dict[Baseline, tuple[str, str]] = {
    "symmetric": ("the best symmetric rule", "the same rules, each term averaged over a pair's two directions"),
    "behavior_blind": ("the best behaviour-blind rule", "the same rules, each term averaged over the behaviours"),
    "without_prior": ("the best rule without the prior", "the same rules, less every column of the prior"),
    "cosine": ("cosine alone", "cos(c_s, c_t)"),
}
HELD_OUT = "held out"  # a column of the cells: where it is true they are scored, and never fitted on


def check_sides(frame: pd.DataFrame) -> None:
    if not set(SIDES) <= set(frame):
        raise LeakError("a contest needs a table with a source and a target")
    if "arm" in frame and frame.duplicated([key for key in ROW_KEYS if key in frame and key != "arm"]).any():
        raise LeakError("a contest is held within one arm; choose it with where = { arm = ... }")


def scored_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame[HELD_OUT].astype(bool)] if HELD_OUT in frame else frame


class RuleComparison:
    """The best rule against a baseline, on some cells. Nothing is fitted until a result is asked for."""

    def __init__(
        self, cells: Cells, outcome: str, spec: ContestSpec, baseline: Baseline, extra: Sequence[Rule] = ()
    ) -> None:
        if baseline not in BASELINES:
            raise LeakError(f"no baseline is called {baseline!r}; choose from {', '.join(BASELINES)}")
        check_sides(cells.frame)
        self.cells, self.outcome, self.spec, self.baseline = cells, outcome, spec, baseline
        self.candidates, self.not_entered = spec.candidates(extra)
        self._extra = extra
        if len({each.rule.name for each in self.candidates}) < len(self.candidates):
            raise LeakError("two rules have the same name")
        self.outcomes = list(dict.fromkeys([outcome, *spec.outcomes]))
        self.columns = sorted({name for each in self.candidates for addend in each.addends for name in addend})
        if normalize_name(outcome) in map(normalize_name, self.columns):
            raise LeakError(f"{outcome} is both the outcome and a feature")
        self.rows, self.blank = cells.complete([*self.outcomes, *self.columns])
        self.held_out = self.rows[HELD_OUT].to_numpy(dtype=bool) if HELD_OUT in self.rows else None
        self.scored = scored_rows(self.rows)
        check_size(self.rows, self.scored, spec.split)
        self.behaviors: list[str] = sorted(self.rows["behavior"].unique()) if "behavior" in self.rows else []

    @cached_property
    def design(self) -> Design:
        """A forecast is for contexts that were not seen, so no source is fixed."""
        return infer_design(self.scored, None, self.cells.compare, "sampled")

    @property
    def compare(self) -> Compare:
        return "within" if "source" in self.design.within else "pooled"

    @cached_property
    def size_problem(self) -> str | None:
        """Why no rule can be fitted and scored."""
        fitted = self.rows if self.held_out is None else self.rows[~self.held_out]
        if not eligible(self.candidates, self.spec.split):
            return "No rule has the columns that it needs."
        for rows, use, fewest in ((fitted, "fit on", FEWEST_CONTEXTS), (self.scored, "score", 2)):
            sources, targets = (rows[side].nunique() for side in SIDES)
            if min(sources, targets) < fewest:
                return f"It needs {fewest} sources and {fewest} targets to {use}, and has {sources} and {targets}."
        if len(self.behaviors) < 2 and (self.baseline == "behavior_blind" or self.spec.split == "behavior"):
            return "It needs at least 2 behaviours."
        return None

    @cached_property
    def problem(self) -> str | None:
        """Why there can be no contest."""
        if self.size_problem:
            return self.size_problem
        if self.baseline == "without_prior" and "prior" not in self.spec.features:
            return "No column has the role prior, so nothing tells what a target's prompt asks for."
        if not self._pool(self.spec.split):
            return f"There is no baseline: {BASELINES[self.baseline][0]} is not among the rules entered."
        features, averaged = self.features_by_outcome[self.outcome], self.baseline_features[self.outcome]
        if self.baseline in get_args(View) and np.allclose(features.x, averaged.x, atol=1e-4):
            return f"No feature depends on the {'direction' if self.baseline == 'symmetric' else 'behaviour'}."
        if np.isnan(self._forecasts(self.outcome, self.spec.split)[BEST].rho(self.compare)[0]).any():
            where = " within each source" * (self.compare == "within") + " in a behaviour" * (len(self.behaviors) > 1)
            return f"{self.outcome} is constant{where}."
        return None

    @cached_property
    def forecasts(self) -> tuple[Forecasts, Forecasts]:
        """The best rule's and the baseline's, for the outcome and the split that decide."""
        return self._forecasts(self.outcome, self.spec.split)[BEST], self._baseline(self.outcome, self.spec.split)

    def gain(
        self, behaviors: Sequence[int], of: Forecasts, over: Forecasts, compare: Compare | None = None
    ) -> Refitted:
        """The mean over those behaviours."""
        replicates = of.gain_over(over, compare or self.compare)[:, behaviors].mean(axis=1)
        cells = over.features.scored & np.isin(over.features.behavior, behaviors)
        return Refitted(GAIN, float(replicates[0]), replicates[1:], self.df, int(cells.sum()))

    @cached_property
    def contest(self) -> Contest:
        if self.problem:
            raise LeakError(f"there can be no contest. {self.problem}")
        split, features = self.spec.split, self.features_by_outcome[self.outcome]
        champion, baseline = self.forecasts
        entrants = [
            Entrant(
                name=each.rule.name,
                formula=each.rule.formula,
                symmetric=each.rule.symmetric,
                chosen=", ".join(map(str, fitted.terms)),
                scores=scores,
            )
            for each, fitted in zip(self.candidates, fit_each(features, self.candidates, self.outcome), strict=False)
            if (scores := self.scores(each.rule.name))
        ]
        entrants.sort(key=lambda each: (each.scores[0].split != split, -(each.scores[0].rho or 0)))
        leaders = [
            Entrant(
                name="the best rule",
                formula="whichever candidate forecasts a fold's own training contexts best",
                symmetric=False,
                role="champion",
                chosen=str(fit_best(features, eligible(self.candidates, split), self.outcome)),
                scores=self.scores(BEST),
            ),
            Entrant(
                name=BASELINES[self.baseline][0],
                formula=BASELINES[self.baseline][1],
                symmetric=self.baseline in ("symmetric", "cosine"),
                role="baseline",
                chosen=str(fit_best(baseline.features, self._pool(split), self.outcome)),
                scores=self.scores(None),
            ),
        ]
        keys = self.scored.reindex(columns=[*SIDES, "behavior"]).itertuples(index=False)
        values = np.column_stack([features.y, champion.values, baseline.values])[features.scored]
        return Contest(
            outcome=self.outcome,
            split=split,
            compare=self.compare,
            behaviors=self.behaviors,
            leaderboard=leaders + entrants,
            not_entered=self.not_entered,
            forecasts=[
                Forecast(source=s, target=t, behavior=b if self.behaviors else None, actual=y, predicted=x, baseline=z)
                for (s, t, b), (y, x, z) in zip(keys, values, strict=True)
            ],
            matrices=leakage_matrices(self.rows, self.outcome),
            notes=[*self.cautions(), *how_to_read(len(self.behaviors), self.compare)],
        )

    def scores(self, rule: str | None) -> list[Score]:
        """A rule's scores on every outcome and split that it can enter, the deciding one first. None: the baseline."""
        splits = [split for split in get_args(Split) if split != "behavior" or len(self.behaviors) > 1]
        splits.sort(key=lambda split: split != self.spec.split)
        return [score for outcome in self.outcomes for split in splits for score in self._scores(rule, outcome, split)]

    def _scores(self, rule: str | None, outcome: str, split: Split) -> Iterator[Score]:
        if not self._pool(split):
            return
        baseline = self._baseline(outcome, split)
        if (forecasts := baseline if rule is None else self._forecasts(outcome, split).get(rule)) is None:
            return
        subsets: dict[str | None, list[int]] = {None: list(range(baseline.features.behaviors))}
        subsets |= {name: [number] for number, name in enumerate(self.behaviors) if len(self.behaviors) > 1}
        for behavior, numbers in subsets.items():
            gain = self.gain(numbers, forecasts, baseline)
            yield Score(
                outcome=outcome,
                split=split,
                behavior=behavior,
                n=gain.n,
                rho=or_none(forecasts.rho(self.compare)[0, numbers].mean()),
                r2=or_none(forecasts.r2[numbers].mean()),
                pooled_rho=or_none(forecasts.pooled_rho[numbers].mean()),
                unexplained=None if rule is None else or_none(forecasts.unexplained(baseline, numbers)),
                gain=None if rule is None else or_none(gain.estimate),
                gain_interval=gain.interval if rule is not None else None,
            )

    @cached_property
    def features_by_outcome(self) -> dict[str, FeatureMatrix]:
        return self._features_seen_as("as_measured")

    @cached_property
    def baseline_features(self) -> dict[str, FeatureMatrix]:
        if self.baseline == "symmetric" or self.baseline == "behavior_blind":
            return self._features_seen_as(self.baseline)
        return self.features_by_outcome

    def _features_seen_as(self, view: View) -> dict[str, FeatureMatrix]:
        unused = self.cells.frame.drop(self.rows.index)
        return {
            name: FeatureMatrix.of(self.rows, name, self.columns, self.held_out, view, unused) for name in self.outcomes
        }

    @cached_property
    def df(self) -> int:
        return min(self.scored[side].nunique() for side in SIDES) - 1

    def _decides(self, outcome: str, split: Split) -> bool:
        return (outcome, split) == (self.outcome, self.spec.split)

    def _forecasts(self, outcome: str, split: Split) -> dict[str, Forecasts]:
        return cross_validate(
            self.features_by_outcome[outcome], eligible(self.candidates, split), split, self._decides(outcome, split)
        )

    def _pool(self, split: Split) -> tuple[Candidate, ...]:
        """The rules that the baseline chooses among."""
        if self.baseline == "without_prior":
            return eligible(self.spec.without(self.spec.features.get("prior", [])).candidates(self._extra)[0], split)
        candidates = eligible(self.candidates, split)
        return tuple(each for each in candidates if self.baseline != "cosine" or each.rule.name == "cosine")

    def _baseline(self, outcome: str, split: Split) -> Forecasts:
        return cross_validate(self.baseline_features[outcome], self._pool(split), split, self._decides(outcome, split))[
            BEST
        ]

    def cautions(self) -> Iterator[str]:
        if self.blank:
            yield left_out(self.blank)
        yield from seed_notes(self.cells, self.outcome)
        if self.baseline == "symmetric" and (lone := len(self.cells) - len(with_reverse(self.cells.frame)[0])):
            yield f"{lone} cells have no reverse, so the baseline keeps some of their direction."
        # The baseline pays for choosing its rule in each fold, and one plain rule may do better.
        forecasts, split = self._forecasts(self.outcome, self.spec.split), self.spec.split
        plain = [each.rule.name for each in eligible(self.candidates, split) if each.rule.symmetric]
        rho, name = max(((forecasts[name].rho(self.compare)[0].mean(), name) for name in plain), default=(-1, ""))
        if self.baseline != "cosine" and rho > self._baseline(self.outcome, split).rho(self.compare)[0].mean() + 0.01:
            yield f"With hindsight, {name} alone does better than the baseline: its ρ is {rho:.2f}."


def or_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def leakage_matrices(rows: pd.DataFrame, outcome: str) -> list[LeakageMatrix]:
    if "behavior" not in rows:
        return [_matrix(rows, outcome, None)]
    return [_matrix(own, outcome, str(behavior)) for behavior, own in rows.groupby("behavior")]


def _matrix(rows: pd.DataFrame, outcome: str, behavior: str | None) -> LeakageMatrix:
    table = rows.pivot(index="source", columns="target", values=outcome)
    sources = sorted(table.index, key=lambda name: name not in table.columns)
    targets = sorted(table.columns, key=lambda name: name not in table.index)
    values = table.loc[sources, targets].to_numpy(dtype=float)
    return LeakageMatrix(
        behavior=behavior,
        sources=sources,
        targets=targets,
        values=[[None if np.isnan(value) else value for value in row] for row in values],
        antisymmetric_share=antisymmetric_share(Cells(rows, cluster=False), outcome),
    )
