"""What a reader checks beside an estimate: its points, its groups, its units, its estimators and its seeds."""

import math
from dataclasses import replace
from itertools import combinations
from typing import get_args

import numpy as np
import pandas as pd

from leak.results.decisions import Compare, Estimate, Estimator, Point
from leak.stats.cells import Cells
from leak.stats.design import infer_design
from leak.stats.estimators import pearson
from leak.stats.evidence import Evidence, Statistic
from leak.stats.guards import CURVED
from leak.stats.inference import Inference
from leak.stats.ranks import Floats
from leak.stats.rates import rates_and_totals, wilson

MOST_POINTS = 2000
MOST_LISTED = 100


def points(evidence: Evidence) -> list[Point]:
    rows, inference = evidence.rows, evidence.inference
    if rows.empty:
        return []
    x, y = inference.values[:2]
    shown = np.lexsort((y, x))
    limits = np.full((len(rows), 2), np.nan)
    if evidence.statistic.asymmetric:
        # Each pair once, facing the way that the predictor favours.
        facing = np.where(x != 0, x > 0, np.where(y != 0, y > 0, rows["source"] < rows["target"]))
        shown = shown[facing[shown]]
    elif counted := rates_and_totals(evidence.cells, rows, evidence.statistic.y):
        limits = wilson(*counted)
    if len(shown) > MOST_POINTS:
        shown = shown[np.linspace(0, len(shown) - 1, MOST_POINTS).round().astype(int)]
    left = evidence.residuals if (evidence.given or inference.design.within) and evidence.estimate is not None else None
    labels, groups = evidence.labels.to_numpy(), _groups(evidence)
    group_of = [None] * len(rows) if groups is None else groups.tolist()
    return [
        Point(
            label=labels[row],
            group=group_of[row],
            x=x[row],
            y=y[row],
            y_interval=None if np.isnan(limits[row, 0]) else (limits[row, 0], limits[row, 1]),
            x_residual=None if left is None else left[0, row],
            y_residual=None if left is None else left[1, row],
        )
        for row in np.sort(shown)
    ]


def seen_otherwise(evidence: Evidence) -> list[Estimate]:
    """Pearson's r, and where there are several sources or behaviours, the figures for the other questions."""
    inference, rows, cells, n = evidence.inference, evidence.rows, evidence.cells, evidence.n
    design, found = inference.design, []
    if evidence.estimate is not None:
        r = pearson(inference.values, design.strata)
        found.append(Estimate(label="Pearson's r", estimate=None if np.isnan(r) else r, n=n))
    if (curve := evidence.guards.get(CURVED)) and math.isfinite(curve.error):
        found.append(Estimate(label="with curved controls", estimate=curve.value, interval=curve.interval, n=n))
    if evidence.statistic.asymmetric:
        return found
    if design.within or set(design.pooled) - {"pair"}:
        other: Compare = "pooled" if design.within else "within"
        found.append(_labelled(other, replace(inference, design=infer_design(rows, cells.cluster, other))))
    if "source" in (*design.within, *design.pooled):
        keys = [key for key in cells.keys if key != "target"]
        means = pd.DataFrame(inference.values.T, index=pd.MultiIndex.from_frame(rows[keys])).groupby(keys).mean()
        of_sources = infer_design(means.index.to_frame(index=False), None, "within")
        found.append(_labelled("between sources", Inference(means.to_numpy().T, of_sources, inference.estimator)))
    return found


def within_each(evidence: Evidence, key: str) -> list[Estimate]:
    """The estimate for each source, or each behaviour, that has several rows."""
    rows, inference = evidence.rows, evidence.inference
    if (
        key not in rows
        or not 1 < rows[key].nunique() <= len(rows) / 2
        or (key == "source" and evidence.statistic.asymmetric)
    ):
        return []
    estimates = []
    for label, where in list(rows.groupby(key).indices.items())[:MOST_LISTED]:
        design = evidence.cells.design_of(rows.iloc[where], asymmetric=evidence.statistic.asymmetric)
        estimates.append(_labelled(str(label), Inference(inference.values[:, where], design, inference.estimator)))
    return estimates


