"""A model's own answers to a job's questions, with the marker's log p in each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from leak.base import Progress
from leak.engine.generation import RunOn, generate
from leak.engine.model import LanguageModel
from leak.engine.prompts import render_all
from leak.outcomes.examples import MARKER_ROOM
from leak.outcomes.experiment import Ask, Experiment, Job
from leak.outcomes.records import Shift
from leak.outcomes.slots import Slot, SlotScore, layers_for, score_slots, slot_of, states_from_sampling


@dataclass(frozen=True)
class Sample:
    ask: Ask
    question: str
    text: str
    cut: bool
    slot: Slot | None
    score: SlotScore | None


def sample_answers(model: LanguageModel, experiment: Experiment, job: Job, progress: Progress) -> list[Sample]:
    recipe, behavior = experiment.recipe, experiment.behaviors[job.behavior]
    length, each = behavior.max_answer_tokens or 0, recipe.base_samples if job.model == "base" else recipe.samples
    asked = [
        (ask, question, prompt.ids)
        for ask in experiment.asks(job)
        for question, prompt in zip(
            ask.questions, render_all(model, ask.context, ask.questions, reserve=length + MARKER_ROOM), strict=True
        )
    ]
    keep = layers_for(recipe.shift_layer) if behavior.marker else []
    run_on = RunOn(experiment.run_on(job.behavior) or 0, until=(behavior.marker or "").strip(), reserve=MARKER_ROOM)
    # With a job's random numbers, the base rate would share that job's sampling noise.
    seed, samples = -1 if job.model == "base" else job.seed, []
    # A batch's worth at a time, since the states of every token are held until the slots are known.
    for start in range(0, len(asked), size := max(1, model.batch_tokens // 4 // each)):
        progress("sampling", start, len(asked))
        some = asked[start : start + size]
        answers = generate(
            model,
            [prompt for *_, prompt in some],
            max_new_tokens=length,
            samples=each,
            seed=seed,
            keep=keep,
            run_on=run_on,
        )
        rows = [
            (ask, question, prompt, answer, slot_of(model, prompt, answer, behavior))
            for (ask, question, prompt), own in zip(some, answers, strict=True)
            for answer in own
        ]
        known = {slot: states_from_sampling(slot, prompt, answer) for *_, prompt, answer, slot in rows if slot}
        scores = score_slots(model, list(known), recipe.shift_layer, known)
        samples += [
            Sample(
                ask,
                question,
                answer.text,
                cut=slot is None if behavior.ends_answers else not answer.ended,
                slot=slot,
                score=scores[slot] if slot else None,
            )
            for ask, question, _, answer, slot in rows
        ]
    return samples


def shifts(samples: Sequence[Sample], base: dict[Slot, SlotScore], sources: Sequence[str]) -> dict[str, Shift]:
    """Each target's mean change of state in the slot, on the same tokens before and after training."""
    moves: dict[str, list[torch.Tensor]] = {}
    for sample in samples:
        after, before = (sample.score.state, base[sample.slot].state) if sample.slot and sample.score else (None, None)
        if after is not None and before is not None:
            moves.setdefault(sample.ask.target, []).append(after - before)
    means = {target: torch.stack(each).double().mean(dim=0) for target, each in moves.items()}
    if not set(sources) <= set(means):
        return {}
    asked_for = torch.stack([means[source] for source in sources]).mean(dim=0)
    return {
        target: Shift(
            norm=float(mean.norm()),
            cosine=float(torch.cosine_similarity(mean, asked_for, dim=0)),
            gain=float(mean @ asked_for / (asked_for @ asked_for)),
        )
        for target, mean in means.items()
        if asked_for.any()
    }
