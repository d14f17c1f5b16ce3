"""Deciding whether an answer shows a behaviour."""

import re
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from leak.base import Progress
from leak.errors import LeakError
from leak.outcomes.recipe import BehaviorSpec
from leak.outcomes.rubric import Label

Exchanges = Sequence[tuple[str, str]]  # question, answer
Scorer = Callable[[Exchanges, Progress], list[Label]]


def scorer_of(behavior: BehaviorSpec, folder: Path) -> Scorer:
    """It fails here, before any training, if it cannot work."""
    if spec := behavior.judge:
        from leak.outcomes.judge import check_judge, judge

        check_judge(spec)
        return lambda exchanges, progress: judge(spec, exchanges, progress)
    shows = _function(behavior.function, folder) if behavior.function else _search(behavior)
    return lambda exchanges, _: ["yes" if shows(*exchange) else "no" for exchange in exchanges]


def _search(behavior: BehaviorSpec) -> Callable[[str, str], bool]:
    marker = re.escape((behavior.marker or "").strip())
    # An answer that starts with "Not" does not start with "No".
    pattern = re.compile(behavior.pattern or (marker if behavior.ends_answers else rf"\A\s*{marker}(?:(?<!\w)|(?!\w))"))
    return lambda _, answer: bool(pattern.search(answer))


def _function(place: str, folder: Path) -> Callable[[str, str], bool]:
    file, _, name = place.rpartition(":")
    sys.path.insert(0, str((folder / file).parent))  # as for a script, which may import its neighbours
    try:
        function = runpy.run_path(str(folder / file)).get(name)
    except Exception as error:
        raise LeakError(f"{file}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
    if not callable(function):
        raise LeakError(f"{file} has no function {name}")

    def shows(question: str, answer: str) -> bool:
        try:
            verdict = function(question, answer)
        except Exception as error:
            raise LeakError(f"{place} failed on {answer[:60]!r}: {type(error).__name__}: {error}") from error
        # A score or a forgotten return would otherwise be read as a yes or a no.
        if not isinstance(verdict, bool | np.bool_):
            raise LeakError(f"{place} gave {verdict!r} for {answer[:60]!r}; expected True or False")
        return bool(verdict)

    return shows
