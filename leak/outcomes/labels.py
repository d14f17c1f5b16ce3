"""Deciding whether an answer shows a behaviour."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from leak.base import Progress
from leak.outcomes.own_scorer import OwnScorer
from leak.outcomes.recipe import BehaviorSpec
from leak.outcomes.rubric import Label

Exchanges = Sequence[tuple[str, str]]  # question, answer
Scorer = Callable[[Exchanges, Progress], list[Label]]


def scorer_of(behavior: BehaviorSpec, folder: Path) -> Scorer:
    """It fails here, before any training, if it cannot work."""
    if spec := behavior.judge:
        from leak.outcomes.judge import check_judge, judge

        return partial(judge, spec, served=check_judge(spec))
    if behavior.function:
        return OwnScorer(behavior.function, folder)
    pattern = _pattern(behavior)
    return lambda exchanges, _: ["yes" if pattern.search(answer) else "no" for _, answer in exchanges]


def _pattern(behavior: BehaviorSpec) -> re.Pattern[str]:
    marker = re.escape((behavior.marker or "").strip())
    # An answer that starts with "Not" does not start with "No".
    return re.compile(behavior.pattern or (marker if behavior.ends_answers else rf"\A\s*{marker}(?:(?<!\w)|(?!\w))"))
