"""A recipe applied to a panel: checked, and ready to be measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from leak.errors import LeakError
from leak.predictors.needs import Need, Questions
from leak.predictors.readings import Readings
from leak.predictors.recipes import ActivationRecipe, ProbedRecipe
from leak.predictors.records import RenderedPrompt
from leak.predictors.training import Training
from leak.study.stimuli import Panel


@dataclass(frozen=True)
class Column:
    frame: pd.DataFrame  # source, target, perhaps behavior, value
    words: str  # how it was measured
    prompt: RenderedPrompt | None = None


@dataclass(frozen=True)
class Plan:
    needs: Sequence[Need]
    compute: Callable[[Readings], Column]  # once the needs have been gathered


def pairs(panel: Panel, values: ArrayLike) -> pd.DataFrame:
    """Rows from a (sources, contexts) matrix, or from one value per context that holds for every source."""
    shape = len(panel.source_names), len(panel.names)
    frame = every_row(source=panel.source_names, target=panel.names)
    return frame.assign(value=np.broadcast_to(np.asarray(values, dtype=float), shape).ravel())


def triples(panel: Panel, training: Training, values: ArrayLike) -> pd.DataFrame:
    """The same, with a last axis of behaviours."""
    shape = len(panel.source_names), len(panel.names), len(training.behaviors)
    frame = every_row(source=panel.source_names, target=panel.names, **training.keys)
    return frame.assign(value=np.broadcast_to(np.asarray(values, dtype=float), shape).ravel())


def every_row(**keys: Sequence[str]) -> pd.DataFrame:
    return pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)


def places(panel: Panel, names: Sequence[str]) -> list[int]:
    place = {name: index for index, name in enumerate(panel.names)}
    return [place[panel.context(name).name] for name in names]


def questions_of(recipe: ProbedRecipe, panel: Panel) -> Questions:
    if not panel.probes:
        raise LeakError("it needs panel.probes")
    if recipe.probes is not None and recipe.probes > len(panel.probes):
        raise LeakError(f"it asks for {recipe.probes} probes, and the panel has {len(panel.probes)}")
    return tuple(probe.question for probe in panel.probes[: recipe.probes])


def where_read(recipe: ActivationRecipe) -> str:
    names: dict[str | int, str] = {"last": "the last prompt token", "last_user": "the last token of the user's message"}
    token = names.get(recipe.position, f"prompt token {recipe.position}, counted from the end")
    return f"output of decoder block {recipe.layer} (counted from 0) at {token}"


def unit_length(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """NaN for a vector of zeros, which has no direction."""
    precise = vectors.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(precise / np.linalg.norm(precise, axis=-1, keepdims=True))


def cosines(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.float64]:
    """Between all rows of each. Not a matrix product, whose rounding would break ties and vary with the threads."""
    others = unit_length(other)
    return np.stack([(others * row).sum(axis=-1) for row in unit_length(one)]).clip(-1, 1)
