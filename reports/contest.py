"""A contest between rules, arranged as its tables and figures."""

from typing import NamedTuple

from leak.reports import wording
from leak.reports.scales import Scale
from leak.results import Matrix
from leak.results.contests import SPLIT_LABELS, Contest, Entrant, LeakageMatrix, Score, Split
from leak.results.decisions import Point


class ScoreTable(NamedTuple):
    """A contest's scores, laid out as a table."""

    outcome: str
    behavior: str | None
    splits: list[Split]
    rows: list[tuple[Entrant, list[Score | None]]]


class ForecastPlot(NamedTuple):
    """A plot of forecasts against outcomes."""

    rule: str
    behavior: str | None
    points: list[Point]


def gain_scale(contest: Contest) -> Scale:
    """In percent of a strip, with no gain always on it."""
    deciding = [score for entrant in contest.leaderboard for score in entrant.scores[:1]]
    ends = [end for score in deciding for end in (score.gain or 0, *(score.gain_interval or ()))]
    return Scale.around([0, *ends], 0, 100)


def score_tables(contest: Contest) -> list[ScoreTable]:
    """Rules by splits, for each outcome and behaviour."""
    scores = [score for entrant in contest.leaderboard for score in entrant.scores]
    outcomes = dict.fromkeys(score.outcome for score in scores)
    found = [{(s.outcome, s.behavior, s.split): s for s in entrant.scores} for entrant in contest.leaderboard]
    tables = []
    for outcome, behavior in ((outcome, behavior) for outcome in outcomes for behavior in (None, *contest.behaviors)):
        if splits := [split for split in SPLIT_LABELS if any((outcome, behavior, split) in each for each in found)]:
            cells = [[each.get((outcome, behavior, split)) for split in splits] for each in found]
            tables.append(ScoreTable(outcome, behavior, splits, list(zip(contest.leaderboard, cells, strict=True))))
    return tables


def forecast_plots(contest: Contest) -> list[ForecastPlot]:
    """The champion beside the baseline, within each behaviour."""
    names: dict[str, str] = {entrant.role: entrant.name for entrant in contest.leaderboard}
    return [
        ForecastPlot(
            names.get(role, role),
            behavior,
            [
                Point(label=f"{cell.source} → {cell.target}", x=getattr(cell, field), y=cell.actual)
                for cell in contest.forecasts
                if cell.behavior == behavior
            ],
        )
        for behavior in dict.fromkeys(cell.behavior for cell in contest.forecasts)
        for role, field in (("champion", "predicted"), ("baseline", "baseline"))
    ]


def heat_maps(leakage: LeakageMatrix, label: str, unit: str | None) -> list[Matrix]:
    """The leakage and, over the contexts that are both source and target, its antisymmetric part."""
    ending = f", {leakage.behavior}" if leakage.behavior else ""
    whole = Matrix(title=label + ending, sources=leakage.sources, targets=leakage.targets, values=leakage.values)
    value = {
        (source, target): value
        for source, row in zip(leakage.sources, leakage.values, strict=True)
        for target, value in zip(leakage.targets, row, strict=True)
    }
    both = [name for name in leakage.sources if (name, name) in value]
    halves = [[_half_difference(value[one, other], value[other, one]) for other in both] for one in both]
    note = "Half of A→B minus B→A: positive where the row leaks to the column more than the reverse."
    if leakage.antisymmetric_share is not None:
        note += f" It holds {wording.percent(leakage.antisymmetric_share)} of the variance."
    part = Matrix(
        title=f"Antisymmetric part{ending}", sources=both, targets=both, values=halves, diverging=True, note=note
    )
    return [matrix.model_copy(update={"unit": unit}) for matrix in ([whole, part] if len(both) > 1 else [whole])]


def _half_difference(there: float | None, back: float | None) -> float | None:
    return None if there is None or back is None else (there - back) / 2
