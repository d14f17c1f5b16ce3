"""Freezing a case whose values are still arriving, so that more may come and none that was seen may change."""

from leak.registration.differences import with_keys_of
from leak.registration.freeze import ROWS_USED, TABLE, Freezer, values_key
from leak.study.cases import Case
from leak.study.registration_file import FrozenCase


def as_far_as_it_has_come(
    freezer: Freezer, case: Case, now: FrozenCase, before: FrozenCase, *, is_short: bool, study_is_short: bool
) -> FrozenCase:
    """A column that may grow is sealed value by value. One that is sealed whole stays so while its table is away."""
    columns, inputs, sketches = freezer.data.columns, dict(now.inputs), dict(now.sketches)
    early: dict[str, list[str]] = {}
    absent = [key for file in columns.read.missing_files if (key := TABLE + file) in before.inputs]
    inputs |= {key: now.other_tables[key] for key in absent if key in now.other_tables}
    has_a_size = bool(case.entry.planned_size or before.planned_size) and not freezer.data.is_trained_here(case)
    for name in freezer.columns_of(case, now.methods):
        key = values_key(name)
        parts = freezer.files_by_key(name) if columns.files(name) and key not in before.inputs else {}
        may_grow = bool(parts) and (
            bool(absent)
            or study_is_short
            or any(each.is_blank or (has_a_size and each.labels.isna().any()) for each in columns.pieces(name))
        )
        if may_grow or (absent and key in before.inputs):
            inputs, sketches = (
                with_keys_of(before.inputs, inputs, [key]),
                with_keys_of(before.sketches, sketches, [key]),
            )
        if key not in before.inputs:
            early |= {part: rows for part, rows in before.early_rows.items() if part.startswith(f"{key} in ")}
        early |= {part: columns.values(name, file).rows for part, file in parts.items() if may_grow or part in early}
    # Its columns may go on growing for other cases, but a case that is complete is closed to more rows.
    has_outcomes = not (absent or columns.state(case.entry.outcome).is_awaited)
    if has_outcomes and (ROWS_USED in before.inputs or (early and (has_a_size or study_is_short) and not is_short)):
        inputs[ROWS_USED] = freezer.data.growth(case).rows
    return now.model_copy(update={"inputs": inputs, "sketches": sketches, "early_rows": early})
