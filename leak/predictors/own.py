"""Predictors that users write as functions over the session's fixtures."""

import hashlib
import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, JsonValue

from leak import PREDICTOR_MARK
from leak.core.code import UsedCode, decorated
from leak.core.errors import LeakError, error_context
from leak.core.names import normalize_name, suggestion
from leak.core.rows import KEYS, SIDES, every_row
from leak.core.wording import listed
from leak.predictors.base import BaseRecipe, ColumnKind, Computed, Measurement
from leak.predictors.measurements import MeasurementCache
from leak.stimuli.panel import Panel
from leak.stimuli.training import Training

FIXTURES = ("study", "model", "centroids", "divergences", "measurer")
_PLAIN_DATA = (str, int, float, list, tuple, dict, set, frozenset, np.ndarray, pd.DataFrame, pd.Series)
_SHAPES = (
    "a DataFrame of sources by targets, a Series by target, or a DataFrame with the columns source, target and value"
)


class OwnRecipe(BaseRecipe):
    """A column that a function marked `@leak.predictor` computes."""

    needs_model = False
    is_portable = False
    measure: Literal["own"] = "own"
    function: str = Field(pattern=r"^\w+$")
    kind: Literal["similarity", "distance"]
    options: dict[str, JsonValue] = {}  # keyword arguments

    @property
    def label(self) -> str:
        return self.function

    @property
    def trend(self) -> ColumnKind:
        return self.kind

    @property
    def origin(self) -> str:
        return f"computed by the function {self.function}"

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        """The function takes a whole study, so `Measurer.of_study` calls it in place of this measurement."""

        def refuse(_: MeasurementCache) -> Computed:
            raise LeakError(f"{self.function} takes a study, so measure it with of_study")

        return Measurement([], refuse)


@dataclass(frozen=True)
class OwnFunction:
    """A function that is marked `@leak.predictor`."""

    call: Callable[..., Any]

    @cached_property
    def file(self) -> Path:
        return Path(inspect.getfile(inspect.unwrap(self.call)))

    @cached_property
    def code(self) -> UsedCode:
        return UsedCode(self.file, self.call.__name__)

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.call) or "").split())

    @property
    def title(self) -> str:
        return (inspect.getdoc(self.call) or self.call.__name__).splitlines()[0].rstrip(".")

    @property
    def constants(self) -> str:
        """The hash of the data among its module's names, and of the environment variables that its code names."""
        names = inspect.unwrap(self.call).__globals__
        hashed = hashlib.sha256(
            repr({name: os.environ[name] for name in sorted(self.code.texts & os.environ.keys())}).encode()
        )
        for name in sorted(self.code.names & names.keys()):
            if isinstance(value := names[name], _PLAIN_DATA) and not name.startswith("__"):
                with suppress(pickle.PicklingError, TypeError, AttributeError):
                    hashed.update(
                        pickle.dumps(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
                    )
        return hashed.hexdigest()

    def fixtures(self, options: Mapping[str, Any]) -> list[str]:
        """The names of the fixtures that it takes. Any other argument must be an option, or have a default."""
        signature = inspect.signature(self.call)
        taken = [name for name in FIXTURES if name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(taken), **options)
        except TypeError as error:
            raise LeakError(
                f"{self.call.__name__}: {error}; it may take {listed(FIXTURES)}, and the recipe's `options`"
            ) from None
        return taken

    def values(self, arguments: Mapping[str, Any], panel: Panel) -> pd.DataFrame:
        """Call it, and put what it gives on the panel's rows."""
        name = self.call.__name__
        try:
            given = self.call(**arguments)
        except LeakError:
            raise
        except Exception as error:
            lines = [
                str(each.lineno)
                for each in traceback.extract_tb(error.__traceback__)
                if each.filename == str(self.file)
            ]
            raise LeakError(f"{self.file}, line {(lines or ['?'])[-1]}: {type(error).__name__}: {error}") from error
        with error_context(f"{name} "):
            return _on_rows(_long_form(given), panel)


def marked_functions(namespace: Mapping[str, object]) -> list[OwnFunction]:
    return [
        OwnFunction(each) for each in namespace.values() if inspect.isfunction(each) and hasattr(each, PREDICTOR_MARK)
    ]


def predictors_in(file: Path) -> set[str]:
    """The names of the functions in a file that are marked, found without running it."""
    return decorated(file, "predictor")


def files_with_predictor(name: str, folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("*.py")) if name in predictors_in(file)]


def functions_in(file: Path) -> list[OwnFunction]:
    """Run a file that has a predictor in it, as pytest would if it were named."""
    if not predictors_in(file):
        return []
    sys.path.append(str(file.resolve().parent))  # as under `leak claims`, it can import its neighbours
    module = ModuleType(file.stem)
    module.__file__ = str(file.resolve())
    try:
        exec(compile(file.read_bytes(), module.__file__, "exec"), vars(module))
    except Exception as error:
        raise LeakError(f"{file}: {type(error).__name__}: {error}") from error
    return marked_functions(vars(module))


def _long_form(given: object) -> pd.DataFrame:
    if isinstance(given, pd.Series):
        keys = [name if name in KEYS else None for name in given.index.names]
        if None in keys and len(keys) > 2:
            raise LeakError(f"gave a Series whose levels are not named {listed(KEYS)}")
        return given.rename_axis(list(SIDES[-len(keys) :]) if None in keys else keys).rename("value").reset_index()
    if not isinstance(given, pd.DataFrame):
        raise LeakError(f"gave {'nothing' if given is None else type(given).__name__}; expected {_SHAPES}")
    if "value" in given and not set(SIDES).isdisjoint(given.columns):
        return given[[*(key for key in KEYS if key in given), "value"]]
    if given.index.name == "target" or given.columns.name == "source":
        given = given.T
    rows = every_row(source=list(map(str, given.index)), target=list(map(str, given.columns)))
    return rows.assign(value=given.to_numpy().ravel())


def _on_rows(given: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    spellings = {normalize_name(name): name for name in panel.names}
    sides = [side for side in SIDES if side in given]
    given = given.astype({key: str for key in KEYS if key in given})
    for side in sides:
        if unknown := [name for name in given[side].unique() if normalize_name(name) not in spellings]:
            raise LeakError(f"gave a {side} {unknown[0]!r}, which is no context; {suggestion(unknown[0], panel.names)}")
        given[side] = given[side].map(normalize_name).map(spellings)
    if given.drop(columns="value").duplicated().any():
        raise LeakError("gave two values for one row")
    try:
        given["value"] = given["value"].astype(float)
    except (TypeError, ValueError) as error:
        raise LeakError(f"gave a value that is not a number ({error})") from None
    behaviors = {"behavior": list(given["behavior"].unique())} if "behavior" in given else {}
    rows = every_row(source=panel.source_names, target=panel.names, **behaviors).merge(given, how="left")
    if not np.isfinite(rows["value"][rows["source"] != rows["target"]]).any():
        raise LeakError(f"gave no finite value from {panel.source_names[0]!r} to another context; expected {_SHAPES}")
    return rows.assign(value=rows["value"].where(np.isfinite(rows["value"])))
