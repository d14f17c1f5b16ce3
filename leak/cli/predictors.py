"""`leak predictors`."""

from pathlib import Path

from leak.cli.progress import progress_bars
from leak.errors import LeakError
from leak.files import write_atomically
from leak.predictors.measure import Measurer, side_by_side
from leak.study.load import Study, load_study
from leak.study.saved_columns import saved_cosines
from leak.tables.write import csv_text


def export_predictors(name: str, out: Path) -> None:
    study = load_study(name)
    if not study.spec.predictors:
        raise LeakError(f"{study.path}: predictors: missing; expected a section such as [predictors.cos]")
    if out.is_dir():
        raise LeakError(f"--out {out}: expected a file, found a folder")
    if out.resolve() in _inputs(study):
        raise LeakError(f"--out {out}: the study reads that file; expected another name")
    with progress_bars() as progress:
        found = saved_cosines(study) | Measurer(progress=progress).of_study(study, study.spec.measured_predictors)
    columns = {name: found[name] for name in study.spec.predictors}
    table = side_by_side(columns)
    write_atomically(out, csv_text(table))
    print(f"Wrote {out}: {len(table)} rows of {', '.join(columns)}.")


def _inputs(study: Study) -> set[Path]:
    spec = study.spec
    files = [
        each.file
        for each in (*spec.table, spec.panel.contexts, spec.panel.probes, spec.outcomes, spec.centroids)
        if each
    ]
    others = [spec.centroids.names] if spec.centroids else []
    if spec.outcomes:
        others += [
            spec.outcomes.train_questions,
            *(each.eval_questions for each in spec.outcomes.each_behavior.values()),
        ]
    return {(study.folder / file).resolve() for file in [study.path.name, *files, *others] if file}
