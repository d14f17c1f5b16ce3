"""The folder of finished jobs, from which a run resumes."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from leak.engine.source import hash_folder, resolve_revision
from leak.errors import LeakError
from leak.files import write_atomically
from leak.outcomes.experiment import FILE_NAMES, GUARDS, Experiment, Job, prompt_of
from leak.outcomes.records import JobResult
from leak.study.digest import digest


class JobFolder:
    """It lies beside the table and not in the cache, since a job may have taken hours.

    A file's name holds the hash of just what its job depends on, so a new source, seed or scorer keeps the others.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.folder = experiment.table_path.with_suffix(".jobs")
        self.revision = resolve_revision(experiment.model, experiment.folder)

    @cached_property
    def trained_files(self) -> dict[str, str]:
        hashes = {}
        for given in self.experiment.recipe.trained:
            path = self.experiment.path_of(given)
            if not any((path / name).is_file() for name in ("adapter_config.json", "config.json")):
                raise LeakError(f"outcomes.trained: expected a folder with a peft adapter or a model at {path}")
            hashes[given.path] = hash_folder(path)
        return hashes

    @cached_property
    def paths(self) -> dict[Job, Path]:
        return {
            job: self.folder / f"{re.sub(r'[^A-Za-z0-9_]+', '-', str(job))[:80]}-{self._key(job)[:16]}.json.gz"
            for job in self.experiment.jobs
        }

    def has(self, job: Job) -> bool:
        return self.paths[job].exists()

    def load(self, job: Job) -> JobResult:
        try:
            return JobResult.model_validate_json(gzip.decompress(self.paths[job].read_bytes()))
        except (OSError, EOFError, zlib.error, ValidationError):
            raise LeakError(f"{self.paths[job]}: damaged or from a newer leak; delete it to run it again") from None

    def save(self, job: Job, result: JobResult) -> None:
        write_atomically(self.paths[job], gzip.compress(result.model_dump_json().encode(), mtime=0))

    @contextmanager
    def claim(self, job: Job, *, wait: bool) -> Iterator[bool]:
        """Whether the job is this process's to do. The system frees the claim if its holder is killed."""
        lock = FileLock(self.folder / ".locks" / f"{self.paths[job].name}.lock", blocking=wait)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield not self.has(job)
        finally:
            lock.release()

    def _key(self, job: Job) -> str:
        experiment = self.experiment
        recipe = experiment.recipe.model_copy(update={"steps": experiment.steps(job)})
        of_other_jobs = {"marker", "behaviors", "seeds", "trained", "controls", "max_answer_tokens"}
        sampling = {"base_samples", "shift_layer"} if job.model == "base" else None
        idle = GUARDS | FILE_NAMES | of_other_jobs | (set() if sampling else {"base_samples"})
        content: dict[str, object] = {
            "job": asdict(job),
            "model": [self.revision, experiment.model.model_dump(exclude={"name", "revision", "device_map"})],
            "recipe": recipe.model_dump(include=sampling, exclude=idle, exclude_defaults=True),
            "behavior": experiment.behaviors[job.behavior].model_dump(include={"marker", "slot", "max_answer_tokens"}),
            "asks": [[ask.source, ask.target, prompt_of(ask.context), ask.questions] for ask in experiment.asks(job)],
            "given": [[given.step, self.trained_files[given.path]] for given in experiment.given(job)],
        }
        if job.source and not recipe.trained:
            rows = experiment.training_rows(job) if recipe.design == "narrow" else ()
            content["training"] = [experiment.train_questions, [row.model_dump() for row in rows]]
        return digest(content)
