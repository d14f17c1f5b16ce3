"""Power from the planned effect, never the observed one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from leak.errors import LeakError
from leak.stats.cells import Cells
from leak.stats.criteria import SIGNS
from leak.stats.design import infer_design
from leak.stats.pairs import with_reverse
from leak.stats.precision import CONTROL_CORRELATION, Layout
from leak.stats.rates import TYPICAL_RATE, TYPICAL_SPREAD, planned_ceiling
from leak.stats.records import Expectation, Power
from leak.stats.wording import listed, percent, sentences

ENOUGH_POWER = 0.8
HARDLY_POSSIBLE = 0.2
MOST_UNITS = 100_000


@dataclass(frozen=True)
class Plan:
    """A claim's criteria and thresholds."""

    expectations: tuple[Expectation, ...]
    alpha: float  # after it is shared
    smallest_effect: float
    planned_effect: float

    @classmethod
    def checked(
        cls,
        expectations: Sequence[Expectation],
        alpha: float,
        smallest_effect: float,
        shared_by: int,
        planned_effect: float | None,
    ) -> "Plan":
        planned = smallest_effect if planned_effect is None else planned_effect
        if not expectations or not set(expectations) <= set(SIGNS):
            raise LeakError(f"a claim needs one or more criteria, each {' or '.join(SIGNS)}; got {list(expectations)}")
        for name, value, top in (
            ("alpha", alpha, 0.5),
            ("smallest_effect", smallest_effect, 1),
            ("planned_effect", planned, 1),
        ):
            if not 0 < value < top:
                raise LeakError(f"{name} must lie between 0 and {top}, not {value}")
        if shared_by < 1:
            raise LeakError(f"shared_by must be at least 1, not {shared_by}")
        return cls(tuple(expectations), alpha / shared_by, smallest_effect, planned)

    @property
    def is_null(self) -> bool:
        return set(self.expectations) == {"negligible"}

    def to_support(self, layout: Layout) -> float:
        """The chance of "supported" when each effect is as planned and each negligible one is zero."""
        if not layout.testable:
            return 0.0
        small = math.atanh(self.smallest_effect) - layout.margin(self.alpha, 0)
        null = layout.between(0, -small, small)
        effect = layout.between(self.planned_effect, layout.margin(self.alpha, self.planned_effect), np.inf)
        return math.prod(null if part == "negligible" else effect for part in self.expectations)

    def to_refute(self, layout: Layout) -> float:
        """The chance of "refuted" when one part is false, taking the part that is hardest to catch."""
        if not layout.testable:
            return 0.0
        bound, planned = math.atanh(self.smallest_effect), self.planned_effect
        level = self.alpha / len(self.expectations)
        # An effect that is both real and negligible supports, so it does not count here.
        below = np.minimum(bound - layout.margin(level, 0), layout.margin(self.alpha, 0))
        above = np.maximum(layout.margin(level / 2, planned), bound - layout.margin(self.alpha, planned))
        effect, null = layout.between(0, -np.inf, below), layout.between(planned, above, np.inf)
        return min(null if part == "negligible" else effect for part in self.expectations)


def plan_power(
    cells: Cells,
    expectations: Sequence[Expectation],
    *,
    given: int = 0,
    asymmetric: bool = False,
    alpha: float = 0.05,
    smallest_effect: float = 0.3,
    shared_by: int = 1,
    planned_effect: float | None = None,
    samples: int | None = None,
) -> Power:
    """What `decide` will report, from the keys alone.

    `given` counts the columns held fixed beyond the controls, and `samples` the answers planned for each rate.
    """
    plan = Plan.checked(expectations, alpha, smallest_effect, shared_by, planned_effect)
    if asymmetric:
        design = infer_design(with_reverse(cells.frame)[0], cells.cluster).of_unordered_pairs()
    else:
        design = infer_design(cells.frame, cells.cluster)
    power = analyse_power(plan, Layout.of(design, len(cells.controls) + given))
    if samples is None or asymmetric:
        return power
    return with_ceiling(power, planned_ceiling(samples), f" and the rates are {TYPICAL_RATE:g} ± {TYPICAL_SPREAD:g}")


def with_ceiling(power: Power, ceiling: float | None, proviso: str = "") -> Power:
    if ceiling is None:
        return power
    note = f"Sampling noise in the rates caps the correlation near {ceiling:.2f}, if samples are independent{proviso}."
    return power.model_copy(update={"ceiling": ceiling, "note": sentences(power.note, note)})


