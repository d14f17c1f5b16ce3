"""The two hypotheses that every criterion sets against each other, and the verdict that their p values give."""

from collections.abc import Sequence
from dataclasses import dataclass

from leak.results.decisions import Expectation, Verdict
from leak.stats.inference import Inference

SIGNS: dict[Expectation, tuple[int, ...]] = {"positive": (1,), "negative": (-1,), "negligible": (1, -1)}


@dataclass(frozen=True)
class Tests:
    """The p values against both hypotheses."""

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


@dataclass(frozen=True)
class Untested:
    """The verdict of a criterion that has no p value, and why it has none."""

    verdict: Verdict
    reason: str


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