def without_each_unit(evidence: Evidence) -> list[Estimate]:
    """Where there are too many to list, the units that move the estimate most."""
    if evidence.estimate is None:
        return []
    unit, estimates = evidence.inference.design.factors[0], evidence.inference.replicates[0]
    remaining: Floats = (len(evidence.rows) - unit.members.sum(axis=1)) * evidence.n // len(evidence.rows)
    influential = np.argsort(-np.nan_to_num(np.abs(estimates - evidence.estimate), nan=2), kind="stable")
    return [
        Estimate(
            label=unit.labels[place],
            estimate=None if np.isnan(estimates[place]) else estimates[place],
            n=int(remaining[place]),
        )
        for place in np.sort(influential[:MOST_LISTED])
    ]


def by_each_estimator(evidence: Evidence) -> list[Estimate]:
    chosen = evidence.inference
    return [
        _labelled(name, chosen if name == chosen.estimator else replace(chosen, estimator=name))
        for name in (get_args(Estimator) if evidence.given else ())
    ]


def seed_agreement(cells: Cells, outcome: str, *, asymmetric: bool = False) -> Estimate | None:
    """How well the outcome, or its asymmetry, repeats between seeds: for the median pair of them."""
    if len(cells.seeds) < 2 or not cells.keys:
        return None
    labels = list(dict.fromkeys([*cells.keys, *filter(None, [cells.cluster])]))
    wide = cells.by_seed.pivot(index=labels, columns="seed", values=outcome).add_prefix("seed ")
    side_by_side = Cells(
        wide.reset_index(), cluster=cells.cluster or False, compare=cells.compare, sources=cells.sources
    )
    pairs = [
        Evidence(Statistic(first, second, asymmetric=asymmetric), side_by_side)
        for first, second in combinations(wide.columns, 2)
    ]
    defined = sorted((pair for pair in pairs if pair.estimate is not None), key=lambda pair: pair.estimate or 0)
    median = defined[(len(defined) - 1) // 2] if defined else pairs[0]
    label = f"{median.statistic.x} against {median.statistic.y}"
    return median.labelled(f"{label}, the median of {len(defined)} pairs" if len(defined) > 1 else label)


def thinned(rows: int) -> slice:
    """Every so many of these rows, so that a plot has no more than MOST_POINTS."""
    return slice(None, None, 1 + (rows - 1) // MOST_POINTS)


def abridgements(evidence: Evidence) -> list[str]:
    notes = []
    if evidence.n > MOST_POINTS:
        notes.append(f"{MOST_POINTS:,} of {evidence.n:,} points are kept, evenly spaced along the predictor.")
    if len(unit := evidence.inference.design.factors[0]) > MOST_LISTED:
        notes.append(f"Leave-one-out lists the {MOST_LISTED} of {len(unit):,} {unit.name} that move the estimate most.")
    for key in ("source", "behavior"):
        if key in evidence.rows and MOST_LISTED < (count := evidence.rows[key].nunique()) <= len(evidence.rows) / 2:
            notes.append(f"Estimates by {key} are kept for the first {MOST_LISTED} of {count:,}.")
    return notes


def _groups(evidence: Evidence) -> "pd.Series[str] | None":
    rows = evidence.rows
    if evidence.cells.cluster is not None:
        return rows[evidence.cells.cluster]
    several = (key for key in ("source", "behavior") if key in rows and 1 < rows[key].nunique() < len(rows))
    return next((rows[key] for key in several), None)


def _labelled(label: str, inference: Inference) -> Estimate:
    return Estimate(label=label, estimate=inference.estimate, interval=inference.interval, n=inference.design.n)