@lru_cache(maxsize=256)
def analyse_power(plan: Plan, layout: Layout) -> Power:
    assumptions = _assumptions(plan, layout)
    if not layout.testable:
        note = f"There are too few {layout.groupings[0].name} to test anything."
        return Power(
            power=None,
            power_to_refute=None,
            detectable_effect=None,
            units_needed=None,
            assumptions=assumptions,
            note=note,
        )
    power, to_refute = plan.to_support(layout), plan.to_refute(layout)
    detectable, needed = _detectable(plan, layout), units_for(plan.to_support, layout)
    sizes = {layout.units, needed or layout.units}
    sizes |= set(np.geomspace(max(min(sizes) // 2, 3), 2 * max(sizes), 16).round().astype(int).tolist())
    return Power(
        power=power,
        power_to_refute=to_refute,
        detectable_effect=detectable,
        units_needed=needed,
        assumptions=assumptions,
        note=_note(plan, layout, power, to_refute, detectable, needed),
        curve=[(units, plan.to_support(layout.resized(units))) for units in sorted(sizes)],
    )


def units_for(chance: Callable[[Layout], float], layout: Layout) -> int | None:
    """The fewest units that bring a chance to 80%."""
    sizes = range(layout.fewest_units, max(MOST_UNITS, layout.units) + 1)
    place = bisect_left(sizes, ENOUGH_POWER, key=lambda units: chance(layout.resized(units)))
    return sizes[place] if place < len(sizes) else None


def _detectable(plan: Plan, layout: Layout) -> float | None:
    """The smallest effect with 80% power, or for a null claim the tightest bound."""
    parts = plan.expectations if plan.is_null else tuple(part for part in plan.expectations if part != "negligible")
    effects = range(1, 1000)

    def power(thousandths: int) -> float:
        effect = thousandths / 1000
        return replace(plan, expectations=parts, smallest_effect=effect, planned_effect=effect).to_support(layout)

    place = bisect_left(effects, ENOUGH_POWER, key=power)
    return effects[place] / 1000 if place < len(effects) else None


def _truth(plan: Plan, layout: Layout) -> str:
    if plan.is_null:
        return "there is no correlation at all"
    rest = " and the negligible one is 0" if "negligible" in plan.expectations else ""
    return f"the true {layout.quantity} is {plan.planned_effect:g} in size{rest}"


def _note(
    plan: Plan, layout: Layout, power: float, to_refute: float, detectable: float | None, needed: int | None
) -> str:
    if detectable is None:
        reach = "No effect, however large, reaches 80% power" if not plan.is_null else "No bound reaches 80% power"
    elif plan.is_null:
        reach = f"The tightest bound with 80% power is ±{detectable:.2f}"
    else:
        reach = f"The smallest effect with 80% power is {detectable:.2f}"
    size = f"more than {MOST_UNITS:,} {layout.groupings[0].name}" if needed is None else layout.resized(needed).size
    unlikely = [word for word, chance in (("supported", power), ("refuted", to_refute)) if chance < HARDLY_POSSIBLE]
    return sentences(
        f"With {layout.size}, the chance of support is {percent(power)} if {_truth(plan, layout)}, "
        f"and the chance of refutation is {percent(to_refute)} if the claim is false.",
        f"{reach}; 80% power for the claim as planned takes {size}.",
        f"This design cannot come out both ways: the claim can hardly be {' or '.join(unlikely)}." if unlikely else "",
    )


def _assumptions(plan: Plan, layout: Layout) -> str:
    if layout.kind == "independent":
        shares = "Rows are independent."
    else:
        between = listed([f"{layout.share:.0%} lies between {grouping.name}" for grouping in layout.groupings])
        whose = "each difference's" if layout.of_differences else "each column's"
        shares = f"Of {whose} variance, {between}, and the rest row by row, with one correlation at every level."
    controls = f"What is held fixed correlates {CONTROL_CORRELATION:g} with the predictor; more would cost power."
    gain = f"The gain's error is {layout.relative_error:g} times one correlation's; rules that agree closely have less."
    return sentences(
        shares,
        controls if layout.controls else None,
        gain if layout.quantity == "gain" else None,
        "The parts' errors are independent." if len(plan.expectations) > 1 else None,
        f"Few values tie. Tests are at α = {plan.alpha:.3g}.",
    )
