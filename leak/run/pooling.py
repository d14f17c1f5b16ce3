"""One part of a claim over its studies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leak.results import CaseResult
from leak.results.answers import AnswerPart, Estimand
from leak.results.decisions import Bound, Estimate, Expectation, Interval, Part, RaceFigures, Verdict
from leak.stats.advantage import Race, plausible_signs
from leak.stats.hypotheses import Tests, Thresholds
from leak.stats.power import ENOUGH_POWER
from leak.stats.synthesis import FEWEST_TO_POOL, Synthesis, as_normal, mean_of
from leak.stats.uncertainty import CORRELATION, QUANTITIES, Quantity, Student, Uncertain

# Between the errors of one study's behaviours. Two cases on one behaviour may be on the same rows, and count as 1.
BETWEEN_BEHAVIORS = 0.5
MOST_STUDIES = 200
_STANDINGS = ("exploratory", "re-analysis", "amended", "pre-registered")
_OPPOSITES: dict[Expectation, Expectation] = {"positive": "negative", "negative": "positive"}


def standing(case: CaseResult) -> tuple[int, int, int]:
    """What makes one study better than another. It is known before the results are."""
    return _STANDINGS.index(case.registration), case.design.units if case.design else 0, case.n or 0


class Contribution(NamedTuple):
    """One part of one case."""

    case: CaseResult
    part: Part
    estimand: Estimand

    @property
    def race(self) -> RaceFigures:
        assert self.part.race
        return self.part.race

    def turned(self, figure: Part | Estimate | None) -> tuple[float, Interval]:
        assert figure
        assert figure.estimate is not None
        low, high = sorted(self.estimand.sign * end for end in figure.interval or ())
        return self.estimand.sign * figure.estimate, (low, high)


Figure = Callable[[Contribution], Part | Estimate | None]


@dataclass(frozen=True, eq=False)
class StudyEffect:
    """What one set of outcomes says of a part. Several cases on it are averaged."""

    held: Sequence[Contribution]

    @property
    def lead(self) -> CaseResult:
        return max((each.case for each in self.held), key=standing)

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(each.case.study for each in self.held))

    @property
    def is_registered(self) -> bool:
        return all(each.case.registration == "pre-registered" for each in self.held)

    @property
    def model(self) -> str | None:
        return self.lead.basis.model if self.lead.basis else None

    @property
    def expectation(self) -> Expectation:
        _, part, estimand = self.held[0]
        return _OPPOSITES.get(part.expectation, part.expectation) if estimand.sign < 0 else part.expectation

    @property
    def smallest_effect(self) -> float:
        return float(np.mean([each.part.smallest_effect or 0 for each in self.held]))

    def mean(self, figure: Figure, quantity: Quantity) -> Student:
        behaviors = [set(each.case.basis.behaviors if each.case.basis else ()) for each in self.held]
        are_apart = np.array([[bool(one and other and not one & other) for one in behaviors] for other in behaviors])
        effects = [as_normal(quantity, *each.turned(figure(each))) for each in self.held]
        return mean_of(effects, np.where(are_apart, BETWEEN_BEHAVIORS, 1.0))

    def decided(self, thresholds: Thresholds) -> tuple[Verdict, Bound | None]:
        """A single case keeps its own verdict."""
        if len(self.held) > 1:
            tests = PooledEffect([self]).tests(replace(thresholds, smallest_effect=self.smallest_effect))
            return tests.verdict, tests.bound
        _, part, estimand = self.held[0]
        if (bound := part.bound) is None or estimand.sign > 0:
            return part.verdict, bound
        turned = {
            "side": "upper" if bound.side == "lower" else "lower",
            "limit": -bound.limit,
            "against": -bound.against,
        }
        return part.verdict, bound.model_copy(update=turned)


@dataclass(frozen=True, eq=False)
class PooledEffect:
    """The effect over some studies, tested as each of their cases was."""

    studies: Sequence[StudyEffect]

    @cached_property
    def effect(self) -> Uncertain:
        """The best of a race runs high in every study, so each predictor is pooled before the best is taken."""
        means = [[each.mean for each in racer] for racer in self._syntheses]
        return Race(means, len(means)) if self._first.part.race else means[0][0]

    @property
    def synthesis(self) -> Synthesis:
        return max((racer[0] for racer in self._syntheses), key=lambda each: each.mean.value)

    def tests(self, thresholds: Thresholds) -> Tests:
        expectation = self.studies[0].expectation
        if expectation == "negligible":  # a mean of zero is no null if studies differ widely around it
            return Tests(self.synthesis.next_study, expectation, thresholds, sign=self.effect)
        if (test := self._first.part.sign_test) is None:
            return Tests(self.effect, expectation, thresholds)
        sign = self._of(lambda each: each.part.sign_test, CORRELATION).mean
        return Tests(self.effect, expectation, thresholds, sign=sign, sign_symbol=test.label)

    def to_support(self, thresholds: Thresholds, studies: int | None = None) -> float | None:
        """None where support rests on another statistic than the effect."""
        if self._first.part.sign_test:
            return None
        paid = replace(thresholds, alpha=thresholds.alpha / len(self._syntheses))
        return self.synthesis.to_support(self.studies[0].expectation, paid, studies)

    def labelled(self, label: str, n: int) -> Estimate:
        is_one_case = len(self.studies) == len(self.studies[0].held) == 1
        estimate, interval = (
            self._first.turned(self._first.part) if is_one_case else (self.effect.value, self.effect.interval)
        )
        return Estimate(label=label, estimate=estimate, interval=interval, n=n)

    @property
    def _first(self) -> Contribution:
        return self.studies[0].held[0]

    @cached_property
    def _syntheses(self) -> list[list[Synthesis]]:
        """For each predictor of a race, against each sign that the rival may have. Any other part has one."""
        quantity = QUANTITIES[self._first.part.symbol]
        if self._first.part.race is None:
            return [[self._of(lambda each: each.part, quantity)]]

        def racer(place: int, sign: int) -> Figure:
            return lambda each: each.race.advantages[each.estimand.racers[place]][sign < 0]

        rival = self._of(lambda each: each.race.rival, CORRELATION).mean
        places = range(len(self._first.estimand.racers))
        return [[self._of(racer(at, sign), quantity) for sign in plausible_signs(rival)] for at in places]

    def _of(self, figure: Figure, quantity: Quantity) -> Synthesis:
        return Synthesis([each.mean(figure, quantity) for each in self.studies])


class PartPool:
    """The studies of one part. With too few to pool, there is a verdict only where they all give it."""

    def __init__(self, effects: Sequence[StudyEffect], expectations: tuple[Expectation, ...], alpha: float) -> None:
        by_name = sorted(effects, key=lambda each: each.name)
        self.effects = sorted(by_name, key=lambda each: standing(each.lead), reverse=True)
        self.best, self._pooled = self.effects[0], PooledEffect(self.effects)
        smallest = float(np.mean([each.smallest_effect for each in effects]))
        self._thresholds = Thresholds(expectations, alpha, smallest, smallest)

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """Each study's own, by its name."""
        return {each.name: each.decided(self._thresholds)[0] for each in self.effects}

    @cached_property
    def part(self) -> AnswerPart:
        studies = [PooledEffect([each]).labelled(each.name, each.lead.n or 0) for each in self.effects]
        verdict, bound = self.best.decided(self._thresholds)
        agree = set(self.verdicts.values()) == {verdict}
        if bound and bound.against == 0:  # a two-sided test may find opposite effects
            agree &= len({(each.estimate or 0) > 0 for each in studies}) == 1 or bool(bound.of)
        fields = {
            "label": self.best.held[0].estimand.label,
            "expectation": self.best.expectation,
            "verdict": verdict if agree else "inconclusive",
            "estimate": studies[0].estimate,
            "interval": studies[0].interval,
            "smallest_effect": self._thresholds.smallest_effect,
            "bound": bound if agree else None,
            "studies": studies,
        }
        return AnswerPart.model_validate(fields | (self._pooled_fields() if len(studies) >= FEWEST_TO_POOL else {}))

    @property
    def studies_needed(self) -> int | None:
        """For 80% power, if further studies are like these."""
        sizes = range(len(self.effects), MOST_STUDIES)
        return next((n for n in sizes if (self._pooled.to_support(self._thresholds, n) or 0) >= ENOUGH_POWER), None)

    def _pooled_fields(self) -> dict[str, object]:
        pooled, effects = self._pooled, self.effects
        tests, further = pooled.tests(self._thresholds), pooled.synthesis.next_study
        groups = {"pre-registered": [each for each in effects if each.is_registered]}
        for model in filter(None, dict.fromkeys(each.model for each in effects)):
            groups[model] = [each for each in effects if each.model == model]
        others = {each.name: [one for one in effects if one is not each] for each in effects}
        return {
            "is_pooled": True,
            "verdict": tests.verdict,
            "estimate": pooled.effect.value,
            "interval": pooled.effect.interval,
            "bound": tests.bound,
            "p": tests.p,
            "p_refute": tests.p_refute,
            "power": pooled.to_support(self._thresholds),
            "spread": math.sqrt(pooled.synthesis.between),
            "next_study": (further.limit(-1, 0.05), further.limit(1, 0.05)),
            "leave_one_out": [PooledEffect(each).labelled(name, len(each)) for name, each in others.items()],
            "subgroups": [PooledEffect(each).labelled(name, len(each)) for name, each in groups.items() if each],
        }
