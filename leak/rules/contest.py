"""The contest between rules, and the gain of its champion over a baseline."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import pandas as pd

from leak.errors import LeakError
from leak.rules.board import Board
from leak.rules.candidates import Rule
from leak.rules.fitted import FittedRule, fit_best, fit_each
from leak.rules.heats import BEST, Forecasts, eligible, run_heat
from leak.rules.matrices import leakage_matrices
from leak.rules.notes import against_the_baseline, how_to_read, seed_notes
from leak.rules.records import SPLIT_LABELS, Contest, Entrant, Forecast, Score, Split
from leak.rules.spec import ContestSpec, Entered, to_default
from leak.rules.terms import View, with_distances_to_default
from leak.stats.cells import Cells
from leak.stats.design import Factor, infer_design, row_labels
from leak.stats.diagnostics import MOST_POINTS
from leak.stats.gains import Gain, GainEvidence
from leak.stats.pairs import with_reverse
from leak.stats.precision import FEWEST_CONTEXTS
from leak.stats.ranks import Floats
from leak.stats.records import Estimate, Point
from leak.stats.wording import left_out, sentences
from leak.tables.columns import SIDES
from leak.tables.names import fold
from leak.tables.spellings import other_spellings

Baseline = Literal["symmetric", "behavior_blind", "cosine"]
BASELINES: dict[Baseline, tuple[str, str]] = {
    "symmetric": ("the best symmetric rule", "the same rules, each term averaged over a pair's two directions"),
    "behavior_blind": ("the best behaviour-blind rule", "the same rules, each term averaged over the behaviours"),
    "cosine": ("cosine alone", "cos(c_s, c_t)"),
}
HELD_OUT = "held out"  # a column of the cells: where it is true they are scored, and never fitted on


class Match:
    """The best rule against a baseline, on some cells. Nothing is fitted until a result is asked for."""

    def __init__(
        self, cells: Cells, outcome: str, spec: ContestSpec, baseline: Baseline, extra: Sequence[Rule] = ()
    ) -> None:
        if baseline not in BASELINES:
            raise LeakError(f"no baseline is called {baseline!r}; choose from {', '.join(BASELINES)}")
        if not set(SIDES) <= set(cells.frame):
            raise LeakError("a contest needs a table with a source and a target")
        self.cells, self.outcome, self.spec, self.baseline = cells, outcome, spec, baseline
        self.entrants, self.not_entered = spec.entrants(extra)
        if len({each.rule.name for each in self.entrants}) < len(self.entrants):
            raise LeakError("two rules have the same name")
        self.outcomes = list(dict.fromkeys([outcome, *spec.outcomes]))
        self.columns = sorted({name for each in self.entrants for slot in each.slots for name in slot})
        if fold(outcome) in map(fold, self.columns):
            raise LeakError(f"{outcome} is both the outcome and a feature")
        self.rows, self.blank = cells.complete([*self.outcomes, *self.columns])
        self.held_out = self.rows[HELD_OUT].to_numpy(dtype=bool) if HELD_OUT in self.rows else None
        self.scored = self.rows if self.held_out is None else self.rows[self.held_out]
        self.behaviors: list[str] = sorted(self.rows["behavior"].unique()) if "behavior" in self.rows else []

    def __bool__(self) -> bool:
        raise LeakError("a match is neither true nor false until it is decided: pass it to decide()")

    @cached_property
    def size_problem(self) -> str | None:
        """Why no rule can be fitted and scored."""
        fitted = self.rows if self.held_out is None else self.rows[~self.held_out]
        if not eligible(self.entrants, self.spec.split):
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
        if not self._pool(self.spec.split):
            return "The cosine is not among the rules entered."
        board, averaged = self.boards[self.outcome], self._baseline_boards[self.outcome]
        if self.baseline != "cosine" and np.allclose(board.x, averaged.x, atol=1e-4):
            return f"No feature depends on the {'direction' if self.baseline == 'symmetric' else 'behaviour'}."
        if np.isnan(self._heat(self.outcome, self.spec.split)[BEST].rho[0]).any():
            return f"{self.outcome} is constant" + (" within a behaviour." if len(self.behaviors) > 1 else ".")
        return None

    @cached_property
    def evidence(self) -> GainEvidence:
        rival, split = BASELINES[self.baseline][0], self.spec.split
        statement = f"the best rule forecasts {self.outcome} better than {rival}, with the {SPLIT_LABELS[split]}"
        design = infer_design(self.scored, None)
        if self.problem:
            return GainEvidence(statement, self.outcome, design, None, sentences(self.problem, left_out(self.blank)))
        champion, baseline = self._heat(self.outcome, split)[BEST], self._baseline(self.outcome, split)
        gains, board = champion.gain_over(baseline), champion.board
        overall = self._gain(gains.mean(axis=1), design.n)
        per_behavior = [
            self._gain(gains[:, number], self._count(board, number)) for number in range(len(self.behaviors))
        ]
        contexts = Factor.of("contexts", self.rows["source"], self.rows["target"]).labels
        remaining = (board.scored & ~board.touches[:-1]).sum(axis=1)
        labels, groups = row_labels(self.rows), self.rows["behavior" if len(self.behaviors) > 1 else "source"]
        shown = np.flatnonzero(board.scored)[:: 1 + (design.n - 1) // MOST_POINTS]
        return GainEvidence(
            statement,
            self.outcome,
            design,
            overall,
            sentences(*against_the_baseline(champion, baseline, rival), *self._cautions()),
            per_behavior=tuple(
                Estimate(label=label, estimate=gain.estimate, interval=gain.interval, n=gain.n)
                for label, gain in zip(self.behaviors, per_behavior, strict=True)
                if len(self.behaviors) > 1
            ),
            leave_one_out=tuple(
                Estimate(label=label, estimate=_known(value), n=n)
                for label, value, n in zip(contexts, overall.replicates, remaining, strict=True)
            ),
            points=tuple(
                Point(label=labels.iloc[row], group=groups.iloc[row], x=champion.values[row], y=board.y[row])
                for row in shown
            ),
            left_out=tuple(self.blank),
        )

    @cached_property
    def contest(self) -> Contest:
        if self.problem:
            raise LeakError(f"there can be no contest. {self.problem}")
        split, board = self.spec.split, self.boards[self.outcome]
        champion, baseline = self._heat(self.outcome, split)[BEST], self._baseline(self.outcome, split)
        candidates = [
            Entrant(
                name=each.rule.name,
                formula=each.rule.formula,
                symmetric=each.rule.symmetric,
                chosen=", ".join(map(str, fitted.terms)),
                scores=scores,
            )
            for each, fitted in zip(self.entrants, fit_each(board, self.entrants, self.outcome), strict=False)
            if (scores := self.scores(each.rule.name))
        ]
        candidates.sort(key=lambda each: (each.scores[0].split != split, -(each.scores[0].rho or 0)))
        leaders = [
            Entrant(
                name="the best rule",
                formula="whichever candidate forecasts a fold's own training contexts best",
                symmetric=False,
                role="champion",
                chosen=str(fit_best(board, eligible(self.entrants, split), self.outcome)),
                scores=self.scores(BEST),
            ),
            Entrant(
                name=BASELINES[self.baseline][0],
                formula=BASELINES[self.baseline][1],
                symmetric=self.baseline != "behavior_blind",
                role="baseline",
                chosen=str(fit_best(baseline.board, self._pool(split), self.outcome)),
                scores=self.scores(None),
            ),
        ]
        keys = self.scored.reindex(columns=[*SIDES, "behavior"]).itertuples(index=False)
        values = np.column_stack([board.y, champion.values, baseline.values])[board.scored]
        return Contest(
            outcome=self.outcome,
            split=split,
            behaviors=self.behaviors,
            leaderboard=leaders + candidates,
            not_entered=self.not_entered,
            forecasts=[
                Forecast(source=s, target=t, behavior=b if self.behaviors else None, actual=y, predicted=x, baseline=z)
                for (s, t, b), (y, x, z) in zip(keys, values, strict=True)
            ],
            matrices=leakage_matrices(self.rows, self.outcome),
            notes=[*self._cautions(), *how_to_read(len(self.behaviors))],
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
        if (forecasts := baseline if rule is None else self._heat(outcome, split).get(rule)) is None:
            return
        gains = forecasts.gain_over(baseline)
        subsets: dict[str | None, list[int]] = {None: list(range(baseline.board.behaviors))}
        subsets |= {name: [number] for number, name in enumerate(self.behaviors) if len(self.behaviors) > 1}
        for behavior, numbers in subsets.items():
            n = sum(self._count(baseline.board, number) for number in numbers)
            gain = self._gain(gains[:, numbers].mean(axis=1), n)
            yield Score(
                outcome=outcome,
                split=split,
                behavior=behavior,
                n=n,
                rho=_known(forecasts.rho[0, numbers].mean()),
                r2=_known(forecasts.r2[numbers].mean()),
                pooled_rho=_known(forecasts.pooled_rho[numbers].mean()),
                unexplained=None if rule is None else _known(forecasts.unexplained(baseline, numbers)),
                gain=None if rule is None else _known(gain.estimate),
                gain_interval=gain.interval if rule is not None and len(gain.replicates) else None,
            )

    @cached_property
    def boards(self) -> dict[str, Board]:
        return self._boards("as_measured")

    @cached_property
    def _baseline_boards(self) -> dict[str, Board]:
        return self.boards if self.baseline == "cosine" else self._boards(self.baseline)

    def _boards(self, view: View) -> dict[str, Board]:
        unused = self.cells.frame.drop(self.rows.index)
        return {name: Board.of(self.rows, name, self.columns, self.held_out, view, unused) for name in self.outcomes}

    @cached_property
    def _df(self) -> int:
        return min(self.scored[side].nunique() for side in SIDES) - 1

    def _decides(self, outcome: str, split: Split) -> bool:
        return (outcome, split) == (self.outcome, self.spec.split)

    def _heat(self, outcome: str, split: Split) -> dict[str, Forecasts]:
        return run_heat(self.boards[outcome], eligible(self.entrants, split), split, self._decides(outcome, split))

    def _pool(self, split: Split) -> tuple[Entered, ...]:
        """The rules that the baseline chooses among."""
        entrants = eligible(self.entrants, split)
        return tuple(each for each in entrants if self.baseline != "cosine" or each.rule.name == "cosine")

    def _baseline(self, outcome: str, split: Split) -> Forecasts:
        return run_heat(self._baseline_boards[outcome], self._pool(split), split, self._decides(outcome, split))[BEST]

    def _gain(self, replicates: Floats, n: int) -> Gain:
        return Gain(float(replicates[0]), replicates[1:], self._df, n)

    @staticmethod
    def _count(board: Board, behavior: int) -> int:
        return int((board.scored & (board.behavior == behavior)).sum())

    def _cautions(self) -> Iterator[str]:
        if self.blank:
            yield left_out(self.blank)
        yield from seed_notes(self.cells.by_seed, self.outcome)
        if self.baseline == "symmetric" and (lone := len(self.cells) - len(with_reverse(self.cells.frame)[0])):
            yield f"{lone} cells have no reverse, so the baseline keeps some of their direction."
        # The baseline pays for choosing its rule in each fold, and one plain rule may do better.
        heat, split = self._heat(self.outcome, self.spec.split), self.spec.split
        plain = [each.rule.name for each in eligible(self.entrants, split) if each.rule.symmetric]
        rho, name = max(((heat[name].rho[0].mean(), name) for name in plain), default=(-1, ""))
        if self.baseline != "cosine" and rho > self._baseline(self.outcome, split).rho[0].mean() + 0.01:
            yield f"With hindsight, {name} alone does better than the baseline: its ρ is {rho:.2f}."


def beats(cells: Cells, outcome: str, contest: ContestSpec, baseline: Baseline, extra: Sequence[Rule] = ()) -> Match:
    """The criterion that the best rule forecasts held-out cells better than a baseline. `extra` rules enter too."""
    return Match(cells, outcome, contest, baseline, extra)


def run_contest(
    frame: pd.DataFrame, outcome: str, spec: ContestSpec, baseline: Baseline = "symmetric", extra: Sequence[Rule] = ()
) -> Contest:
    """The leaderboard for a table of source, target, and perhaps behavior and seed."""
    return Match(bystanders(frame, spec), outcome, spec, baseline, extra).contest


def fit_rule(frame: pd.DataFrame, outcome: str, spec: ContestSpec, extra: Sequence[Rule] = ()) -> FittedRule:
    """The best of the rules that need no training run, fitted on the whole table, with its held-out scores."""
    features = {role: names for role, names in spec.features.items() if role != "implant"}
    spec = spec.model_copy(update={"features": features})
    match = Match(bystanders(frame, spec), outcome, spec, "symmetric", extra)
    if match.size_problem:
        raise LeakError(f"no rule can be fitted. {match.size_problem}")
    rule = fit_best(match.boards[outcome], match.entrants, outcome)
    used = {term.column for term in rule.terms}
    against = [name for name in features.get("to_default", []) if used & {to_default(side, name) for side in SIDES}]
    default = spec.default_context if against else None
    return rule.model_copy(update={"scores": match.scores(BEST), "to_default": against, "default_context": default})


def bystanders(frame: pd.DataFrame, spec: ContestSpec) -> Cells:
    """A table's cells, less each source's own."""
    if not set(SIDES) <= set(frame):
        raise LeakError("a contest needs a table with a source and a target")
    frame = frame.assign(target=frame["target"].replace(other_spellings(frame)))
    frame = with_distances_to_default(frame, spec.features.get("to_default", []), spec.default_context)
    return Cells(frame[frame["source"] != frame["target"]])


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
