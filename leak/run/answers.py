"""One answer for each claim, from the cases that ask its question."""

from collections import defaultdict
from collections.abc import Sequence

from leak.core.grouping import grouped
from leak.core.wording import counted, listed, signed, with_interval
from leak.results import CaseResult, MissingCase
from leak.results.answers import AnswerPart, Basis, ClaimAnswer, SetAside
from leak.results.decisions import Expectation, Verdict
from leak.run.pooling import PartPool, StudyEffect, standing
from leak.stats.hypotheses import overall
from leak.stats.synthesis import FEWEST_TO_POOL

_POOLED: dict[Verdict, str] = {"supported": "holds", "refuted": "does not hold", "inconclusive": "is still open"}
_ALONE: dict[Verdict, str] = {"supported": "supports it", "refuted": "refutes it", "inconclusive": "leaves it open"}


def answers_of(cases: Sequence[CaseResult], missing: Sequence[MissingCase] = ()) -> list[ClaimAnswer]:
    answers = []
    for claim, own in grouped(cases, lambda case: case.claim).items():
        primary = [case for case in own if case.role == "primary" and case.basis]
        questions = list(grouped(primary, lambda case: _basis(case).question).values())
        absent = [each.id for each in missing if each.id.startswith(f"{claim}[")]
        if questions and _basis(questions[0][0]).stands_alone:
            unasked = [case for case in own if case.role != "primary" or not case.basis]
            answers += [_answer(asking, [*asking, *unasked], absent) for asking in questions]
        else:
            answers.append(_answer(max(questions, key=_claim_to_be_the_question, default=[]), own, absent))
    return answers


def _claim_to_be_the_question(cases: Sequence[CaseResult]) -> tuple[object, ...]:
    return -len(_basis(cases[0]).unusual), len({case.study for case in cases}), max(map(standing, cases))


def _answer(asking: Sequence[CaseResult], everyone: Sequence[CaseResult], absent: list[str]) -> ClaimAnswer:
    ids = {case.id for case in asking}
    reasons = {case.id: _why_not(case, is_asking=case.id in ids) for case in everyone}
    reasons |= dict.fromkeys(absent, "it has no result in this run")
    set_aside = [
        SetAside(reason=reason, cases=each)
        for reason, each in grouped(reasons, lambda id: reasons[id] or "").items()
        if reason
    ]
    cases, first = [case for case in asking if not reasons[case.id]], (asking or everyone)[0]
    statement = first.basis.statement if first.basis else first.statement
    if not cases:
        has_run = any(case.verdict != "not_run" for case in everyone)
        why = "; ".join(f"for {counted(len(each.cases), 'case')}, {each.reason}" for each in set_aside)
        verdict: Verdict = "inconclusive" if has_run else "not_run"
        summary = f"No case can answer it yet: {why}."
        return ClaimAnswer(
            claim=first.claim, statement=statement, verdict=verdict, summary=summary, set_aside=set_aside
        )
    pools = _pools(cases)
    parts = [pool.part for pool in pools]
    verdict = overall([part.verdict for part in parts])
    lacking = len(absent) + sum(case.verdict == "not_run" and case.role == "primary" for case in everyone)
    return ClaimAnswer(
        claim=first.claim,
        statement=statement,
        verdict=verdict,
        summary=_summary(verdict, pools, cases, lacking),
        symbol=first.parts[0].symbol,
        estimate=parts[0].estimate,
        interval=parts[0].interval,
        cases=[case.id for case in cases],
        after_the_fact=any(case.registration != "pre-registered" for case in cases),
        parts=parts,
        set_aside=set_aside,
    )


def _why_not(case: CaseResult, *, is_asking: bool) -> str | None:
    if case.role != "primary":
        return "it is secondary"
    if case.verdict == "not_run":
        return "it did not run"
    if case.basis and not is_asking:
        return listed(case.basis.unusual) or "it tests the claim in another way"
    if case.interim:
        return "it has not reached its planned size"
    return None if case.parts and all(part.interval for part in case.parts) else "it has no interval"


