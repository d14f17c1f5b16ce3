"""Test claims about what leaks when a language model is fine-tuned."""

from collections.abc import Callable
from typing import TypeVar

PREDICTOR_MARK = "is_leak_predictor"
Function = TypeVar("Function", bound=Callable[..., object])


def predictor(function: Function) -> Function:
    """Mark a function in a conftest.py or a test file as one that a study may use as a column.

    It takes any of the fixtures `study`, `model`, `centroids`, `divergences` and `measurer`, and gives a DataFrame of
    sources by targets. The first line of its docstring is its label in the report.
    """
    setattr(function, PREDICTOR_MARK, True)
    return function
