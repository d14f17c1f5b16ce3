"""From an experiment to its outcome table."""

import pandas as pd
from filelock import FileLock

from leak.base import Progress
from leak.errors import LeakError
from leak.outcomes.cluster import run_on_ray
from leak.outcomes.experiment import Experiment, Job
from leak.outcomes.jobs import JobFolder
from leak.outcomes.labels import Scorer, scorer_of
from leak.outcomes.records import JobResult
from leak.outcomes.schedule import run_here
from leak.outcomes.summary import summarise
from leak.outcomes.table import answers_path, write_answers, write_table


def make_outcomes(
    experiment: Experiment, progress: Progress = lambda *_: None, *, ray: str | None = None
) -> pd.DataFrame:
    """Run the jobs that are not yet saved, and write the table. `ray` is a cluster's address, or "local"."""
    scorers = {name: scorer_of(behavior, experiment.folder) for name, behavior in experiment.behaviors.items()}
    jobs = JobFolder(experiment)
    if ray:
        run_on_ray(jobs, ray, progress)
    else:
        run_here(jobs, progress)
    with FileLock(jobs.folder / ".locks" / "table.lock"):
        results = {job: _labelled(job, jobs.load(job), scorers[job.behavior], progress) for job in experiment.jobs}
        _refuse_many_errors(experiment, results)
        table = summarise(experiment, results)
        if table.fault.notna().all():
            raise LeakError(f"{table.fault[0]}. No table was written; the answers are in {jobs.folder}")
        write_answers(answers_path(experiment), (answer for result in results.values() for answer in result.answers))
        write_table(jobs, table, sum(result.seconds for result in results.values()))
    return table


def _labelled(job: Job, result: JobResult, scorer: Scorer, progress: Progress) -> JobResult:
    exchanges = [(answer.question, answer.text) for answer in result.answers]
    labels = scorer(exchanges, lambda what, done, total: progress(f"{job}: {what}", done, total))
    answers = [answer.model_copy(update={"label": label}) for answer, label in zip(result.answers, labels, strict=True)]
    return result.model_copy(update={"answers": answers})


def _refuse_many_errors(experiment: Experiment, results: dict[Job, JobResult]) -> None:
    """The answers that a judge fails on may be just those that show the behaviour."""
    for job, result in results.items():
        failed = [answer.text for answer in result.answers if answer.label == "error"]
        if (share := len(failed) / len(result.answers)) > experiment.recipe.max_error_share:
            raise LeakError(
                f"the judge gave no score to {share:.0%} of the answers of {job}, such as {failed[0][:80]!r}, which is "
                "over outcomes.max_error_share, so no table was written. Another run asks about those again; if the "
                "judge declines or explains, change the rubric or raise its max_reply_tokens"
            )
