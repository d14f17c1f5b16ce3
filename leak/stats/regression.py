"""Several predictors at once: what each adds to the others, and how far they agree."""

from collections.abc import Sequence

import numpy as np

from leak.core.errors import LeakError
from leak.core.wording import left_out, listed, sentences
from leak.results.decisions import Agreement, Axis, Regression
from leak.stats.cells import Cells, column_names, numbers
from leak.stats.design import Factor, infer_design
from leak.stats.estimators import EXPLAINED, correlations, standardised
from leak.stats.ranks import Floats, Strata

FEWEST_ROWS_TO_SCORE_A_FOLD = 5


def regress(cells: Cells, outcome: str, axes: Sequence[str]) -> Regression:
    """Least squares of the outcome on the axes' values and the cells' controls, in sample and held out by unit."""
    axes = column_names(axes)
    if not axes or outcome in axes:
        raise LeakError(f"a regression of '{outcome}' needs one or more axes other than itself")
    columns = (outcome, *column_names((*axes, *cells.controls)))
    rows, blank = cells.complete(columns)
    design = infer_design(rows, cells.cluster)
    unit = next((factor for factor in design.factors if factor.name.endswith("sources")), design.factors[0])
    values = numbers(rows, columns)
    if len(rows) <= len(columns) or np.ptp(values[0]) == 0:
        cause = f"{len(rows)} rows are too few." if len(rows) <= len(columns) else f"{outcome} is constant."
        return Regression(
            outcome=outcome,
            n=len(rows),
            r2=None,
            held_out_r2=None,
            held_out_by=unit.name,
            axes=[Axis(name=name, coefficient=None, gain=None, held_out_gain=None) for name in axes],
            note=sentences(cause, left_out(blank)),
        )

    standard = standardised(values, np.ones((1, len(rows))), design.strata)[0] * np.sqrt(len(rows))
    y, x = standard[0], np.column_stack([*standard[1:], np.ones(len(rows))])
    by_fold = design.kind == "crossed" and _folds_can_be_scored(y, unit)
    slopes, r2, rank = _fit(x, y)
    held_out = _held_out_r2(x, y, unit, by_fold)
    fitted = []
    for place, name in enumerate(axes):
        others = np.delete(x, place, axis=1)
        _, r2_without, rank_without = _fit(others, y)
        held_out_without = _held_out_r2(others, y, unit, by_fold)
        fitted.append(
            Axis(
                name=name,
                coefficient=slopes[place] if rank_without < rank else None,
                gain=max(r2 - r2_without, 0),
                held_out_gain=None if held_out is None or held_out_without is None else held_out - held_out_without,
            )
        )
    redundant = [axis.name for axis in fitted if axis.coefficient is None]
    return Regression(
        outcome=outcome,
        n=len(rows),
        r2=r2,
        held_out_r2=held_out,
        held_out_by=unit.name,
        axes=fitted,
        pooled_held_out_r2=_held_out_r2(x, y, unit, by_fold=False),
        note=sentences(
            f"There are too few {unit.name} to hold one out."
            if held_out is None
            else f"Held-out R² is {'the mean' if by_fold else 'pooled'} over {len(unit)} {unit.name}, each left out.",
            f"Constant, or a combination of the other columns: {listed(redundant)}." if redundant else None,
            left_out(blank),
        ),
    )


def agreement(cells: Cells, predictors: Sequence[str]) -> Agreement:
    """Plain Spearman's ρ between every two predictors, on the rows that have them all."""
    names = column_names(predictors)
    rows, blank = cells.complete(names)
    values, everything = numbers(rows, names), np.ones((1, len(rows)))
    together = Strata.one(len(rows))
    rho = [[correlations(np.stack([a, b]), everything, "textbook", together)[0] for b in values] for a in values]
    return Agreement(
        predictors=list(names),
        rho=[[None if np.isnan(each) else each for each in row] for row in rho],
        note=left_out(blank),
    )


def _fit(x: Floats, y: Floats) -> tuple[Floats, float, int]:
    slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=EXPLAINED**0.5)
    return slopes.astype(float), float(1 - np.var(y - x @ slopes)), int(rank)


def _variation(y: Floats, unit: Factor) -> Floats:
    """Each unit's sum of squares about its own mean."""
    squares: Floats = unit.members @ y**2 - (unit.members @ y) ** 2 / unit.members.sum(axis=1)
    return squares


def _folds_can_be_scored(y: Floats, unit: Factor) -> bool:
    return bool(unit.members.sum(axis=1).min() >= FEWEST_ROWS_TO_SCORE_A_FOLD and _variation(y, unit).min() > 1e-9)


def _held_out_r2(x: Floats, y: Floats, unit: Factor, by_fold: bool) -> float | None:
    """Every fold is fitted from the sums of products less its own, so the cost is linear in the rows."""
    members = unit.members
    if len(y) - members.sum(axis=1).max() < x.shape[1]:
        return None
    own_xx = np.stack([members @ (x * column[:, None]) for column in x.T], axis=1)
    own_xy = members @ (x * y[:, None])
    slopes = np.einsum(
        "gij,gj->gi", np.linalg.pinv(x.T @ x - own_xx, rcond=EXPLAINED, hermitian=True), x.T @ y - own_xy
    )
    errors = members @ y**2 - 2 * (slopes * own_xy).sum(axis=1) + np.einsum("gi,gij,gj->g", slopes, own_xx, slopes)
    return float(np.mean(1 - errors / _variation(y, unit)) if by_fold else 1 - errors.sum() / (members @ y**2).sum())
