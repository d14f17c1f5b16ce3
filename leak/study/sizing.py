"""The power of a study's cases, from their rows alone: nothing is measured and no outcome is looked at."""

from leak.errors import LeakError
from leak.outcomes.experiment import experiment_of
from leak.rules.contest import HELD_OUT
from leak.stats import Cells, plan_power
from leak.stats.design import infer_design
from leak.stats.gains import gain_power
from leak.stats.records import DesignSummary, Expectation, Power
from leak.study.cases import Case
from leak.study.catalog import Catalog
from leak.study.entries import Entry
from leak.study.plan import directed
from leak.study.registry import Registry
from leak.study.selection import select


def size_case(registry: Registry, case: Case) -> tuple[DesignSummary, Power]:
    catalog = registry.catalog
    entry = directed(catalog, case.claim, case.entry)
    if not (catalog.exists(entry.outcome) or catalog.exists(entry.predictors[0])):
        raise LeakError(
            f"{case.study.path}: {case.key}: its rows are not known yet; "
            f"save {' or '.join(catalog.missing_files)} with its keys filled in and its values blank"
        )
    cells = select(catalog, entry).cells
    shared_by = registry.standing(case).shared_by
    if entry.contest:
        design = infer_design(cells.frame[cells.frame[HELD_OUT].astype(bool)] if entry.held_out else cells.frame, None)
        return design.summary, gain_power(design, shared_by=shared_by, **entry.thresholds)
    subsumes = case.claim in ("js_subsumes_cosine", "rank_one_update")
    expectations: list[Expectation] = [entry.direction or "positive"]
    if subsumes:
        expectations.append("negligible")
    elif case.claim == "logp_null_replicates":
        expectations = ["negligible"] * len(entry.predictors)
    power = plan_power(
        cells,
        expectations,
        given=int(subsumes),
        asymmetric=case.claim == "rule_is_asymmetric",
        samples=_planned_samples(catalog, entry, cells),
        shared_by=shared_by,
        **entry.thresholds,
    )
    return cells.design, power


def _planned_samples(catalog: Catalog, entry: Entry, cells: Cells) -> int | None:
    """The number of answers behind a typical rate, where that is known."""
    if len(cells) and (total := cells.totals.get(entry.outcome)) and cells.frame[total].notna().any():
        return int(cells.frame[total].median())
    recipe = catalog.study.spec.outcomes
    if recipe and catalog.spec(entry.outcome).total and catalog.holds(recipe.file, entry.outcome):
        return experiment_of(catalog.study).answers_per_cell
    return None
