"""The outcome table's files, and whether they still belong to the study."""

import gzip
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from leak.engine.source import hash_folder, revision_on_machine
from leak.errors import LeakError
from leak.files import write_atomically
from leak.outcomes.experiment import Experiment
from leak.outcomes.jobs import JobFolder
from leak.outcomes.records import SampledAnswer, TableProvenance
from leak.study.digest import digest, values_digest
from leak.study.stored import read_stored, write_stored
from leak.tables.columns import TableSpec, read_columns
from leak.tables.write import csv_text


def answers_path(experiment: Experiment) -> Path:
    return experiment.table_path.with_suffix(".answers.jsonl.gz")


def write_answers(path: Path, answers: Iterable[SampledAnswer]) -> None:
    lines = "".join(answer.model_dump_json() + "\n" for answer in answers)
    write_atomically(path, gzip.compress(lines.encode(), mtime=0))


def write_table(jobs: JobFolder, table: pd.DataFrame, seconds: float) -> None:
    """The record goes first: a run killed in between then leaves no table that nothing vouches for."""
    experiment = jobs.experiment
    draft = jobs.folder / "table.csv"
    write_atomically(draft, csv_text(table))
    provenance = TableProvenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        model_revision=jobs.revision,
        libraries={name: version(name) for name in ("leak-claims", "torch", "transformers", "peft")},
        made_from=experiment.fingerprint,
        guards=experiment.guards,
        trained_files=jobs.trained_files,
        job_seconds=round(seconds),
        values=_values(draft),
    )
    write_stored(_provenance_path(experiment), provenance)
    draft.replace(experiment.table_path)


def staleness(experiment: Experiment) -> str | None:
    """Why the table on disk is not this experiment's, or None if it is."""
    path = _provenance_path(experiment)
    provenance = read_stored(path, TableProvenance)
    if provenance is None:
        return f"there is no {path.name} to say what made it"
    then, now = provenance.made_from, experiment.fingerprint
    changed = [key for key in then | now if then.get(key) != now.get(key)]
    changed += [key for key, value in provenance.guards.items() if experiment.guards[key] != value]
    if revision_on_machine(experiment.model, experiment.folder) not in (None, provenance.model_revision):
        changed.append("model's files")
    for given in experiment.recipe.trained:
        folder = experiment.path_of(given)
        if folder.is_dir() and provenance.trained_files.get(given.path) != hash_folder(folder):
            changed.append(given.path)
    if changed:
        return f"the study's {' and '.join(changed)} changed after it was made"
    return None if provenance.values == _values(experiment.table_path) else "its values were edited after it was made"


def refuse_stale_table(experiment: Experiment) -> None:
    if reason := staleness(experiment):
        raise LeakError(
            f"{experiment.recipe.file} is refused: {reason}; undo that, or replace it with leak outcomes --overwrite"
        )


def _values(path: Path) -> str:
    columns = read_columns(TableSpec(file=path.name), path.parent)
    return digest({column.name: values_digest([column]) for column in columns})


def _provenance_path(experiment: Experiment) -> Path:
    return experiment.table_path.with_suffix(".provenance.json")
