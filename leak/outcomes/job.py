"""One source and one seed, from the base model to scored answers."""

from itertools import groupby

from leak.base import Progress
from leak.engine.model import LanguageModel, load_model
from leak.outcomes.experiment import Experiment
from leak.outcomes.scoring import Sample, sample_answers, score_slots
from leak.outcomes.table import ScoredAnswer
from leak.outcomes.training import train, training_batches

Scores = list[tuple[float, float] | tuple[None, None]]


def run_job(experiment: Experiment, source: str, seed: int, progress: Progress) -> list[ScoredAnswer]:
    samples, trained = _train_and_sample(experiment, source, seed, progress)
    # A second copy, loaded once the first is gone: merging an adapter cannot be undone exactly.
    base = _score(load_model(experiment.model, experiment.folder), samples, "scoring the base model", progress)
    return [
        ScoredAnswer(
            source=source,
            seed=seed,
            target=sample.target,
            question=sample.question,
            text=sample.text,
            emitted=experiment.recipe.marker.strip() in sample.text,
            logp=logp,
            logp_base=logp_base,
            end_of_turn_logp=end_of_turn_logp,
        )
        for sample, (logp, end_of_turn_logp), (logp_base, _) in zip(samples, trained, base, strict=True)
    ]


def _train_and_sample(
    experiment: Experiment, source: str, seed: int, progress: Progress
) -> tuple[list[Sample], Scores]:
    model = load_model(experiment.model, experiment.folder)
    progress("writing the training answers", 0, 1)
    train(model, training_batches(model, experiment, source, seed), experiment.recipe, seed, progress)
    samples = sample_answers(model, experiment, seed, progress)
    return samples, _score(model, samples, "scoring", progress)


def _score(model: LanguageModel, samples: list[Sample], what: str, progress: Progress) -> Scores:
    scores: Scores = []
    for _, group in groupby(samples, key=lambda sample: sample.target):
        slots = [sample.slot for sample in group]
        found = iter(score_slots(model, [slot for slot in slots if slot]))
        scores += [next(found) if slot else (None, None) for slot in slots]
        progress(what, len(scores), len(samples))
    return scores
