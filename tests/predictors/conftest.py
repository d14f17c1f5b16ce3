from functools import cache
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from leak.engine.spec import ModelSpec
from leak.predictors.measure import Measurer
from leak.predictors.recipes import Recipe
from tests.support.models import save_tiny_model
from tests.support.reference import Reference


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return ModelSpec(name=str(save_tiny_model(tmp_path_factory.mktemp("model"))), device_map="cpu")


@pytest.fixture(scope="session")
def reference(tiny):
    return Reference(Path(tiny.name))


@pytest.fixture(scope="session")
def greedy(reference):
    return cache(lambda system, question, cap: reference.greedy(reference.ids(system, question), cap))


@pytest.fixture(scope="session")
def shared_measurer():
    return Measurer()


@pytest.fixture
def column(tiny, shared_measurer):
    """Measure one recipe, given as its keys in a study file."""

    def measure(panel, measure, *, model=tiny, training=None, **keys):
        recipe = TypeAdapter(Recipe).validate_python({"measure": measure, **keys})
        return shared_measurer.columns(model, panel, {"x": recipe}, folder=Path(), training=training)["x"]

    return measure


@pytest.fixture
def values(column):
    """A column as {(source, target): value}, or with a behaviour as the third key."""
    return lambda *arguments, **keys: {tuple(row[:-1]): row[-1] for row in column(*arguments, **keys).frame.to_numpy()}
