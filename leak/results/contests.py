"""What a contest between rules reports, in the shape that results.json stores."""

from typing import Literal

from leak.core.base import Stored
from leak.results.decisions import Compare

Split = Literal["both", "sources", "targets", "behavior"]  # what a forecast has not seen
SPLIT_LABELS: dict[Split, str] = {
    "both": "source and target unseen",
    "sources": "source unseen",
    "targets": "target unseen",
    "behavior": "behaviour unseen",
}


class Score(Stored):
    """How well one rule forecast the held-out cells."""

    outcome: str
    split: Split
    behavior: str | None  # None: the mean over behaviours, or the only one
    n: int
    rho: float | None  # of forecasts without their fold's mean
    r2: float | None
    pooled_rho: float | None = None  # plain Spearman of all the folds' forecasts
    unexplained: float | None = None  # 1 − R², as a share of the baseline's
    gain: float | None = None  # in ρ, over the baseline on the same cells
    gain_interval: tuple[float, float] | None = None  # 95%; only on the deciding outcome and split


class Entrant(Stored):
    """One line of the leaderboard."""

    name: str
    formula: str
    symmetric: bool
    role: Literal["candidate", "champion", "baseline"] = "candidate"  # the last two choose a rule within each fold
    chosen: str = ""  # what it chooses when fitted on every cell: "log gauss_kl, to_default"
    scores: list[Score]  # the first is the deciding outcome and split, over all behaviours


class NotEntered(Stored):
    """A rule that could not enter a contest, and why."""

    name: str
    formula: str
    reason: str


class Forecast(Stored):
    """One cell, as forecast on the deciding outcome and split."""

    source: str
    target: str
    behavior: str | None
    actual: float
    predicted: float  # by the champion
    baseline: float


class LeakageMatrix(Stored):
    """One behaviour's outcome, by source and target."""

    behavior: str | None
    sources: list[str]
    targets: list[str]  # those that are also sources come first, in the same order
    values: list[list[float | None]]  # [source][target] of the deciding outcome; None where there is no cell
    antisymmetric_share: float | None = None


class Contest(Stored):
    """A contest's leaderboard and its held-out forecasts."""

    outcome: str  # the deciding one
    split: Split  # the deciding one
    compare: Compare = "pooled"  # whether each ρ ranks targets within a source
    behaviors: list[str]  # empty where the table names none
    leaderboard: list[Entrant]  # the champion, the baseline, then the candidates from best to worst
    not_entered: list[NotEntered] = []
    forecasts: list[Forecast] = []
    matrices: list[LeakageMatrix] = []
    notes: list[str] = []
