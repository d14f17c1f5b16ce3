"""What all the studies together say of a claim, in the shape that results.json stores."""

from leak.core.base import Stored
from leak.results.decisions import Bound, Estimate, Expectation, Interval, Verdict


class Estimand(Stored):
    """What one part of a case estimates."""

    key: str  # parts with one key, of cases with one question, estimate the same thing
    label: str
    sign: int  # turns the estimate so that positive is the way of the claim: closer, more leakage
    racers: list[str] = []  # the predictors of a race, in an order that other studies share


class Basis(Stored):
    """What a case brings to an answer. All of it follows from the plan, and none from the result."""

    question: str  # the same for cases that can be pooled
    statement: str  # the question in words
    is_literal: bool = False  # it names the case's own columns and direction, so its signs must not be turned
    unusual: list[str] = []  # how it differs from its claim's usual question
    stands_alone: bool = False  # its claim is general, so each of its questions has an answer of its own
    parts: list[Estimand]
    outcomes: list[str]  # hashes; cases that share any rest on one set of outcomes
    behaviors: list[str] = []
    model: str | None = None


class AnswerPart(Stored):
    """One part of a claim over its studies. With too few to pool, the figures are the best study's."""

    label: str
    expectation: Expectation
    verdict: Verdict
    estimate: float
    interval: Interval
    smallest_effect: float
    bound: Bound | None = None
    studies: list[Estimate]  # one for each set of outcomes, the best first
    is_pooled: bool = False
    p: float | None = None
    p_refute: float | None = None
    power: float | None = None
    spread: float | None = None  # τ: the standard deviation of true effects between studies; of Fisher's z for a ρ
    next_study: Interval | None = None  # approximately 90%, for the true effect in one more study
    leave_one_out: list[Estimate] = []
    subgroups: list[Estimate] = []  # the pre-registered studies, and each model's; n counts studies


class SetAside(Stored):
    """The cases of a claim that its answer does not rest on, for one reason."""

    reason: str
    cases: list[str]


class ClaimAnswer(Stored):
    """A claim's one verdict. The estimate and the interval are its first part's."""

    claim: str
    statement: str
    verdict: Verdict
    summary: str
    covers: str = ""
    caveats: list[str] = []  # those of the best study's cases, where it stands alone
    symbol: str = "ρ"
    estimate: float | None = None
    interval: Interval | None = None
    cases: list[str] = []  # the ids of those that it rests on
    after_the_fact: bool = False  # some were planned or changed once their outcomes could be known
    parts: list[AnswerPart] = []
    set_aside: list[SetAside] = []
