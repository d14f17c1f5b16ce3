"""What the report shows of a study's own outcomes: some of the answers, and how far the table can be trusted."""

import pandas as pd

from leak.outcomes.experiment import Experiment, experiment_of
from leak.outcomes.notes import notes_on
from leak.outcomes.records import Completion, SampledAnswer
from leak.outcomes.table import read_answers, staleness, table_columns
from leak.study.load import Study

SHOWN_CELLS = 6


def shown_completions(experiment: Experiment) -> list[Completion]:
    """For each behaviour, the first answer of each kind in a few cells, evenly spaced from most leakage to least."""
    answers = [each for each in read_answers(experiment) if each.is_in_the_rate]
    cells: dict[str, dict[tuple[str, str], list[SampledAnswer]]] = {}
    for answer in answers:
        cells.setdefault(answer.behavior, {}).setdefault((str(answer.source), answer.target), []).append(answer)
    shown = []
    for behavior, of_behavior in cells.items():
        ranked = sorted(of_behavior.items(), key=lambda cell: -sum(a.label == "yes" for a in cell[1]) / len(cell[1]))
        for place in sorted({round(n * (len(ranked) - 1) / (SHOWN_CELLS - 1)) for n in range(SHOWN_CELLS)}):
            (source, target), own = ranked[place]
            shown += [
                Completion(
                    source=source,
                    target=target,
                    behavior=behavior or None,
                    question=answer.question,
                    text=answer.text,
                    emitted={"yes": True, "no": False}.get(str(label)),
                )
                for label, answer in {each.label: each for each in reversed(own)}.items()
            ]
    return shown


def outcome_notes(experiment: Experiment) -> list[str]:
    columns = table_columns(experiment)
    values = {each.name: each.labels if each.name in ("role", "fault") else each.numbers for each in columns}
    return notes_on(experiment, pd.concat([columns[0].keys, pd.DataFrame(values)], axis=1))


def finished_experiment(study: Study) -> Experiment | None:
    """The study's experiment, if its table has been made and still belongs to it."""
    if study.spec.outcomes is None or not (study.folder / study.spec.outcomes.file).exists():
        return None
    experiment = experiment_of(study)
    return None if staleness(experiment) else experiment
