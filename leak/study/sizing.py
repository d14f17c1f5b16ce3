"""The power of a study's cases, from their rows alone: nothing is measured and no outcome is looked at."""

from leak.errors import LeakError
from leak.outcomes.experiment import experiment_of
from leak.stats import Cells, plan_power
from leak.stats.records import DesignSummary, Expectation, Power
from leak.study.cases import Case
from leak.study.catalog import Catalog
from leak.study.entries import Entry
from leak.study.plan import directed
from leak.study.selection import select
from leak.study.standing import standing_of


def size_case(catalog: Catalog, case: Case) -> tuple[DesignSummary, Power]:
    entry = directed(catalog, case.claim, case.entry)
    if not (catalog.exists(entry.outcome) or catalog.exists(entry.predictor)):
        raise LeakError(
            f"{case.study.path}: {case.key}: its rows are not known yet; "
            f"save {' or '.join(catalog.missing_files)} with its keys filled in and its values blank"
        )
    cells = select(catalog, entry).cells
    expectations: list[Expectation] = [entry.direction or "positive"]
    if case.claim == "js_subsumes_cosine":
        expectations.append("negligible")
    elif case.claim == "logp_null_replicates":
        expectations = ["negligible"] * len(entry.predictors)
    power = plan_power(
        cells,
        expectations,
        given=int(case.claim == "js_subsumes_cosine"),
        asymmetric=case.claim == "rule_is_asymmetric",
        samples=_planned_samples(catalog, entry, cells),
        shared_by=standing_of(catalog, case).shared_by,
        **entry.thresholds,
    )
    return cells.design, power


def _planned_samples(catalog: Catalog, entry: Entry, cells: Cells) -> int | None:
    """The number of answers behind a typical rate, where that is known."""
    if len(cells) and (total := cells.totals.get(entry.outcome)) and cells.frame[total].notna().any():
        return int(cells.frame[total].median())
    recipe = catalog.study.spec.outcomes
    if recipe and catalog.spec(entry.outcome).total and catalog.holds(recipe.file, entry.outcome):
        return recipe.samples * len(recipe.seeds) * len(experiment_of(catalog.study).eval_questions)
    return None
