"""The two hypotheses that every criterion sets against each other, and the verdict that their p values give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from scipy.special import ndtr, ndtri

from leak.core.errors import LeakError
from leak.results.decisions import Bound, Expectation, Verdict
from leak.stats.uncertainty import Uncertain

SIGNS: dict[Expectation, tuple[int, ...]] = {
    "positive": (1,),
    "negative": (-1,),
    "negligible": (1, -1),
    "nonzero": (1, -1),
}
SMALLEST_LEVEL = 1e-15


@dataclass(frozen=True)
class Thresholds:
    """A claim's criteria and thresholds."""

    expectations: tuple[Expectation, ...]
    alpha: float  # after it is shared
    smallest_effect: float
    planned_effect: float
    share_seen: float = 1.0  # of the planned size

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

    @property
    def to_support(self) -> float:
        """The level of a test for support, which needs every part and so costs no alpha."""
        return self._at_this_look(self.alpha)

    @property
    def to_refute(self) -> float:
        """Any one part can refute, so they share alpha."""
        return self._at_this_look(self.alpha / len(self.expectations))

    def _at_this_look(self, alpha: float) -> float:
        """O'Brien and Fleming's boundary, so high that any number of early looks adds about a twentieth to alpha."""
        if self.share_seen >= 1:
            return alpha
        return max(float(ndtr(ndtri(alpha / 4) / math.sqrt(max(self.share_seen, 1e-9)))), SMALLEST_LEVEL)


@dataclass(frozen=True)
class Untested:
    """The verdict of a criterion that has no p value, and why it has none."""

    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Tests:
    """An estimate against both hypotheses: no effect, and at least the smallest effect."""

    effect: Uncertain
    expectation: Expectation
    thresholds: Thresholds
    noise_ceiling: float = 1.0
    sign: Uncertain | None = None  # a stronger test of whether there is an effect at all, where one exists
    sign_symbol: str | None = None

    @property
    def smallest_effect(self) -> float:
        """As it would show through the outcome's noise."""
        return self.thresholds.smallest_effect * self.noise_ceiling

    @cached_property
    def p_real(self) -> float:
        """Against no effect."""
        return min(1.0, len(self._signs) * min(self._p_effect(sign) for sign in self._signs))

    @cached_property
    def p_small(self) -> float:
        """Against at least the smallest effect. Where a floor makes that impossible, not finding it says nothing."""
        if self.tie_ceiling <= self.smallest_effect:
            return 1.0
        return max(self.effect.p_smaller(sign, self.smallest_effect) for sign in self._signs)

    @property
    def tie_ceiling(self) -> float:
        return max(map(self.effect.tie_ceiling, self._signs))

    @property
    def p(self) -> float:
        return self.p_small if self._is_null else self.p_real

    @property
    def p_refute(self) -> float:
        return self.p_real if self._is_null else self.p_small

    @property
    def verdict(self) -> Verdict:
        if self.p <= self.thresholds.to_support:
            return "supported"
        return "refuted" if self.p_refute <= self.thresholds.to_refute else "inconclusive"

    @property
    def bound(self) -> Bound:
        """The confidence limit that gives the verdict, or where there is none, the one that would give support."""
        if (self.verdict == "refuted") == self._is_null:
            return self._against_zero()
        level = self.thresholds.to_support if self._is_null else self.thresholds.to_refute
        side = max(self._signs, key=lambda sign: self.effect.p_smaller(sign, self.smallest_effect))
        against = side * self.smallest_effect
        limit = _as_tested(self.effect.limit(side, level), self.effect.value, against, -side, self.p_small, level)
        return Bound(side="upper" if side > 0 else "lower", limit=limit, against=against, level=level)

    def _against_zero(self) -> Bound:
        evidence, level, sign = self.sign or self.effect, self._level_against_zero, min(self._signs, key=self._p_effect)
        limit = _as_tested(evidence.limit(-sign, level), evidence.value, 0, sign, self._p_effect(sign), level)
        return Bound(side="lower" if sign > 0 else "upper", limit=limit, against=0, level=level, of=self.sign_symbol)

    def _p_effect(self, sign: int) -> float:
        return (self.sign or self.effect).p_effect(sign, self._level_against_zero)

    @property
    def _level_against_zero(self) -> float:
        return (self.thresholds.to_refute if self._is_null else self.thresholds.to_support) / len(self._signs)

    @property
    def _signs(self) -> tuple[int, ...]:
        return SIGNS[self.expectation]

    @property
    def _is_null(self) -> bool:
        return self.expectation == "negligible"


def _as_tested(limit: float, estimate: float, against: float, towards: int, p: float, level: float) -> float:
    """A permutation test can disagree with a formula's limit. It decides, so the limit is then taken from its p."""
    if (towards * (limit - against) > 0) == (p <= level):
        return limit
    return against if p >= 0.5 else estimate - (estimate - against) * float(ndtri(level) / ndtri(p))


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    """A claim's verdict from its parts'."""
    precedence: tuple[Verdict, ...] = ("refuted", "undefined", "inconclusive", "supported")
    return min(verdicts, key=precedence.index)
