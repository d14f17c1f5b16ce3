"""Where and in what order jobs run. Each is saved as it ends."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from leak.base import Progress
from leak.errors import LeakError
from leak.outcomes.experiment import Job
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


def run_on_ray(jobs: JobFolder, address: str, progress: Progress) -> None:
    """One worker for each GPU of the cluster, or with no GPU, for each machine. Only this process writes files."""
    waiting = [job for job in jobs.paths if not jobs.has(job)]
    if not waiting:
        return
    with _cluster(address) as ray:
        from leak.outcomes.worker import Worker

        gpus, machines = int(ray.cluster_resources().get("GPU", 0)), [node for node in ray.nodes() if node["Alive"]]
        needs = [{"num_gpus": 1}] * gpus or [
            {"num_cpus": node["Resources"]["CPU"]} for node in machines if node["Resources"].get("CPU")
        ]
        experiment = replace(jobs.experiment, folder=jobs.experiment.folder.resolve())
        idle = [ray.remote(Worker).options(**each).remote(experiment) for each in needs[: len(waiting)]]
        if not idle:
            raise LeakError(f"the Ray cluster at {address} has no GPU or CPU to offer")
        running: dict[Any, tuple[Any, Job]] = {}
        failures, clock = [], Clock(jobs)
        # After a failure no job is started, but those that are running are still saved.
        while running or (waiting and not failures):
            while idle and waiting and not failures:
                worker, job = idle.pop(), waiting.pop(0)
                running[worker.run.remote(job)] = worker, job
            progress(f"[{clock}] {len(running)} running on Ray", 0, 1)
            (finished,), _ = ray.wait(list(running))
            worker, job = running.pop(finished)
            try:
                jobs.save(job, ray.get(finished))
                idle.append(worker)
            except ray.exceptions.RayError as error:
                failures.append(f"{job}: {getattr(error, 'cause', None) or error}")
        if failures:
            raise LeakError(failures[0])


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        import ray
    except ImportError:
        raise LeakError("--ray needs Ray: pip install 'leak-claims[ray]'") from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level="ERROR", **({"include_dashboard": False} if address == "local" else {}))
    except (ConnectionError, ValueError) as error:
        raise LeakError(f"cannot reach Ray at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _new_worker(jobs: JobFolder) -> "Worker":
    from leak.outcomes.worker import Worker  # torch, which finished jobs do not need

    return Worker(jobs.experiment)


def _headed(heading: str, progress: Progress) -> Progress:
    return lambda what, done, total: progress(f"{heading}: {what}", done, total)
