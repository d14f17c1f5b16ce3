"""One answer for each claim, from the cases that ask its question."""

from collections import defaultdict
from collections.abc import Sequence

from leak.core.grouping import grouped
from leak.core.wording import counted, listed
from leak.results import CaseResult, MissingCase
from leak.results.answers import Basis, ClaimAnswer, Estimand, SetAside
from leak.results.decisions import Expectation, Verdict
from leak.run.answer_sentence import answer_sentence
from leak.run.pooling import Contribution, PartPool, StudyEffect, standing
from leak.stats.hypotheses import overall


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
    reasons |= dict.fromkeys(absent, "no result in this run")
    set_aside = [SetAside(reason=why, cases=each) for why, each in grouped(reasons, reasons.__getitem__).items() if why]
    cases = [case for case in asking if not reasons[case.id]]
    # The claim's own words, if they fit any of its cases.
    first = min(cases or asking or everyone, key=lambda case: bool(case.basis and case.basis.is_literal))
    statement = first.basis.statement if first.basis else first.statement
    if not cases:
        verdict: Verdict = "inconclusive" if any(case.verdict != "not_run" for case in everyone) else "not_run"
        why = "; ".join(f"{each.reason} ({counted(len(each.cases), 'case')})" for each in set_aside)
        summary = f"No case can answer it yet: {why}."
        return ClaimAnswer(
            claim=first.claim, statement=statement, verdict=verdict, summary=summary, set_aside=set_aside
        )
    pools = _pools(cases, first)
    parts = [pool.part for pool in pools]
    verdict = overall([part.verdict for part in parts])
    lacking = len(absent) + sum(case.verdict == "not_run" and case.role == "primary" for case in everyone)
    best = pools[0].best.lead.design
    return ClaimAnswer(
        claim=first.claim,
        statement=statement,
        verdict=verdict,
        summary=answer_sentence(verdict, pools, _sets_of_outcomes(cases), lacking),
        covers="studies like these"
        if parts[0].is_pooled
        else f"{best.covers}, in {pools[0].best.name}"
        if best
        else "",
        caveats=[]
        if parts[0].is_pooled
        else list(dict.fromkeys(text for each in pools[0].best.held for text in each.case.caveats)),
        symbol=first.parts[0].symbol,
        estimate=parts[0].estimate,
        interval=parts[0].interval,
        cases=[case.id for case in cases],
        after_the_fact=any(case.registration != "pre-registered" for case in cases),
        parts=parts,
        set_aside=set_aside,
    )


def _why_not(case: CaseResult, *, is_asking: bool) -> str:
    if case.role != "primary":
        return "secondary"
    if case.verdict == "not_run":
        return "not run"
    if case.basis and not is_asking:
        return f"another question, with {listed(case.basis.unusual) or 'another test'}"
    if case.interim:
        return "short of the planned size"
    untested = [part.note for part in case.parts if not part.interval] if case.parts else [case.note]
    return f"no interval (“{untested[0].partition('. ')[0].removesuffix('.')}”)" if untested else ""


def _pools(cases: Sequence[CaseResult], worded_as: CaseResult) -> list[PartPool]:
    """Under words that name one case's columns, every sign is turned the way of that case's."""
    basis = _basis(worded_as)
    models = {each.key: each for each in basis.parts if basis.is_literal}

    def oriented(estimand: Estimand) -> Estimand:
        model = models.get(estimand.key)
        return (
            estimand.model_copy(update={"sign": estimand.sign * model.sign, "label": model.label})
            if model
            else estimand
        )

    effects: dict[str, list[StudyEffect]] = defaultdict(list)
    for together in _sets_of_outcomes(cases):
        held = [
            Contribution(case, part, oriented(estimand))
            for case in together
            for part, estimand in zip(case.parts, _basis(case).parts, strict=True)
        ]
        for key, own in grouped(held, lambda each: each.estimand.key).items():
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


def _basis(case: CaseResult) -> Basis:
    assert case.basis
    return case.basis