def _pools(cases: Sequence[CaseResult]) -> list[PartPool]:
    effects: dict[str, list[StudyEffect]] = defaultdict(list)
    for together in _sets_of_outcomes(cases):
        held = [(case, *each) for case in together for each in zip(case.parts, _basis(case).parts, strict=True)]
        for key, own in grouped(held, lambda each: each[2].key).items():
            effects[key].append(StudyEffect(own))
    expectations: tuple[Expectation, ...] = tuple(each[0].expectation for each in effects.values())
    return [PartPool(each, expectations, min(case.alpha for case in cases)) for each in effects.values()]


def _sets_of_outcomes(cases: Sequence[CaseResult]) -> list[list[CaseResult]]:
    """Cases are together if they share a study, a table or an outcome's values, or both do with a third."""
    sets: list[tuple[set[str], list[CaseResult]]] = []
    for case in cases:
        hashes, together = set(_basis(case).outcomes), [case]
        for other in [each for each in sets if each[0] & hashes]:
            sets.remove(other)
            hashes, together = hashes | other[0], other[1] + together
        sets.append((hashes, together))
    return [together for _, together in sets]


def _summary(verdict: Verdict, pools: Sequence[PartPool], cases: Sequence[CaseResult], lacking: int) -> str:
    sets, symbol = _sets_of_outcomes(cases), cases[0].parts[0].symbol
    effects = listed([_effect(pool.part, symbol, len(pools) > 1, len(sets)) for pool in pools])
    if any(pool.part.is_pooled for pool in pools):
        found = f"Over {len(sets)} studies it {_POOLED[verdict]}, with {effects}"
    else:
        own = grouped((each for pool in pools for each in pool.verdicts.items()), lambda each: each[0])
        best, *others = (
            f"{name}{',' * (not at)} {_ALONE[overall([one for _, one in each])]}"
            for at, (name, each) in enumerate(own.items())
        )
        start = f"Its {len(sets)} studies are too few to pool: the best" if others else "The one study so far"
        found = ", and ".join([f"{start}, {best}, with {effects}", *others])
    late = sum(any(case.registration != "pre-registered" for case in each) for each in sets)
    who = "it was" if len(sets) == 1 else f"{late} of the {len(sets)} {'was' if late == 1 else 'were'}"
    clauses = [
        found,
        f"{who} planned or changed after the fact" * bool(late),
        f"{counted(lacking, 'more case has', 'more cases have')} no result" * bool(lacking),
        _to_settle(pools, len(sets)) if verdict == "inconclusive" else "",
        f"it takes {FEWEST_TO_POOL} studies to speak for others"
        * (verdict != "inconclusive" and len(sets) < FEWEST_TO_POOL),
    ]
    return "; ".join(filter(None, clauses)) + "."


def _effect(part: AnswerPart, symbol: str, is_one_of_several: bool, sets: int) -> str:
    of = f" for {part.label}" * bool(part.label and (is_one_of_several or symbol == "d"))
    count = f" ({counted(len(part.studies), 'study', 'studies')})" * (len(part.studies) != sets)
    is_unexplained = (
        part.verdict == "supported" and part.expectation != "negligible" and part.interval[0] <= 0 <= part.interval[1]
    )
    bound = part.bound if is_unexplained else None
    why = f" (one-sided, the {bound.of or symbol} is at least {signed(bound.limit)})" if bound else ""
    return f"{symbol} {with_interval(part.estimate, part.interval)}{of}{count}{why}"


def _to_settle(pools: Sequence[PartPool], sets: int) -> str:
    still_open = [pool for pool in pools if pool.part.verdict == "inconclusive"]
    if all(pool.part.is_pooled for pool in still_open):
        if None in (needed := [pool.studies_needed for pool in still_open]):
            return "the studies differ too much for more of them to show a null, though more could refute it"
        more = max(max(filter(None, needed)) - sets, 1)
        return f"about {counted(more, 'more study', 'more studies')} like these would give 80% power"
    case, more = pools[0].best.lead, max(FEWEST_TO_POOL - min(len(pool.effects) for pool in still_open), 1)
    units = case.power_analysis.units_to_decide if case.power_analysis else None
    alone = (
        f", or about {units:,} {case.design.unit} in this one"
        if units and case.design and units > case.design.units and sets == 1
        else ""
    )
    return f"settling it takes at least {counted(more, 'more study', 'more studies')}{alone}"


def _basis(case: CaseResult) -> Basis:
    assert case.basis
    return case.basis
