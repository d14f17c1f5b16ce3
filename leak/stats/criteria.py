"""What a claim expects of its evidence, and the rule that turns p values into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from leak.errors import LeakError
from leak.stats.evidence import Evidence
from leak.stats.inference import Inference
from leak.stats.records import Expectation, Verdict
from leak.stats.wording import listed

SIGNS: dict[Expectation, tuple[int, ...]] = {"positive": (1,), "negative": (-1,), "negligible": (1, -1)}


@dataclass(frozen=True)
class Criterion:
    evidence: Evidence
    expectation: Expectation

    def __bool__(self) -> bool:
        raise LeakError("a criterion is neither true nor false until it is decided: pass it to decide()")

    @property
    def statement(self) -> str:
        x, y = self.evidence.statistic.x, self.evidence.statistic.y
        if self.evidence.statistic.asymmetric:
            x, y = f"the asymmetry of {x}", f"that of {y}"
        statement = {
            "positive": f"{y} rises as {x} rises",
            "negative": f"{y} falls as {x} rises",
            "negligible": f"{x} has a negligible correlation with {y}",
        }[self.expectation]
        return f"{statement}, with {listed(self.evidence.given)} held fixed" if self.evidence.given else statement


def has_direction(evidence: Evidence, direction: Literal["positive", "negative"]) -> Criterion:
    if direction not in ("positive", "negative"):
        raise LeakError(f"a direction is 'positive' or 'negative', not {direction!r}")
    return Criterion(evidence, direction)


def is_positive(evidence: Evidence) -> Criterion:
    return Criterion(evidence, "positive")


def is_negative(evidence: Evidence) -> Criterion:
    return Criterion(evidence, "negative")


def is_negligible(evidence: Evidence) -> Criterion:
    return Criterion(evidence, "negligible")


@dataclass(frozen=True)
class Tests:
    """The two hypotheses that every criterion sets against each other."""

    expectation: Expectation
    p_real: float  # against no effect
    p_small: float  # against at least the smallest effect
    tie_ceiling: float  # the largest correlation that the ties allow
    alpha: float
    alpha_to_refute: float

    @property
    def p(self) -> float:
        return self.p_small if self.expectation == "negligible" else self.p_real

    @property
    def p_refute(self) -> float:
        return self.p_real if self.expectation == "negligible" else self.p_small

    @property
    def verdict(self) -> Verdict:
        if self.p <= self.alpha:
            return "supported"
        return "refuted" if self.p_refute <= self.alpha_to_refute else "inconclusive"


def run_tests(
    inference: Inference, expectation: Expectation, smallest_effect: float, alpha: float, parts: int = 1
) -> Tests:
    # Support needs every part, so it costs no alpha. Any one part can refute, so they share it.
    to_refute, signs = alpha / parts, SIGNS[expectation]
    level = to_refute / 2 if expectation == "negligible" else alpha
    p_real = min(1.0, len(signs) * min(inference.p_effect(sign, level) for sign in signs))
    p_small = max(inference.p_smaller(sign, smallest_effect) for sign in signs)
    ceiling = max(inference.tie_ceilings[sign] for sign in signs)
    # Where a floor makes the smallest effect impossible, not finding it says nothing.
    return Tests(expectation, p_real, p_small if ceiling > smallest_effect else 1.0, ceiling, alpha, to_refute)


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """A claim's verdict from its parts'."""
    precedence: tuple[Verdict, ...] = ("refuted", "undefined", "inconclusive", "supported")
    return min(verdicts, key=precedence.index)
