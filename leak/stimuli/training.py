"""What a fine-tune would train: its behaviours, questions and contexts."""

from dataclasses import dataclass
from typing import Any, Literal

Questions = tuple[str, ...]
SlotName = Literal["end_of_answer", "start_of_answer"]


@dataclass(frozen=True)
class Behavior:
    """What is trained: a marker in its slot, or whole answers."""

    marker: str
    slot: SlotName
    answers: tuple[tuple[str, str], ...] = ()  # each question's whole answer, which then stands in the marker's place

    @property
    def ends_answers(self) -> bool:
        return self.slot == "end_of_answer"

    def __str__(self) -> str:
        return "the examples' answers" if self.answers else f"{self.marker!r} at the {self.slot.replace('_', ' ')}"


@dataclass(frozen=True)
class Training:
    """A fine-tune, as far as a predictor may know it."""

    behaviors: dict[str, Behavior]  # the one behaviour of `outcomes.marker` is named ""
    questions: Questions
    negatives: tuple[str, ...] = ()
    co_sources: tuple[str, ...] = ()
    rank: int = 8
    seed: int = 0

    @property
    def keys(self) -> dict[str, Any]:
        """The key that its columns have beside source and target."""
        return {} if "" in self.behaviors else {"behavior": list(self.behaviors)}
