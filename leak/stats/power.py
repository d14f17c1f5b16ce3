"""Power from the planned effect, never the observed one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from leak.core.wording import listed, percent, sentences
from leak.results.decisions import Expectation, Power
from leak.stats.cells import Cells
from leak.stats.hypotheses import Thresholds
from leak.stats.noise import TYPICAL_RATE, TYPICAL_SPREAD, planned_ceiling
from leak.stats.pairs import with_reverse
from leak.stats.precision import CONTROL_CORRELATION, RELATIVE_ERRORS, PowerModel
from leak.stats.uncertainty import ADVANTAGE, GAIN, SHIFT

ENOUGH_POWER = 0.8
HARDLY_POSSIBLE = 0.2
MOST_UNITS = 100_000
_ASSUMED = {
    GAIN: f"The gain's error is {RELATIVE_ERRORS[GAIN]:g} times one correlation's; rules that agree closely have less.",
    ADVANTAGE: "The predictor correlates 0.5 with its rival; the more alike they are, the greater the power.",
    SHIFT: "A cell's outcomes in the two arms correlate 0.5.",
}


@dataclass(frozen=True)
class Outlook:
    """A claim's chances, from its thresholds and a model of each part."""

    thresholds: Thresholds
    models: tuple[PowerModel, ...]

    @property
    def first(self) -> PowerModel:
        return self.models[0]

    @property
    def to_support(self) -> float:
        """The chance of "supported" when each effect is as planned and each negligible one is zero."""
        return math.prod(self._of_each_part(PowerModel.to_support))

    @property
    def to_refute(self) -> float:
        """The chance of "refuted" when one part is false, taking the part that is hardest to catch."""
        return min(self._of_each_part(PowerModel.to_refute))

    def resized(self, units: int) -> "Outlook":
        return replace(self, models=tuple(model.resized(units) for model in self.models))

    def at_planned_size(self) -> "Outlook":
        if not (0 < self.thresholds.share_seen < 1 and self.first.testable):
            return self
        planned = self.first.n / self.thresholds.share_seen - 1e-6
        units = self.fewest_units(lambda each: each.first.n >= planned) or MOST_UNITS
        return replace(self.resized(units), thresholds=replace(self.thresholds, share_seen=1.0))

    def fewest_units(self, is_enough: Callable[["Outlook"], bool]) -> int | None:
        sizes = range(self.first.fewest_units, max(MOST_UNITS, self.first.units) + 1)
        place = bisect_left(sizes, True, key=lambda units: is_enough(self.resized(units)))
        return sizes[place] if place < len(sizes) else None

    def _of_each_part(self, chance: Callable[[PowerModel, Expectation, Thresholds], float]) -> list[float]:
        parts = zip(self.models, self.thresholds.expectations, strict=True)
        return [chance(model, part, self.thresholds) if model.testable else 0.0 for model, part in parts]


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
    """The power of a claim about correlations, from the keys alone.

    `given` counts the columns held fixed beyond the controls, and `samples` the answers planned for each rate.
    """
    thresholds = Thresholds.checked(expectations, alpha, smallest_effect, shared_by, planned_effect)
    design = cells.design_of(with_reverse(cells.frame)[0] if asymmetric else cells.frame, asymmetric=asymmetric)
    return planned_power(thresholds, PowerModel.of(design, len(cells.controls) + given), samples)


def planned_power(thresholds: Thresholds, model: PowerModel, samples: int | None = None) -> Power:
    """The power of any claim whose parts share one model, before its outcomes exist."""
    is_noisy = samples is not None and not model.of_differences
    model = model.with_noise(None, planned_ceiling(samples) if samples is not None and is_noisy else None)
    power = analyse_power(Outlook(thresholds, (model,) * len(thresholds.expectations)))
    rates = f"The true rates are {TYPICAL_RATE:g} ± {TYPICAL_SPREAD:g}, and their samples are independent."
    return power.model_copy(update={"assumptions": sentences(power.assumptions, rates)}) if is_noisy else power


