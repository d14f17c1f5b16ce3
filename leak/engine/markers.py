"""The marker's slot: the place in an answer where a behaviour is trained and scored."""

import re
from dataclasses import dataclass

from leak.engine.generation import Answer

MARKER_ROOM = 16


@dataclass(frozen=True)
class Slot:
    before: tuple[int, ...]
    marker: tuple[int, ...]  # as it is tokenised there


def first_sentence(answer: Answer) -> str:
    """Short answers teach the model to reach the marker's slot well before the sampling cap."""
    text = answer.text.strip()
    if sentence := re.match(r"(?s).{12,}?[.!?](?=\s|$)", text):
        return sentence[0]
    return text if answer.ended else text.rsplit(" ", 1)[0].rstrip(",;: \n") + "."


def through_last_sentence(text: str) -> str:
    """A cut answer has no end. The nearest thing is its last full stop, and the middle of a clause is not."""
    sentences = re.match(r"(?s).*[^\d][.!?](?=\s|$)", text)
    return sentences[0] if sentences else text
