"""The rows and columns that an entry analyses, and every row that it leaves out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import nan

import pandas as pd

from leak.errors import LeakError
from leak.results import LeftOut
from leak.rules.contest import HELD_OUT
from leak.rules.terms import with_distances_to_default
from leak.stats import Cells
from leak.study.catalog import Catalog
from leak.study.entries import Condition, Entry, Value
from leak.tables.columns import ROW_KEYS, SIDES, fold_all
from leak.tables.join import one_spelling, row_names, unjoined
from leak.tables.names import fold, suggestion
from leak.tables.spellings import other_spellings


@dataclass(frozen=True)
class Selection:
    cells: Cells
    left_out: list[LeftOut]


def select(
    catalog: Catalog,
    entry: Entry,
    *,
    named_as: Entry | None = None,
    extra: Sequence[str] = (),
    blank_rows: bool = False,
) -> Selection:
    """`named_as` gives the outcome and predictors another entry's names, so that its criteria apply unchanged.

    `extra` columns are carried along, blanks and all.
    With `blank_rows`, a contest keeps the features of rows that have a blank, which its baseline averages over.
    A column whose values are still to come is left blank and drops no row.
    """
    catalog.measure([*entry.numeric_columns, *entry.where, *entry.held_out])
    rows = _rows(catalog, entry)
    names = row_names(rows)
    values = {name: catalog.numbers(rows, name) for name in entry.numeric_columns if catalog.has_values(name)}
    frame, controls, totals = _frame(catalog, entry, rows, values, named_as)
    frame = frame.assign(**{name: catalog.numbers(rows, name) if catalog.has_values(name) else nan for name in extra})
    if entry.contest:
        to_default = entry.contest.features.get("to_default", [])
        frame = with_distances_to_default(frame, to_default, entry.contest.default_context)
    if entry.held_out:
        frame[HELD_OUT] = _meets(catalog, rows, entry.held_out)

    left_out, kept = [], pd.Series(True, index=rows.index)

    def drop(reasons: Iterable[tuple[str, "pd.Series[bool]"]]) -> None:
        for reason, dropped in reasons:
            if (kept & dropped).any():
                left_out.append(LeftOut(reason=reason, rows=list(names[kept & dropped])))
                kept[dropped] = False

    same = _same_prompts(catalog, rows)
    drop(_exclusions(catalog, entry, rows, same))
    wanted = kept.copy()
    drop((f"no value of {name}", column.isna()) for name, column in values.items())
    left_out += _without_outcome(catalog, entry, rows)

    if entry.contest and blank_rows:
        of_the_run = [entry.outcome, *entry.contest.outcomes, *entry.contest.features.get("implant", [])]
        frame = frame.assign(**{name: frame[name].where(kept) for name in of_the_run})[wanted]
    else:
        frame = frame[kept]
    if same:
        frame = _merge_duplicates(same, frame)
    cluster = entry.cluster and _cluster_name(entry)
    return Selection(
        Cells(frame, cluster=cluster, controls=controls, estimator=entry.estimator, totals=totals), left_out
    )


def _rows(catalog: Catalog, entry: Entry) -> pd.DataFrame:
    """The outcome's table sets the rows. Before there is one, the predictor's rows stand in."""
    if catalog.exists(entry.outcome):
        return catalog.rows(entry.outcome)
    rows = catalog.rows(entry.predictors[0])
    for side in SIDES:
        constants = [catalog.tables[file].constants.get(side) for file in catalog.missing_files]
        if side in rows and None not in constants:
            rows = rows[fold_all(rows[side]).isin([fold(str(name)) for name in constants])]
    return rows


def _cluster_name(entry: Entry) -> str:
    name = str(entry.cluster)
    return f"{name} family" if name in (*ROW_KEYS, *entry.numeric_columns) else name


def _frame(
    catalog: Catalog, entry: Entry, rows: pd.DataFrame, values: dict[str, "pd.Series[float]"], named_as: Entry | None
) -> tuple[pd.DataFrame, list[str], dict[str, str]]:
    model = named_as or entry
    controls = [f"control {name}" for name in entry.controls] if named_as else entry.controls
    frame = rows.copy()
    for shown, name in zip([model.outcome, *model.predictors, *controls], entry.numeric_columns, strict=True):
        frame[shown] = values.get(name, nan)
    for shown, name in zip(model.predictors, entry.predictors, strict=True):
        implied = "distance" if shown == model.predictor and model.direction == "negative" else "similarity"
        if {catalog.spec(shown).kind or implied, catalog.spec(name).kind} == {"similarity", "distance"}:
            frame[shown] *= -1
    if entry.cluster:
        frame[_cluster_name(entry)] = one_spelling(catalog.labels(rows, entry.cluster))
    total = catalog.spec(entry.outcome).total
    if not total or not catalog.has_values(total):
        return frame, controls, {}
    frame[f"samples of {model.outcome}"] = catalog.totals(rows, total)
    return frame, controls, {model.outcome: f"samples of {model.outcome}"}


def _exclusions(
    catalog: Catalog, entry: Entry, rows: pd.DataFrame, same: dict[str, str]
) -> Iterator[tuple[str, "pd.Series[bool]"]]:
    if set(SIDES) <= set(rows):
        yield "the source's own row is not a bystander", rows.source == rows.target
        source, target = (_first_of_duplicates(same, rows[side]) for side in SIDES)
        yield "the target is the same prompt as the source", source == target
    outcomes = catalog.study.spec.outcomes
    if outcomes and "role" not in entry.where and catalog.holds(outcomes.file, entry.outcome):
        roles = catalog.labels(rows, "role")
        yield "a trained negative is not a bystander", roles == "negative"
        yield "a context trained with the source is not a bystander", roles == "source"
    # Among narrow datasets, only the source varies.
    by_source = "target" not in rows or ("source" in rows and rows.target.nunique() == 1)
    for key, excluded in (
        ("source" if by_source else "target", entry.exclude),
        ("source", entry.exclude_sources),
    ):
        if excluded:
            yield "excluded by the entry", _is_among(catalog, rows, key, list(excluded))
    for name, condition in entry.where.items():
        if catalog.has_values(name) or (
            condition.blank is not None and catalog.exists(name) and catalog.is_awaited(name)
        ):
            yield from _failing(catalog, rows, name, condition)
    if entry.cluster:
        yield f"no value of {entry.cluster}", catalog.labels(rows, entry.cluster).isna()


def _meets(catalog: Catalog, rows: pd.DataFrame, conditions: dict[str, Condition]) -> "pd.Series[bool]":
    meets = pd.Series(True, index=rows.index)
    for name, condition in conditions.items():
        for _, failing in _failing(catalog, rows, name, condition) if catalog.has_values(name) else ():
            meets &= ~failing
    return meets


def _failing(
    catalog: Catalog, rows: pd.DataFrame, name: str, rule: Condition
) -> Iterator[tuple[str, "pd.Series[bool]"]]:
    if rule.among is not None:
        yield f"{name} is not {' or '.join(map(str, rule.among))}", ~_is_among(catalog, rows, name, rule.among)
    if rule.not_among is not None:
        yield f"{name} is {' or '.join(map(str, rule.not_among))}", _is_among(catalog, rows, name, rule.not_among)
    if rule.min is not None:
        yield f"{name} is not at least {rule.min:g}", ~(catalog.numbers(rows, name) >= rule.min)
    if rule.max is not None:
        yield f"{name} is not at most {rule.max:g}", ~(catalog.numbers(rows, name) <= rule.max)
    if rule.blank is not None:
        yield f"{name} is {'not ' if rule.blank else ''}blank", catalog.labels(rows, name).isna() != rule.blank


def _is_among(catalog: Catalog, rows: pd.DataFrame, name: str, values: list[Value]) -> "pd.Series[bool]":
    if not catalog.key_named(name) and all(type(value) in (int, float) for value in values):
        return catalog.numbers(rows, name).isin(values)
    labels = catalog.labels(rows, name)
    folded, present = fold_all(labels), set(labels.dropna())
    for value in values:
        if not (folded == fold(str(value))).any():
            raise LeakError(f"no row has {name} = {value!r}; {suggestion(str(value), present)}")
    return folded.isin([fold(str(value)) for value in values])


def _without_outcome(catalog: Catalog, entry: Entry, rows: pd.DataFrame) -> list[LeftOut]:
    pieces = [piece for name in entry.predictors if catalog.has_values(name) for piece in catalog.pieces(name)]
    strays = list(dict.fromkeys(name for piece in pieces for name in unjoined(rows, piece)))
    return (
        [LeftOut(reason=f"has a predictor, but no row in the table of {entry.outcome}", rows=strays)] if strays else []
    )


def _same_prompts(catalog: Catalog, rows: pd.DataFrame) -> dict[str, str]:
    """The one name for each of a context's several, by folded name: the study's `duplicates`, and other spellings."""
    same = {fold(name): group[0] for group in catalog.study.spec.duplicates for name in group}
    if not set(SIDES) <= set(rows):
        return same
    spellings = other_spellings(rows, distinct=[*catalog.context_names, *same])
    return {fold(target): same.get(fold(source), source) for target, source in spellings.items()} | same


def _first_of_duplicates(same: dict[str, str], names: "pd.Series[str]") -> "pd.Series[str]":
    return names.map({name: same.get(fold(name), name) for name in names.unique()})


def _merge_duplicates(same: dict[str, str], frame: pd.DataFrame) -> pd.DataFrame:
    """One prompt under two names is one context measured twice, so its rows are averaged."""
    frame = frame.assign(**{side: _first_of_duplicates(same, frame[side]) for side in SIDES if side in frame})
    keys = [key for key in ROW_KEYS if key in frame]
    merge = {name: "mean" if frame[name].dtype == float else "min" for name in frame if name not in keys}
    return frame.groupby(keys, as_index=False, sort=False).agg(merge)
