"""The outcome table, and the record of what made it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import JsonValue

from leak.base import Record
from leak.engine.source import revision_on_machine
from leak.errors import LeakError
from leak.files import write_atomically
from leak.outcomes.experiment import Experiment
from leak.study.digest import digest, values_digest
from leak.study.schema import ColumnSpec
from leak.study.stored import read_stored, write_stored
from leak.tables.columns import Column, TableSpec, read_columns
from leak.tables.write import csv_text

OUTCOME_COLUMNS = {
    "emission_rate": ColumnSpec(label="Emission rate", count="emitted", total="answers"),
    "logp": ColumnSpec(label="End-of-answer log p", unit="nats"),
    "logp_base": ColumnSpec(label="End-of-answer log p before training", unit="nats"),
    "logp_change": ColumnSpec(label="Change in end-of-answer log p", unit="nats"),
    "end_of_turn_logp": ColumnSpec(label="Log p of ending the turn in the marker's slot", unit="nats"),
}


class ScoredAnswer(Record):
    """An answer that was cut at the cap before any marker has no end, and so no log p."""

    source: str
    seed: int
    target: str
    question: str
    text: str
    emitted: bool
    logp: float | None
    logp_base: float | None
    end_of_turn_logp: float | None


class TableProvenance(Record):
    format: Literal[1] = 1
    date: str
    model_revision: str
    libraries: dict[str, str]
    made_from: dict[str, JsonValue]
    values: str  # a hash of the table, which saving it another way does not change


def summarise(experiment: Experiment, answers: Sequence[ScoredAnswer]) -> pd.DataFrame:
    scores = ["logp", "logp_base", "end_of_turn_logp"]
    frame = pd.DataFrame([answer.model_dump() for answer in answers]).astype(dict.fromkeys(scores, float))
    groups = frame.assign(cut=frame.logp.isna()).groupby(["source", "target", "seed"], sort=False)
    table = groups.agg(
        answers=("emitted", "size"),
        emitted=("emitted", "sum"),
        cut=("cut", "sum"),
        emission_rate=("emitted", "mean"),
        **{name: (name, "mean") for name in scores},
    ).reset_index()
    table.insert(3, "role", list(map(experiment.role, table.source, table.target)))
    return table.assign(logp_change=table.logp - table.logp_base)


def answers_path(experiment: Experiment) -> Path:
    return experiment.table_path.with_suffix(".answers.jsonl")


def write_answers(path: Path, answers: Sequence[ScoredAnswer]) -> None:
    write_atomically(path, "".join(answer.model_dump_json() + "\n" for answer in answers))


def write_table(experiment: Experiment, table: pd.DataFrame, model_revision: str) -> None:
    write_atomically(experiment.table_path, csv_text(table))
    provenance = TableProvenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        model_revision=model_revision,
        libraries={name: version(name) for name in ("leak-claims", "torch", "transformers", "peft")},
        made_from=experiment.fingerprint,
        values=_values(experiment),
    )
    write_stored(_provenance_path(experiment), provenance)


def staleness(experiment: Experiment) -> str | None:
    """Why the table on disk is not this experiment's, or None if it is."""
    path = _provenance_path(experiment)
    provenance = read_stored(path, TableProvenance)
    if provenance is None:
        return f"there is no {path.name} to say what made it"
    now = experiment.fingerprint
    changed = [key for key, value in provenance.made_from.items() if now.get(key) != value]
    if revision_on_machine(experiment.model, experiment.folder) not in (None, provenance.model_revision):
        changed.append("model's files")
    if changed:
        return f"the study's {' and '.join(changed)} changed after it was made"
    return None if provenance.values == _values(experiment) else "its values were edited after it was made"


def refuse_stale_table(experiment: Experiment) -> None:
    if reason := staleness(experiment):
        raise LeakError(
            f"{experiment.recipe.file} is refused: {reason}; undo that, or replace it with leak outcomes --overwrite"
        )


def planned_columns(experiment: Experiment) -> list[Column]:
    """The table as it will be, with its values blank."""
    panel, seeds = experiment.panel, [str(seed) for seed in experiment.recipe.seeds]
    index = pd.MultiIndex.from_product([panel.source_names, panel.names, seeds], names=["source", "target", "seed"])
    keys, blank = index.to_frame(index=False), pd.Series("", index=range(len(index)))
    roles = pd.Series(list(map(experiment.role, keys.source, keys.target)))
    columns = {"role": roles} | dict.fromkeys(["answers", "emitted", "cut", *OUTCOME_COLUMNS], blank)
    return [Column(name, keys, cells, experiment.recipe.file) for name, cells in columns.items()]


def _values(experiment: Experiment) -> str:
    columns = read_columns(TableSpec(file=experiment.recipe.file), experiment.folder)
    return digest({column.name: values_digest([column]) for column in columns})


def _provenance_path(experiment: Experiment) -> Path:
    return experiment.table_path.with_suffix(".provenance.json")
