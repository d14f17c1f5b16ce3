"""The types that every part shares."""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict

KEYS = ("source", "target", "behavior")
Progress = Callable[[str, int, int], None]  # what, done, total


class Spec(BaseModel):
    """A section of a study file. An unknown key is a typo, so it is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Record(BaseModel):
    """A result. Where a value does not exist it is None, never NaN."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
