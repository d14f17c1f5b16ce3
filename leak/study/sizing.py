"""The power of a study's cases, from their rows alone: nothing is measured and no outcome is looked at."""

from leak.errors import LeakError
from leak.stats import plan_power
from leak.stats.records import DesignSummary, Expectation, Power
from leak.study.cases import Case
from leak.study.catalog import Catalog
from leak.study.plan import directed
from leak.study.registration import standing_of
from leak.study.selection import select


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
        shared_by=standing_of(catalog, case).shared_by,
        **entry.thresholds,
    )
    return cells.design, power
