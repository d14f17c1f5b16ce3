"""`leak predictors`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from leak.cli.terminal import open_study, progress_bars
from leak.columns.sources import MeasuredColumns, saved_cosines
from leak.core.errors import LeakError
from leak.core.files import Output
from leak.core.names import normalize_name
from leak.core.spreadsheets import csv_text
from leak.predictors.measure import Measured, Measurer, side_by_side
from leak.predictors.own import functions_in
from leak.registration.own_code import python_files
from leak.study.load import Study
from leak.tables.read import read_as_saved


def export_predictors(
    name: str, out: Path | None, tests: Sequence[Path] = (), *, trust_remote_code: bool = False
) -> None:
    study = open_study(name, trust_remote_code=trust_remote_code)
    spec = study.spec
    if not spec.predictors:
        raise LeakError(f"{study.path}: predictors: missing; expected a section such as [predictors.cos]")
    if out is None:
        _store(study, tests)
        return
    saved = {name: Measured(frame) for name, frame in saved_cosines(study).items()}
    output = Output(out, "a table of predictors", lambda path: _holds(_planned(study, saved), path), receipt=True)
    output.check(_files_of(study))
    columns = MeasuredColumns(study)
    with _measurer(study, tests) as measurer:
        columns.measure(columns.recipes, measurer)
    found = saved | {name: columns.measured[normalize_name(name)] for name in spec.measured_predictors}
    table = side_by_side({name: found[name] for name in spec.predictors})
    replace(output, is_ours=partial(_holds, table)).write(csv_text(table))
    for column, recipe in spec.predictors.items():
        provenance, function = found[column].provenance, found[column].function
        print(f"{column}: {provenance.recipe if provenance else f'{function.title if function else recipe.label}.'}")
    print(f"Wrote {out}: {len(table)} rows of {', '.join(spec.predictors)}.")


def _store(study: Study, tests: Sequence[Path]) -> None:
    stored, recipes = MeasuredColumns(study).stored, study.spec.measured_predictors
    stored.output.check()
    with _measurer(study, tests) as measurer:
        names = stored.write(recipes, measurer.of_study(study, recipes))
    if not names:
        raise LeakError(f"{study.path}: no predictor needs a model, so there is nothing to store; --out writes a table")
    print(f"Stored {', '.join(names)} in {stored.path}. Commit it: the claims now run without the model.")


@contextmanager
def _measurer(study: Study, tests: Sequence[Path]) -> Iterator[Measurer]:
    with progress_bars() as progress:
        measurer = Measurer(progress=progress)
        for file in python_files(tests) if study.spec.own_predictors else []:
            measurer.add_functions(functions_in(file))
        yield measurer


def _planned(study: Study, saved: dict[str, Measured]) -> pd.DataFrame:
    """The table with the values that are still to be measured blank."""
    unmeasured = MeasuredColumns(study)
    return side_by_side({name: saved.get(name) or unmeasured.planned(name) for name in study.spec.predictors})


def _holds(table: pd.DataFrame, path: Path) -> bool:
    """Whether a file that has no receipt is this very table, as far as its values are known."""
    try:
        there, numbers = read_as_saved(path), table.select_dtypes("number")
        keys = table.drop(columns=list(numbers))
        if list(there) != list(table) or there[list(keys)].to_numpy().tolist() != keys.to_numpy().tolist():
            return False
        values = there[list(numbers)].replace("", "nan").to_numpy(float)
    except (LeakError, ValueError):
        return False
    return bool((np.isclose(values, numbers, rtol=1e-3, atol=1e-4) | numbers.isna().to_numpy()).all())


def _files_of(study: Study) -> list[Path]:
    """Those that it reads, or will once they have been made."""
    spec = study.spec
    files = [study.folder / each.file for each in (*spec.table, spec.outcomes) if each]
    return [*files, study.companion("registration"), study.companion("record")]