@lru_cache(maxsize=256)
def analyse_power(outlook: Outlook) -> Power:
    outlook = outlook.at_planned_size()
    model, assumptions = outlook.first, _assumptions(outlook)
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
    detectable, needed = _detectable(outlook), outlook.fewest_units(lambda each: each.to_support >= ENOUGH_POWER)
    sizes = {model.units, needed or model.units}
    sizes |= set(np.geomspace(max(min(sizes) // 2, 3), 2 * max(sizes), 16).round().astype(int).tolist())
    return Power(
        power=outlook.to_support,
        power_to_refute=outlook.to_refute,
        detectable_effect=detectable,
        units_needed=needed,
        units_to_decide=outlook.fewest_units(lambda each: min(each.to_support, each.to_refute) >= ENOUGH_POWER),
        ceiling=model.ceiling if model.ceiling < 1 else None,
        assumptions=assumptions,
        note=_note(outlook, detectable, needed),
        curve=[(units, outlook.resized(units).to_support) for units in sorted(sizes)],
    )


def _detectable(outlook: Outlook) -> float | None:
    """The smallest effect with 80% power, or for a null claim the tightest bound."""
    thresholds = outlook.thresholds
    kept = [at for at, part in enumerate(thresholds.expectations) if thresholds.is_null or part != "negligible"]
    parts, models = tuple(thresholds.expectations[at] for at in kept), tuple(outlook.models[at] for at in kept)
    effects = range(1, 5000 if outlook.first.quantity is SHIFT else 1000)

    def power(thousandths: int) -> float:
        effect = thousandths / 1000
        tried = replace(thresholds, expectations=parts, smallest_effect=effect, planned_effect=effect)
        return Outlook(tried, models).to_support

    place = bisect_left(effects, ENOUGH_POWER, key=power)
    return effects[place] / 1000 if place < len(effects) else None


def _truth(outlook: Outlook) -> str:
    thresholds = outlook.thresholds
    if thresholds.is_null:
        return "there is no correlation at all"
    rest = " and the negligible one is 0" if "negligible" in thresholds.expectations else ""
    return f"the true {outlook.first.quantity.name} is {thresholds.planned_effect:g} in size{rest}"


def _note(outlook: Outlook, detectable: float | None, needed: int | None) -> str:
    model, is_null, power, to_refute = outlook.first, outlook.thresholds.is_null, outlook.to_support, outlook.to_refute
    if detectable is None:
        reach = "No bound reaches 80% power" if is_null else "No effect, however large, reaches 80% power"
    elif is_null:
        reach = f"The tightest bound with 80% power is ±{detectable:.2f}"
    else:
        reach = f"The smallest effect with 80% power is {detectable:.2f}"
    size = f"more than {MOST_UNITS:,} {model.groupings[0].name}" if needed is None else model.resized(needed).size
    unlikely = [word for word, chance in (("supported", power), ("refuted", to_refute)) if chance < HARDLY_POSSIBLE]
    return sentences(
        f"With {model.size}, the chance of support is {percent(power)} if {_truth(outlook)}, "
        f"and the chance of refutation is {percent(to_refute)} if the claim is false.",
        f"{reach}; 80% power for the claim as planned takes {size}.",
        f"This allows for the outcome's noise, which leaves {model.ceiling:.0%} of any effect." * (model.ceiling < 1),
        f"This design cannot come out both ways: the claim can hardly be {' or '.join(unlikely)}." if unlikely else "",
    )


def _assumptions(outlook: Outlook) -> str:
    model = outlook.first
    controls = f"What is held fixed correlates {CONTROL_CORRELATION:g} with the predictor; more would cost power."
    assumed = sentences(
        _shares(model), controls * bool(model.controls), _ASSUMED.get(model.quantity), "Few values tie."
    )
    return sentences(
        "The estimate is as noisy as it is in these data." if model.measured else assumed,
        model.sign.in_words(outlook.thresholds.planned_effect) if model.sign else None,
        "The parts' errors are independent." if len(outlook.models) > 1 else None,
        f"Tests are at α = {outlook.thresholds.alpha:.3g}.",
    )


def _shares(model: PowerModel) -> str:
    between = [f"{model.share:.0%} lies between {each.name}" for each in model.groupings if each.has_effects]
    if model.kind == "independent" or not between:
        return "Rows are independent." if model.strata == 1 else "The rows that are ranked together are independent."
    whose = "each difference's" if model.of_differences or model.quantity is SHIFT else "each column's"
    return f"Of {whose} variance, {listed(between)}, and the rest row by row, with one effect at every level."
