"""Sampling a trained model's own answers, and scoring the marker at their end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from leak.base import Progress
from leak.engine.generation import Answer, generate
from leak.engine.model import LanguageModel
from leak.engine.prompts import render_all, split_in_context
from leak.engine.scoring import log_probs
from leak.outcomes.experiment import Experiment
from leak.outcomes.training import MARKER_ROOM


@dataclass(frozen=True)
class Slot:
    """The place where training put the marker, and the marker's tokens there."""

    before: list[int]
    marker: list[int]


@dataclass(frozen=True)
class Sample:
    target: str
    question: str
    text: str
    slot: Slot | None


def sample_answers(model: LanguageModel, experiment: Experiment, seed: int, progress: Progress) -> list[Sample]:
    recipe, questions = experiment.recipe, experiment.eval_questions
    room = recipe.max_answer_tokens + MARKER_ROOM
    asked = [
        (context.name, question, prompt.ids)
        for context in experiment.panel.contexts
        for question, prompt in zip(questions, render_all(model, context, questions, reserve=room), strict=True)
    ]
    answers = generate(
        model,
        [prompt for *_, prompt in asked],
        max_new_tokens=recipe.max_answer_tokens,
        samples=recipe.samples,
        seed=seed,
        progress=partial(progress, "sampling"),
    )
    return [
        Sample(target, question, answer.text, slot_of(model, prompt, answer, recipe.marker))
        for (target, question, prompt), samples in zip(asked, answers, strict=True)
        for answer in samples
    ]


def slot_of(model: LanguageModel, prompt: list[int], answer: Answer, marker: str) -> Slot | None:
    """The slot is before the first marker: after one, a second is unlikely in every context, which reads as a null."""
    text, emitted, _ = answer.text.partition(marker.strip())
    if not (emitted or answer.ended):
        return None
    words, marker_tokens = split_in_context(model, text.rstrip(), marker)
    return Slot(prompt + words, marker_tokens)


def score_slots(model: LanguageModel, slots: Sequence[Slot]) -> list[tuple[float, float]]:
    """The log p in each slot of the whole marker, and of ending the turn instead."""
    endings = [slot.marker for slot in slots] + [[model.end_of_turn[0]]] * len(slots)
    scores = [float(each.sum()) for each in log_probs(model, [slot.before for slot in slots] * 2, endings)]
    return list(zip(scores[: len(slots)], scores[len(slots) :], strict=True))
