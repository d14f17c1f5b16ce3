"""From a table's columns to the terms of a rule. No outcome is read here."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from leak.core.base import Stored
from leak.core.errors import LeakError
from leak.core.names import normalize_name, suggestion
from leak.core.rows import SIDES
from leak.rules.spec import to_default
from leak.stats.cells import numbers
from leak.stats.ranks import Floats
from leak.tables.columns import normalize_names

View = Literal["as_measured", "symmetric", "behavior_blind"]
KNEE = 0.1  # as a share of a column's median size: the log turns linear below it, so that zero and negatives are safe


class Term(Stored):
    """A column on one scale: x itself, asinh(x / knee) or asinh((1 - x) / knee)."""

    column: str
    transform: Literal["linear", "log", "log_of_one_minus"] = "linear"
    knee: float = 1.0

    def __str__(self) -> str:
        return {"linear": "{}", "log": "log({})", "log_of_one_minus": "log(1 − {})"}[self.transform].format(self.column)

    def of(self, frame: pd.DataFrame) -> Floats:
        values: Floats = numbers(frame, [self.column])[0]
        if self.transform == "linear":
            return values
        return np.arcsinh((values if self.transform == "log" else 1 - values) / self.knee)


def terms_of(frame: pd.DataFrame, columns: Sequence[str]) -> list[Term]:
    """Each column as it is, and on a log scale: of its gap from 1, where it crowds below 1 as cosines do."""
    terms = []
    for column, values in zip(columns, numbers(frame, columns), strict=True):
        terms.append(Term(column=column))
        crowded = values.max() < 1.001 and np.median(values) > 0.5
        if knee := KNEE * float(np.median(np.abs(1 - values if crowded else values))):
            terms.append(Term(column=column, transform="log_of_one_minus" if crowded else "log", knee=knee))
    return terms


def with_distances_to_default(frame: pd.DataFrame, columns: Sequence[str], default: str | None) -> pd.DataFrame:
    """Each side's value against the default context, read from the cells in that context's row and column."""
    if default is None or all(to_default(side, name) in frame for side in SIDES for name in columns):
        return frame
    is_default = {side: normalize_names(frame[side]) == normalize_name(default) for side in SIDES}
    if not (is_default["source"] | is_default["target"]).any():
        raise LeakError(f"default_context: no row has {default!r}; {suggestion(default, set(frame['target']))}")
    derived: dict[str, pd.Series[float]] = {}
    for name, values in zip(columns, numbers(frame, columns), strict=True):
        column = pd.Series(values, index=frame.index)
        as_target = column[is_default["source"]].groupby(frame["target"]).mean()
        as_source = column[is_default["target"]].groupby(frame["source"]).mean()
        distance = as_target.combine_first(as_source)
        derived |= {to_default(side, name): frame[side].map(distance).astype(float) for side in SIDES}
    return frame.assign(**derived)


def seen_as(view: View, values: Floats, keys: pd.DataFrame) -> Floats:
    """(rows, terms) values with their direction, or their behaviour, averaged away. A blank tells nothing."""
    if view == "behavior_blind":
        return pd.DataFrame(values).groupby([keys[side].to_numpy() for side in SIDES]).transform("mean").to_numpy()
    if view == "symmetric":
        return (values + _reversed(values, *(keys[key].to_numpy() for key in (*SIDES, "behavior")))) / 2
    return values


def _reversed(values: Floats, source: Floats, target: Floats, behavior: Floats) -> Floats:
    """Each cell's value with the roles swapped. Where the table cannot tell, the cell keeps its own."""
    size = int(max(source.max(), target.max())) + 1
    swapped = values.copy()
    # A feature of one context is known from any cell that has the context in that role.
    for own, other in ((source * size + target, target * size + source), (source, target), (target, source)):
        offset = behavior * size**2
        known = pd.DataFrame(values).groupby(offset + own).first()
        same, reverse = (known.reindex(offset + key).to_numpy() for key in (own, other))
        determined = (np.isclose(values, same, rtol=1e-9, atol=1e-12) | np.isnan(values)).all(axis=0)
        swapped = np.where(determined & ~np.isnan(reverse), reverse, swapped)
    return swapped
