"""What a recipe needs from the model, stated before anything runs so that recipes can share passes."""

from dataclasses import dataclass
from typing import Literal

from leak.study.stimuli import Context

Questions = tuple[str, ...]


@dataclass(frozen=True)
class Need:
    """One state per question, at one token of the prompt."""

    context: Context
    questions: Questions
    layer: int | Literal["head"]
    position: Literal["last", "last_user"] | int = "last"


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    samples: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Script:
    """Answers to be teacher-forced, each after its question. An answer that ended holds its end-of-turn token."""

    questions: Questions
    answers: list[list[int]]
    cut: int = 0  # how many stopped at the cap


@dataclass(frozen=True)
class Asked:
    """Questions in one context, with its own greedy answers where those are needed."""

    context: Context
    questions: Questions
    answers: list[list[int]] | None
