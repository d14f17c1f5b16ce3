"""From an experiment to its outcome table. Each job is kept when it ends, so a run that is stopped resumes."""

import pandas as pd

from leak.base import Progress
from leak.engine.source import resolve_revision
from leak.errors import LeakError
from leak.outcomes.experiment import Experiment
from leak.outcomes.table import ScoredAnswer, answers_path, summarise, write_answers, write_table
from leak.predictors.cache import Cache, cache_folder, digest, pack, unpack


def make_outcomes(experiment: Experiment, progress: Progress = lambda *_: None) -> pd.DataFrame:
    revision = resolve_revision(experiment.model, experiment.folder)
    answers = [
        answer
        for source in experiment.panel.source_names
        for seed in experiment.recipe.seeds
        for answer in _kept_job(experiment, revision, source, seed, progress)
    ]
    table = summarise(experiment, answers)
    if fault := fault_of(experiment, table):
        # Elsewhere, so that the answers behind a table that is already there stay as they are.
        rejected = cache_folder() / "rejected" / f"{digest(experiment.fingerprint)[:12]}.jsonl"
        write_answers(rejected, answers)
        raise LeakError(f"{fault}. No table was written; the answers are in {rejected}")
    write_answers(answers_path(experiment), answers)
    write_table(experiment, table, revision)
    return table


def fault_of(experiment: Experiment, table: pd.DataFrame) -> str | None:
    """What would make the table's zeros mean something other than no leakage."""
    recipe = experiment.recipe
    for (source, seed), job in table.groupby(["source", "seed"]):
        if (cut := job.cut.sum() / job.answers.sum()) > recipe.max_cut_share:
            return (
                f"with source {source}, seed {seed}, {cut:.0%} of the answers were cut before the marker's slot; "
                "raise outcomes.max_answer_tokens"
            )
        if (implant := job.emission_rate[job.role == "source"].item()) < recipe.min_source_emission:
            return (
                f"the implant into {source}, seed {seed}, failed: it emits the marker in {implant:.0%} of its answers, "
                f"under outcomes.min_source_emission ({recipe.min_source_emission:.0%}); raise outcomes.steps"
            )
    return None


def _kept_job(experiment: Experiment, revision: str, source: str, seed: int, progress: Progress) -> list[ScoredAnswer]:
    cache = Cache()
    key = digest("outcomes", revision, experiment.fingerprint | {"sources": source, "seeds": seed})
    with cache.lock(key):
        if entry := cache.load(key):
            return [ScoredAnswer(**answer) for answer in unpack(entry["answers"])]
        from leak.outcomes.job import run_job

        answers = run_job(
            experiment, source, seed, lambda what, *counts: progress(f"{source}, seed {seed}: {what}", *counts)
        )
        cache.save(key, {"answers": pack([answer.model_dump() for answer in answers])})
        return answers
