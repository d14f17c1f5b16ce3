"""One part of a claim over its studies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leak.results import CaseResult
from leak.results.answers import AnswerPart, Estimand
from leak.results.decisions import Bound, Estimate, Expectation, Interval, Part, Verdict
from leak.stats.hypotheses import Tests, Thresholds
from leak.stats.power import ENOUGH_POWER
from leak.stats.synthesis import FEWEST_TO_POOL, Synthesis, as_normal, mean_of
from leak.stats.uncertainty import QUANTITIES, Student

# Between the errors of one study's behaviours. Two cases on one behaviour may be on the same rows, and count as 1.
BETWEEN_BEHAVIORS = 0.5
MOST_STUDIES = 200
_STANDINGS = ("exploratory", "re-analysis", "amended", "pre-registered")


def standing(case: CaseResult) -> tuple[int, int, int]:
    """What makes one study better than another. It is known before the results are."""
    return _STANDINGS.index(case.registration), case.design.units if case.design else 0, case.n or 0


@dataclass(frozen=True, eq=False)
class StudyEffect:
    """What one set of outcomes says of a part, with its sign turned. Several cases on it are averaged."""

    held: Sequence[tuple[CaseResult, Part, Estimand]]

    @property
    def lead(self) -> CaseResult:
        return max((case for case, *_ in self.held), key=standing)

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(case.study for case, *_ in self.held))

    @property
    def is_registered(self) -> bool:
        return all(case.registration == "pre-registered" for case, *_ in self.held)

    @property
    def model(self) -> str | None:
        return self.lead.basis.model if self.lead.basis else None

    @property
    def expectation(self) -> Expectation:
        return "positive" if (expected := self.held[0][1].expectation) == "negative" else expected

    @property
    def smallest_effect(self) -> float:
        return float(np.mean([part.smallest_effect or 0 for _, part, _ in self.held]))

    @cached_property
    def effect(self) -> Student:
        each = [as_normal(QUANTITIES[part.symbol], *_turned(part, estimand)) for _, part, estimand in self.held]
        behaviors = [set(case.basis.behaviors if case.basis else ()) for case, *_ in self.held]
        are_apart = np.array([[bool(one and other and not one & other) for one in behaviors] for other in behaviors])
        return mean_of(each, np.where(are_apart, BETWEEN_BEHAVIORS, 1.0))

    @property
    def figures(self) -> tuple[float, Interval]:
        return _turned(*self.held[0][1:]) if len(self.held) == 1 else (self.effect.value, self.effect.interval)

    def decided(self, thresholds: Thresholds) -> tuple[Verdict, Bound | None]:
        """A single case keeps its own verdict."""
        if len(self.held) > 1:
            tests = Tests(self.effect, self.expectation, replace(thresholds, smallest_effect=self.smallest_effect))
            return tests.verdict, tests.bound
        _, part, estimand = self.held[0]
        if part.bound is None or estimand.sign > 0:
            return part.verdict, part.bound
        side = "upper" if part.bound.side == "lower" else "lower"
        return part.verdict, part.bound.model_copy(
            update={"side": side, "limit": -part.bound.limit, "against": -part.bound.against}
        )


class PartPool:
    """The studies of one part. With too few to pool, there is a verdict only where they all give it."""

    def __init__(self, effects: Sequence[StudyEffect], expectations: tuple[Expectation, ...], alpha: float) -> None:
        self.effects = sorted(
            sorted(effects, key=lambda each: each.name), key=lambda each: standing(each.lead), reverse=True
        )
        self.best, self._synthesis = self.effects[0], Synthesis([each.effect for each in self.effects])
        smallest = float(np.mean([each.smallest_effect for each in effects]))
        self._thresholds = Thresholds(expectations, alpha, smallest, smallest)

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """Each study's own, by its name."""
        return {each.name: each.decided(self._thresholds)[0] for each in self.effects}

    @cached_property
    def part(self) -> AnswerPart:
        best, thresholds, synthesis = self.best, self._thresholds, self._synthesis
        (verdict, bound), (estimate, interval) = best.decided(thresholds), best.figures
        agree = set(self.verdicts.values()) == {verdict}
        alone = AnswerPart(
            label=best.held[0][2].label,
            expectation=best.expectation,
            verdict=verdict if agree else "inconclusive",
            estimate=estimate,
            interval=interval,
            smallest_effect=thresholds.smallest_effect,
            bound=bound if agree else None,
            studies=[
                Estimate(label=each.name, estimate=each.figures[0], interval=each.figures[1], n=each.lead.n or 0)
                for each in self.effects
            ],
        )
        if len(self.effects) < FEWEST_TO_POOL:
            return alone
        tests, further = synthesis.tests(best.expectation, thresholds), synthesis.next_study
        pooled = {
            "is_pooled": True,
            "verdict": tests.verdict,
            "estimate": synthesis.mean.value,
            "interval": synthesis.mean.interval,
            "bound": tests.bound,
            "p": tests.p,
            "p_refute": tests.p_refute,
            "power": synthesis.to_support(best.expectation, thresholds),
            "spread": math.sqrt(synthesis.between),
            "next_study": (further.limit(-1, 0.05), further.limit(1, 0.05)),
            "leave_one_out": [
                _mean(each.name, [one for one in self.effects if one is not each]) for each in self.effects
            ],
            "subgroups": self._subgroups(),
        }
        return alone.model_copy(update=pooled)

    @property
    def studies_needed(self) -> int | None:
        """For 80% power, if further studies are like these."""
        sizes = range(len(self.effects), MOST_STUDIES)
        chance = self._synthesis.to_support
        return next(
            (size for size in sizes if chance(self.best.expectation, self._thresholds, size) >= ENOUGH_POWER), None
        )

    def _subgroups(self) -> list[Estimate]:
        groups = {"pre-registered": [each for each in self.effects if each.is_registered]}
        for model in filter(None, dict.fromkeys(each.model for each in self.effects)):
            groups[model] = [each for each in self.effects if each.model == model]
        return [_mean(label, members) for label, members in groups.items() if members]


def _mean(label: str, members: Sequence[StudyEffect]) -> Estimate:
    synthesis = Synthesis([each.effect for each in members])
    mean = synthesis.mean if len(members) >= FEWEST_TO_POOL else synthesis.of_these
    estimate, interval = members[0].figures if len(members) == 1 else (mean.value, mean.interval)
    return Estimate(label=label, estimate=estimate, interval=interval, n=len(members))


def _turned(part: Part, estimand: Estimand) -> tuple[float, Interval]:
    assert part.estimate is not None and part.interval
    low, high = sorted(estimand.sign * end for end in part.interval)
    return estimand.sign * part.estimate, (low, high)
