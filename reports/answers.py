"""An answer's supporting figures in words, as the page and the summaries share them."""

from collections.abc import Iterator

from leak.core.wording import bounds, counted, signed, with_interval
from leak.reports.forest import extremes
from leak.reports.wording import bound_in_words
from leak.results.answers import AnswerPart, ClaimAnswer


def checks(answer: ClaimAnswer) -> Iterator[str]:
    """What it covers, and a line for each part that rests on several studies."""
    if answer.covers:
        yield f"It covers {answer.covers}."
    for part in answer.parts:
        if phrases := "; ".join(_phrases(part, answer.symbol)):
            yield f"{part.label}: {phrases}." if len(answer.parts) > 1 else f"{phrases[0].upper()}{phrases[1:]}."


def _phrases(part: AnswerPart, symbol: str) -> Iterator[str]:
    if not part.is_pooled:
        yield from (f"in {each.label}, {with_interval(each.estimate, each.interval)}" for each in part.studies[1:])
        return
    if part.bound and part.verdict != "inconclusive":
        is_of_a_new_study = part.expectation == "negligible" and part.verdict == "supported"
        yield f"decided by {bound_in_words(part.bound, symbol)}" + ", for a new study" * is_of_a_new_study
    low, high = extremes(part.leave_one_out)
    yield f"spread between studies τ {part.spread:.2f}, so about 90% of new ones would lie in {bounds(part.next_study)}"
    yield f"without any one study {signed(low.estimate)} to {signed(high.estimate)}"
    for group in part.subgroups:
        yield f"{group.label} {with_interval(group.estimate, group.interval)} ({counted(group.n, 'study', 'studies')})"
