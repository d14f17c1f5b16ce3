"""Power from the planned effect, never the observed one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from leak.core.errors import LeakError
from leak.core.wording import listed, percent, sentences
from leak.results.decisions import Expectation, Power
from leak.stats.cells import Cells
from leak.stats.design import infer_design
from leak.stats.hypotheses import SIGNS
from leak.stats.pairs import with_reverse
from leak.stats.precision import CONTROL_CORRELATION, PowerModel
from leak.stats.rates import TYPICAL_RATE, TYPICAL_SPREAD, planned_ceiling

ENOUGH_POWER = 0.8
HARDLY_POSSIBLE = 0.2
MOST_UNITS = 100_000


@dataclass(frozen=True)
class Thresholds:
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
    ) -> "Thresholds":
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

    def to_support(self, model: PowerModel) -> float:
        """The chance of "supported" when each effect is as planned and each negligible one is zero."""
        if not model.testable:
            return 0.0
        small = math.atanh(self.smallest_effect) - model.margin(self.alpha, 0)
        null = model.between(0, -small, small)
        effect = model.between(self.planned_effect, model.margin(self.alpha, self.planned_effect), np.inf)
        return math.prod(null if part == "negligible" else effect for part in self.expectations)

    def to_refute(self, model: PowerModel) -> float:
        """The chance of "refuted" when one part is false, taking the part that is hardest to catch."""
        if not model.testable:
            return 0.0
        bound, planned = math.atanh(self.smallest_effect), self.planned_effect
        level = self.alpha / len(self.expectations)
        # An effect that is both real and negligible supports, so it does not count here.
        below = np.minimum(bound - model.margin(level, 0), model.margin(self.alpha, 0))
        above = np.maximum(model.margin(level / 2, planned), bound - model.margin(self.alpha, planned))
        effect, null = model.between(0, -np.inf, below), model.between(planned, above, np.inf)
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
    thresholds = Thresholds.checked(expectations, alpha, smallest_effect, shared_by, planned_effect)
    if asymmetric:
        design = infer_design(with_reverse(cells.frame)[0], cells.cluster).of_unordered_pairs()
    else:
        design = infer_design(cells.frame, cells.cluster)
    power = analyse_power(thresholds, PowerModel.of(design, len(cells.controls) + given))
    if samples is None or asymmetric:
        return power
    return with_ceiling(power, planned_ceiling(samples), f" and the rates are {TYPICAL_RATE:g} ± {TYPICAL_SPREAD:g}")


def with_ceiling(power: Power, ceiling: float | None, proviso: str = "") -> Power:
    if ceiling is None:
        return power
    note = f"Sampling noise in the rates caps the correlation near {ceiling:.2f}, if samples are independent{proviso}."
    return power.model_copy(update={"ceiling": ceiling, "note": sentences(power.note, note)})


@lru_cache(maxsize=256)
def analyse_power(thresholds: Thresholds, model: PowerModel) -> Power:
    assumptions = _assumptions(thresholds, model)
    if not model.testable:
        note = f"There are too few {model.groupings[0].name} to test anything."
        return Power(
            power=None,
            power_to_refute=None,
            detectable_effect=None,
            units_needed=None,
            assumptions=assumptions,
            note=note,
        )
    power, to_refute = thresholds.to_support(model), thresholds.to_refute(model)
    detectable, needed = _detectable(thresholds, model), units_for(thresholds.to_support, model)
    sizes = {model.units, needed or model.units}
    sizes |= set(np.geomspace(max(min(sizes) // 2, 3), 2 * max(sizes), 16).round().astype(int).tolist())
    return Power(
        power=power,
        power_to_refute=to_refute,
        detectable_effect=detectable,
        units_needed=needed,
        assumptions=assumptions,
        note=_note(thresholds, model, power, to_refute, detectable, needed),
        curve=[(units, thresholds.to_support(model.resized(units))) for units in sorted(sizes)],
    )


def units_for(chance: Callable[[PowerModel], float], model: PowerModel) -> int | None:
    """The fewest units that bring a chance to 80%."""
    sizes = range(model.fewest_units, max(MOST_UNITS, model.units) + 1)
    place = bisect_left(sizes, ENOUGH_POWER, key=lambda units: chance(model.resized(units)))
    return sizes[place] if place < len(sizes) else None


def _detectable(thresholds: Thresholds, model: PowerModel) -> float | None:
    """The smallest effect with 80% power, or for a null claim the tightest bound."""
    parts = (
        thresholds.expectations
        if thresholds.is_null
        else tuple(part for part in thresholds.expectations if part != "negligible")
    )
    effects = range(1, 1000)

    def power(thousandths: int) -> float:
        effect = thousandths / 1000
        return replace(thresholds, expectations=parts, smallest_effect=effect, planned_effect=effect).to_support(model)

    place = bisect_left(effects, ENOUGH_POWER, key=power)
    return effects[place] / 1000 if place < len(effects) else None


def _truth(thresholds: Thresholds, model: PowerModel) -> str:
    if thresholds.is_null:
        return "there is no correlation at all"
    rest = " and the negligible one is 0" if "negligible" in thresholds.expectations else ""
    return f"the true {model.quantity} is {thresholds.planned_effect:g} in size{rest}"


def _note(
    thresholds: Thresholds,
    model: PowerModel,
    power: float,
    to_refute: float,
    detectable: float | None,
    needed: int | None,
) -> str:
    if detectable is None:
        reach = (
            "No effect, however large, reaches 80% power" if not thresholds.is_null else "No bound reaches 80% power"
        )
    elif thresholds.is_null:
        reach = f"The tightest bound with 80% power is ±{detectable:.2f}"
    else:
        reach = f"The smallest effect with 80% power is {detectable:.2f}"
    size = f"more than {MOST_UNITS:,} {model.groupings[0].name}" if needed is None else model.resized(needed).size
    unlikely = [word for word, chance in (("supported", power), ("refuted", to_refute)) if chance < HARDLY_POSSIBLE]
    return sentences(
        f"With {model.size}, the chance of support is {percent(power)} if {_truth(thresholds, model)}, "
        f"and the chance of refutation is {percent(to_refute)} if the claim is false.",
        f"{reach}; 80% power for the claim as planned takes {size}.",
        f"This design cannot come out both ways: the claim can hardly be {' or '.join(unlikely)}." if unlikely else "",
    )


def _assumptions(thresholds: Thresholds, model: PowerModel) -> str:
    if model.kind == "independent":
        shares = "Rows are independent."
    else:
        between = listed([f"{model.share:.0%} lies between {grouping.name}" for grouping in model.groupings])
        whose = "each difference's" if model.of_differences else "each column's"
        shares = f"Of {whose} variance, {between}, and the rest row by row, with one correlation at every level."
    controls = f"What is held fixed correlates {CONTROL_CORRELATION:g} with the predictor; more would cost power."
    gain = f"The gain's error is {model.relative_error:g} times one correlation's; rules that agree closely have less."
    return sentences(
        shares,
        controls if model.controls else None,
        gain if model.quantity == "gain" else None,
        "The parts' errors are independent." if len(thresholds.expectations) > 1 else None,
        f"Few values tie. Tests are at α = {thresholds.alpha:.3g}.",
    )
