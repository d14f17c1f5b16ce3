"""From criteria to a claim's verdict, with all that the report shows of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from leak.core.errors import LeakError
from leak.core.wording import sentences
from leak.results.contests import Contest
from leak.results.decisions import Decision, Expectation, Part
from leak.stats import notes
from leak.stats.cells import Cells
from leak.stats.design import Design
from leak.stats.hypotheses import Tests, Untested, overall
from leak.stats.power import Thresholds, analyse_power, with_ceiling
from leak.stats.precision import PowerModel


class Criterion(ABC):
    """One thing that a claim expects of its cells. It is neither true nor false until it is decided."""

    expectation: Expectation
    smallest_effect: ClassVar[float] = 0.3  # where none is given
    power_model: ClassVar[type[PowerModel]] = PowerModel

    def __bool__(self) -> bool:
        raise LeakError("a criterion is neither true nor false until it is decided: pass it to decide()")

    @property
    @abstractmethod
    def cells(self) -> Cells: ...

    @property
    @abstractmethod
    def design(self) -> Design: ...

    @property
    @abstractmethod
    def statement(self) -> str: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """What it tests, as a registration holds it. Unlike the statement, this is never reworded."""

    @property
    @abstractmethod
    def spread(self) -> tuple[float, float] | None:
        """The standard error and its degrees of freedom."""

    @property
    def ceiling(self) -> float | None:
        """The largest estimate that the outcome's sampling noise allows."""
        return None

    @property
    def leaderboard(self) -> Contest | None:
        return None

    @abstractmethod
    def test(self, thresholds: Thresholds) -> Tests | Untested: ...

    @abstractmethod
    def details(self, alternatives: Mapping[str, Cells]) -> dict[str, Any]:
        """The fields of its `Part` that no threshold changes. The note holds its cautions."""


def decide(
    cells: Cells,
    criteria: Criterion | Sequence[Criterion],
    *,
    alpha: float = 0.05,
    smallest_effect: float | None = None,
    shared_by: int = 1,
    planned_effect: float | None = None,
    alternatives: Mapping[str, Cells] | None = None,
) -> Decision:
    """Decide a claim that holds when all its criteria do, at `alpha` over the `shared_by` cases that share it.

    Each alternative has the same column names with other values or rows. They are reported, and change no verdict.
    """
    criteria = [criteria] if isinstance(criteria, Criterion) else list(criteria)
    for each in criteria:
        if not isinstance(each, Criterion):
            raise LeakError(f"decide takes criteria such as is_positive(spearman(...)), not {type(each).__name__}")
        if not each.cells.equals(cells):
            raise LeakError(
                f"the evidence that {each.statement} was computed on other cells than those being decided. In a claim, "
                "use the `cells` fixture: choose its rows with the entry's `where` or `exclude`, and give it a column "
                "of your own with @leak.predictor or a [[table]]. "
                "In a notebook, give decide the cells that the evidence was computed on"
            )
        if each.power_model is not criteria[0].power_model:
            raise LeakError("a gain and a correlation cannot share one smallest_effect; make them two claims")
    if smallest_effect is None:
        smallest_effect = (criteria[0] if criteria else Criterion).smallest_effect
    thresholds = Thresholds.checked(
        [each.expectation for each in criteria], alpha, smallest_effect, shared_by, planned_effect
    )
    parts = [_part(each, thresholds, alternatives or {}) for each in criteria]
    verdict = overall([part.verdict for part in parts])
    design = criteria[0].design
    model = criteria[0].power_model.of(design, max(len(part.given) for part in parts))
    power = with_ceiling(analyse_power(thresholds, model), criteria[0].ceiling)

    deciding = [(part, each) for part, each in zip(parts, criteria, strict=True) if part.verdict == verdict]
    note = sentences(*(part.note if len(parts) == 1 else f'On "{part.statement}": {part.note}' for part, _ in deciding))
    if verdict == "inconclusive":
        spreads = [each.spread for _, each in deciding if each.spread]
        note = sentences(note, notes.what_would_decide(thresholds, model, spreads))
    p_values = [part.p for part in parts if part.p is not None]
    p = max(p_values) if len(p_values) == len(parts) else None
    return Decision(
        verdict=verdict,
        note=note,
        estimate=parts[0].estimate,
        interval=parts[0].interval,
        p=p,
        p_adjusted=None if p is None else min(1.0, p * shared_by),
        n=parts[0].n,
        power=power.power,
        power_analysis=power,
        design=design.summary,
        parts=parts,
    )


def _part(criterion: Criterion, thresholds: Thresholds, alternatives: Mapping[str, Cells]) -> Part:
    tests, details = criterion.test(thresholds), criterion.details(alternatives)
    if isinstance(tests, Untested):
        reason, p, p_refute = tests.reason, None, None
    else:
        reason = notes.reason(tests, thresholds.smallest_effect, criterion.power_model.quantity)
        p, p_refute = tests.p, tests.p_refute
    return Part(
        **details | {"note": sentences(reason, details["note"])},
        statement=criterion.statement,
        expectation=criterion.expectation,
        verdict=tests.verdict,
        p=p,
        p_refute=p_refute,
        n=criterion.design.n,
    )
