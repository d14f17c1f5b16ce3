"""Running jobs in this process. Each is saved as it ends."""

import time
from datetime import timedelta
from typing import TYPE_CHECKING

from leak.base import Progress
from leak.outcomes.jobs import JobFolder

if TYPE_CHECKING:
    from leak.outcomes.worker import Worker


class Clock:
    """It counts the folder's files, so the time left allows for other processes that share the work."""

    def __init__(self, jobs: JobFolder) -> None:
        self._jobs = jobs
        self._started, self._done_before = time.monotonic(), self._done()

    def _done(self) -> int:
        return sum(map(self._jobs.has, self._jobs.paths))

    def __str__(self) -> str:
        done, total = self._done(), len(self._jobs.paths)
        if done == self._done_before:
            return f"{done} of {total} jobs done"
        left = (time.monotonic() - self._started) / (done - self._done_before) * (total - done)
        return f"{done} of {total} jobs done, about {timedelta(seconds=round(left))} left"


def run_here(jobs: JobFolder, progress: Progress) -> None:
    """Several processes may run this at once: each passes over the others' jobs, and waits for them at the end."""
    clock = Clock(jobs)
    worker: Worker | None = None
    for wait in (False, True):
        for job in jobs.paths:
            with jobs.claim(job, wait=wait) as is_ours:
                if is_ours:
                    worker = worker or _new_worker(jobs)
                    jobs.save(job, worker.run(job, _headed(f"[{clock}] {job}", progress)))


def _new_worker(jobs: JobFolder) -> "Worker":
    from leak.outcomes.worker import Worker  # torch, which finished jobs do not need

    return Worker(jobs.experiment)


def _headed(heading: str, progress: Progress) -> Progress:
    return lambda what, done, total: progress(f"{heading}: {what}", done, total)
