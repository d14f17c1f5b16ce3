"""The power of a study's cases, from their rows alone: nothing is measured and no outcome is looked at."""

from leak.columns.study_columns import StudyColumns
from leak.core.errors import LeakError
from leak.registration.registry import Registry
from leak.results.decisions import DesignSummary, Power
from leak.rules.comparison import scored_rows
from leak.stats.cells import Cells
from leak.stats.design import infer_design
from leak.stats.gains import gain_power
from leak.stats.power import plan_power
from leak.study.cases import Case
from leak.study.entries import Entry


def size_case(registry: Registry, case: Case) -> tuple[DesignSummary, Power]:
    data = registry.data
    entry, shape = data.entry(case), case.shape
    if not data.has_rows(entry):
        raise LeakError(
            f"{case.study.path}: {case.key}: its rows are not known yet; "
            f"save {' or '.join(data.columns.read.missing_files)} with its keys filled in and its values blank"
        )
    cells, shared_by = data.selection(case).complete_cells, registry.status(case).shared_by
    if entry.contest:
        design = infer_design(scored_rows(cells.frame), None)
        return design.summary, gain_power(design, shared_by=shared_by, **entry.thresholds)
    power = plan_power(
        cells,
        shape.parts(entry),
        given=shape.held_fixed,
        asymmetric=shape.of_differences,
        samples=_planned_samples(data.columns, entry, cells),
        shared_by=shared_by,
        **entry.thresholds,
    )
    return cells.design, power


def _planned_samples(columns: StudyColumns, entry: Entry, cells: Cells) -> int | None:
    """The number of answers behind a typical rate, where that is known."""
    if len(cells) and (total := cells.totals.get(entry.outcome)) and cells.frame[total].notna().any():
        return int(cells.frame[total].median())
    outcomes = columns.study.spec.outcomes
    if outcomes and columns.spec(entry.outcome).total and columns.is_in(outcomes.file, entry.outcome):
        return columns.study.experiment.answers_per_cell
    return None
