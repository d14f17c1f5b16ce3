"""The two kinds of typed data: what users write, and what leak writes."""

from pydantic import BaseModel, ConfigDict

KEYS = ("source", "target", "behavior")


class Spec(BaseModel):
    """A section of a study file. An unknown key is a typo, so it is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Record(BaseModel):
    """A result. Where a value does not exist it is None, never NaN."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
