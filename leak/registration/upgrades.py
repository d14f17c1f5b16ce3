"""How a case that leak 0.1.0 registered stands, now that some defaults and two built-in tests are different.

These amendments are leak's doing and not the user's, so they are never recorded: stating the old analysis clears them.
"""

from collections.abc import Iterator

from leak.columns.data import StudyData
from leak.results import Amendment
from leak.results.decisions import Decision
from leak.study.cases import Case
from leak.study.registration_file import FrozenInputs
from leak.study.shapes import REVISED_CONTESTS

FIRST_METHODS, METHODS = 1, 2
_FORMER_DEFAULTS: FrozenInputs = {"compare": "pooled", "sources": "sampled", "cluster": False}


def without_former_defaults(plan: FrozenInputs) -> FrozenInputs:
    """Writing out what used to be a default is no change to a plan of that time."""
    return {key: value for key, value in plan.items() if (key, value) not in _FORMER_DEFAULTS.items()}


def changed_methods(data: StudyData, case: Case) -> Iterator[Amendment]:
    entry = case.entry
    if entry.contest and not case.is_own and case.claim in REVISED_CONTESTS:
        difference, reason = REVISED_CONTESTS[case.claim]
        yield Amendment(difference=difference, reason=reason, date=None)
    if not (data.has_rows(entry) and data.growth(case).rows):
        return
    cells = data.selection(case).complete_cells
    if cells.design.compare == "within" and (entry.contest or not case.shape.of_differences):
        yield Amendment(
            difference="rows are ranked within each source and behaviour, and were registered as pooled",
            reason="A pooled ρ can come from the sources' or behaviours' means alone, so leak's default changed. "
            'To keep the registered analysis, add compare = "pooled" to the entry.',
            date=None,
        )
    if cells.cluster and entry.cluster is None:
        yield Amendment(
            difference="each family counts as one unit, and its members were registered as independent",
            reason="Ignoring families gives false confidence, so leak's default changed. "
            "To keep the registered analysis, add cluster = false to the entry.",
            date=None,
        )


def changed_verdict(decision: Decision) -> list[Amendment]:
    """A guard estimates nothing new, so it is another analysis only where it takes the registered verdict away."""
    if decision.unguarded is None:
        return []
    difference = f"the registered tests alone would make it {decision.unguarded}"
    reason = "leak now also allows for noise in the outcome, curved controls, and uneven spread or units."
    return [Amendment(difference=difference, reason=reason, date=None)]
