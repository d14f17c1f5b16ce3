"""An answer in one sentence."""

from collections.abc import Sequence

from leak.core.grouping import grouped
from leak.core.wording import counted, listed, signed, with_interval
from leak.results import CaseResult
from leak.results.decisions import Verdict
from leak.run.pooling import PartPool
from leak.stats.hypotheses import overall
from leak.stats.synthesis import FEWEST_TO_POOL

_POOLED: dict[Verdict, str] = {"supported": "holds", "refuted": "does not hold", "inconclusive": "is still open"}
_ALONE: dict[Verdict, str] = {"supported": "supports it", "refuted": "refutes it", "inconclusive": "leaves it open"}


def answer_sentence(
    verdict: Verdict, pools: Sequence[PartPool], sets: Sequence[Sequence[CaseResult]], lacking: int
) -> str:
    """`sets` holds the cases on each set of outcomes, and `lacking` counts those that have no result."""
    clauses = [_finding(verdict, pools, len(sets))]
    if late := sum(any(case.registration != "pre-registered" for case in each) for each in sets):
        who = (
            "it was"
            if len(sets) == 1
            else "they were"
            if late == len(sets)
            else f"{late} of them {'were' if late > 1 else 'was'}"
        )
        clauses.append(f"{who} not pre-registered, and may have been chosen after the fact")
    if lacking:
        clauses.append(f"{counted(lacking, 'other case')} of this claim gave no result")
    if verdict == "inconclusive":
        clauses.append(_to_settle([pool for pool in pools if pool.part.verdict == verdict], len(sets)))
    elif len(sets) < FEWEST_TO_POOL:
        clauses.append(f"it takes {FEWEST_TO_POOL} studies to speak for others")
    return "; ".join(clauses) + "."


def _finding(verdict: Verdict, pools: Sequence[PartPool], sets: int) -> str:
    effects = listed([_effect(pool, sets, is_named=len(pools) > 1) for pool in pools])
    if any(each.estimand.sign < 0 for pool in pools for study in pool.effects for each in study.held):
        effects += " (signs turned one way)"
    if any(pool.part.is_pooled for pool in pools):
        return f"Over {sets} studies it {_POOLED[verdict]}, with {effects}"
    by_study = grouped((each for pool in pools for each in pool.verdicts.items()), lambda each: each[0])
    (best, its), *others = ((name, overall([one for _, one in each])) for name, each in by_study.items())
    if not others:
        return f"The one study so far, {best}, {_ALONE[its]}, with {effects}"
    rest = " and ".join(f"{name} {_ALONE[own]}" for name, own in others)
    are_opposite = verdict == "inconclusive" and {own for _, own in others} == {its} != {verdict}
    start = f"Its {sets} studies are too few to pool: the best, {best}, {_ALONE[its]}, with {effects}"
    return f"{start}, and {rest}" + ", but with the opposite effect" * are_opposite


def _effect(pool: PartPool, sets: int, *, is_named: bool) -> str:
    part, symbol = pool.part, pool.best.held[0].part.symbol
    text = f"{symbol} {with_interval(part.estimate, part.interval)}"
    if part.label and (is_named or symbol == "d"):
        text += f" for {part.label}"
    if len(part.studies) != sets:
        text += f" ({counted(len(part.studies), 'study', 'studies')})"
    if not part.is_pooled and len(pool.best.held) > 1:
        text += f" as the mean of {len(pool.best.held)} cases"
    bound, spans_zero = part.bound, part.interval[0] <= 0 <= part.interval[1]
    if bound and bound.against == 0 and spans_zero and part.verdict != "inconclusive":
        side = "least" if bound.side == "lower" else "most"
        text += f" (one-sided, the {bound.of or symbol} is at {side} {signed(bound.limit)})"
    return text


def _to_settle(still_open: Sequence[PartPool], sets: int) -> str:
    if all(pool.part.is_pooled for pool in still_open):
        if any(pool.part.power is None for pool in still_open):
            return "more studies would settle it"
        if None in (needed := [pool.studies_needed for pool in still_open]):
            return "the studies are too noisy or too unlike for more of the same to support it"
        return f"about {_more(max(filter(None, needed)) - sets)} like these would give 80% power"
    best = still_open[0].best
    design, power = best.lead.design, best.lead.power_analysis
    text = f"settling it takes at least {_more(FEWEST_TO_POOL - min(len(pool.effects) for pool in still_open))}"
    if (
        sets == 1
        and best.lead.verdict == "inconclusive"
        and design
        and power
        and (power.units_to_decide or 0) > design.units
    ):
        text += f", or about {power.units_to_decide:,} {design.unit} in this one"
    return text


def _more(studies: int) -> str:
    return counted(max(studies, 1), "more study", "more studies")
