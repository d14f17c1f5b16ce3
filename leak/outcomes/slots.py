"""The place in an answer where training put the marker, and what a model makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leak.engine.forward import Layer, States, read
from leak.engine.generation import Answer
from leak.engine.model import LanguageModel
from leak.engine.prompts import split_in_context
from leak.engine.scoring import forced, token_log_probs
from leak.outcomes.recipe import BehaviorSpec


@dataclass(frozen=True)
class Slot:
    before: tuple[int, ...]
    marker: tuple[int, ...]  # as it is tokenised there


@dataclass(frozen=True)
class SlotScore:
    logp: float  # of the whole marker
    end_of_turn_logp: float  # of ending the turn instead
    state: Tensor | None  # at the layer whose shift is measured


def slot_of(model: LanguageModel, prompt: list[int], answer: Answer, behavior: BehaviorSpec) -> Slot | None:
    """The slot is before the first marker: after one, a second is unlikely in every context, which reads as a null."""
    if behavior.marker is None:
        return None
    if not behavior.ends_answers:
        return Slot(tuple(prompt), tuple(model.encode(behavior.marker.strip())))
    text, emitted, _ = answer.text.partition(behavior.marker.strip())
    if not (emitted or answer.ended):
        return None
    words, marker = split_in_context(model, text.rstrip(), behavior.marker)
    return Slot((*prompt, *words), tuple(marker))


def layers_for(shift_layer: int | None) -> list[Layer]:
    return ["head"] if shift_layer is None else ["head", shift_layer]


def states_from_sampling(slot: Slot, prompt: list[int], answer: Answer) -> States:
    """The states that predict the marker's tokens, if sampling passed through them all."""
    start, path = len(slot.before) - len(prompt), (*slot.before, *slot.marker[:-1])
    stop = start + len(slot.marker)
    if (*prompt, *answer.tokens)[: len(path)] != path or len(answer.states.get("head", [])) < stop:
        return {}
    return {layer: states[start:stop].clone() for layer, states in answer.states.items()}


def score_slots(
    model: LanguageModel, slots: Sequence[Slot], shift_layer: int | None, known: dict[Slot, States] | None = None
) -> dict[Slot, SlotScore]:
    """Only the slots whose states are not `known` are run."""
    states = {slot: (known or {}).get(slot, {}) for slot in slots}
    if not states:
        return {}
    if unknown := [slot for slot, each in states.items() if not each]:
        runs = forced([list(slot.before) for slot in unknown], [list(slot.marker) for slot in unknown])
        for layer, rows in read(model, *runs, layers_for(shift_layer)).items():
            for slot, own in zip(unknown, rows.split([len(slot.marker) for slot in unknown]), strict=True):
                states[slot] = states[slot] | {layer: own}
    targets = torch.tensor([[token, model.end_of_turn[0]] for slot in states for token in slot.marker])
    scores = token_log_probs(model, torch.cat([each["head"] for each in states.values()]), targets)
    return {
        slot: SlotScore(float(own[:, 0].sum()), float(own[0, 1]), None if shift_layer is None else each[shift_layer][0])
        for (slot, each), own in zip(states.items(), scores.split([len(slot.marker) for slot in states]), strict=True)
    }
