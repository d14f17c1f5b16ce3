"""How much detail each figure may have, so that a large run is still a page that can be mailed."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from leak.reports import outline
from leak.reports.scatter import is_residualised
from leak.results import Results

PAGE_BYTES = 4_900_000

# For the whole page. Small figures take what they need, and large ones share the rest equally.
POINTS_DRAWN = 24_000
POINTS_WITH_TOOLTIPS = 6_000
FOREST_ROWS = 3_000
NAMES_LISTED = 4_000
UNADJUSTED_PLOTS = 60
CELLS_DRAWN = 100_000
LEVELS_OF_DETAIL = (1, 0.4, 0.1)  # shares of all these, tried in turn until the page fits

READABLE_LIST = 30


class Budget(NamedTuple):
    """The most that any one figure gets."""

    points_drawn: int
    points_with_tooltips: int
    forest_rows: int
    names_listed: int  # of rows left out for one reason
    unadjusted_plots: bool  # whether a residualised scatter also gets its plain twin
    cells_drawn: int  # of a heat map


def share_out(results: Results, detail: float) -> Budget:
    decisions = [decision for case in results.claims for decision in (case, case.positive_control) if decision]
    parts = [part for decision in decisions for part in decision.parts]
    points = [len(part.points) for part in parts]
    contests = [case.contest for case in results.claims if case.contest]
    points += [size for each in contests for size in 2 * [*Counter(cell.behavior for cell in each.forecasts).values()]]
    cells = [len(each.sources) * len(each.targets) for study in results.studies for each in study.similarities]
    cells += 2 * [len(each.sources) * len(each.targets) for contest in contests for each in contest.matrices]
    forests = [len(part.robustness.estimates) for part in parts if part.robustness]
    forests += [len(rows) for part in parts for rows in (part.per_source, part.per_behavior)]
    left_out = [len(group.rows) for case in results.claims for group in outline.left_out(case)]
    return Budget(
        points_drawn=max(_fair_share(points, int(detail * POINTS_DRAWN)), 40),
        points_with_tooltips=_fair_share(points, int(detail * POINTS_WITH_TOOLTIPS)),
        forest_rows=max(_fair_share(forests, int(detail * FOREST_ROWS)), 5),
        names_listed=min(max(_fair_share(left_out, int(detail * NAMES_LISTED)), 5), READABLE_LIST),
        unadjusted_plots=sum(map(is_residualised, parts)) <= detail * UNADJUSTED_PLOTS,
        cells_drawn=_fair_share(cells, int(detail * CELLS_DRAWN)),
    )


def _fair_share(sizes: Sequence[int], total: int) -> int:
    """The largest cap under which the capped sizes add up to no more than `total`."""
    remaining = total
    for served, size in enumerate(sorted(sizes)):
        share = remaining // (len(sizes) - served)
        if size > share:
            return share
        remaining -= size
    return total
