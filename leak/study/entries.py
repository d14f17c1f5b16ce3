"""The schema of a claim's entry in a study file: one case of one test."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from leak.core.base import Spec
from leak.core.names import normalize_name
from leak.results.decisions import Compare, Direction, Estimator, Sources
from leak.rules.spec import ContestSpec
from leak.stats.uncertainty import GAIN

Value = str | bool | int | float
_NOT_IN_A_CONTEST = ("predictor", "rival", "controls", "cluster", "sources", "arms", "alternatives", "positive_control")
_NOT_BETWEEN_ARMS = ("predictor", "rival", "controls", "held_out", "axes", "compare", "estimator")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(_listed)]
Values = Annotated[list[Value], BeforeValidator(_listed)]


class Condition(Spec):
    """What a column must hold for a row to be kept. `min` and `max` are inclusive."""

    among: Values | None = None
    not_among: Values | None = None
    min: float | None = None
    max: float | None = None
    blank: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_plain_values(cls, data: Any) -> Any:
        return data if isinstance(data, dict | cls) else {"among": data}


class Variant(Spec):
    """An entry with some keys replaced: an alternative analysis, or a positive control."""

    label: str | None = None
    outcome: str | None = None
    predictor: str | None = None
    rival: str | None = None
    controls: Names | None = None
    estimator: Estimator | None = None
    compare: Compare | None = None
    sources: Sources | None = None
    where: dict[str, Condition] | None = None
    exclude: Names | None = None
    exclude_sources: Names | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.changes:
            raise ValueError("expected at least one key of the entry to replace, such as predictor or where")
        return self

    @property
    def changes(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None and key != "label"}

    @property
    def name(self) -> str:
        plain = self.model_dump(exclude_none=True)
        return self.label or ", ".join(
            value if key in ("outcome", "predictor", "rival") else f"{key} {value}" for key, value in plain.items()
        )


class Entry(Spec):
    """A `[[claims.NAME]]` section."""

    id: str | None = Field(default=None, min_length=1)
    description: str = ""
    caveats: Names = []
    role: Literal["primary", "secondary"] = "primary"

    outcome: str
    predictor: str = ""  # none in a contest, or between arms
    other_predictors: list[str] = []  # those that race it, where `predictor` is written as a list
    arms: Annotated[list[Annotated[str, BeforeValidator(str)]], Field(min_length=2, max_length=2)] = []
    contest: ContestSpec | None = None
    rival: str | None = None
    direction: Direction | None = None
    directions: dict[str, Direction] = {}  # of each predictor in a race
    controls: Names = []
    estimator: Estimator = "textbook"
    cluster: str | Literal[False] | None = None  # None: the table's families, if it has any
    compare: Compare = "within"
    sources: Sources | None = None

    where: dict[str, Condition] = {}
    exclude: Names = []
    exclude_sources: Names = []
    held_out: dict[str, Condition] = {}  # a contest scores these rows alone, and fits on the rest

    alpha: float = Field(default=0.05, gt=0, lt=0.5)
    smallest_effect: float = Field(default=0.3, gt=0, lt=1)
    planned_effect: float | None = Field(default=None, gt=0, lt=1)
    planned_size: int | None = Field(default=None, ge=4, strict=True)

    alternatives: list[Variant] = []
    positive_control: Variant | None = None
    axes: Names = []

    @model_validator(mode="before")
    @classmethod
    def _a_gain_has_its_own_smallest_effect(cls, data: Any) -> Any:
        return (
            {"smallest_effect": GAIN.smallest_effect} | data if isinstance(data, dict) and "contest" in data else data
        )

    @model_validator(mode="before")
    @classmethod
    def _several_predictors_race(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(names := data.get("predictor"), list) and names:
            return data | {"predictor": names[0], "other_predictors": names[1:]}
        return data

    @model_validator(mode="after")
    def _tests_a_predictor_a_contest_or_arms(self) -> Self:
        if self.arms and self.contest is None:
            stated = self.model_fields_set.union(*(each.model_fields_set for each in self.variants))
            if given := [key for key in _NOT_BETWEEN_ARMS if key in stated]:
                raise ValueError(f"{given[0]}: a comparison of arms takes none")
            if normalize_name(self.arms[0]) == normalize_name(self.arms[1]):
                raise ValueError("arms: expected two different ones")
        elif self.contest is None:
            if not self.predictor:
                raise ValueError("predictor: missing; expected a column, or else a contest or arms")
            if self.held_out:
                raise ValueError("held_out: expected a contest to go with it")
        elif given := [key for key in _NOT_IN_A_CONTEST if getattr(self, key)]:
            raise ValueError(f"{given[0]}: a contest takes none")
        elif self.outcome in self.contest.columns:
            raise ValueError(f"{self.outcome} is both the outcome and a feature")
        return self

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for entry in self.analyses:
            if twice := [name for name in entry.numeric_columns if entry.numeric_columns.count(name) > 1]:
                raise ValueError(f"expected different columns as outcome, predictor, rival and controls: {twice[0]}")
        if self.outcome in self.axes or len(set(self.axes)) < len(self.axes):
            raise ValueError("expected axes that differ from each other and from the outcome")
        if strays := self.directions.keys() - set(self.racers):
            raise ValueError(f"directions.{min(strays)}: expected one of the entry's predictors")
        if self.rival is None and any(variant.rival for variant in self.variants):
            raise ValueError("an alternative replaces the rival, and the entry has none")
        if len({variant.name for variant in self.alternatives}) < len(self.alternatives):
            raise ValueError("expected a different label on each alternative")
        return self

    @property
    def predictors(self) -> list[str]:
        """In a contest, every other column that it reads."""
        if self.contest:
            return [
                name for name in dict.fromkeys(self.contest.columns + self.contest.outcomes) if name != self.outcome
            ]
        return [*self.racers, self.rival] if self.rival else self.racers

    @property
    def racers(self) -> list[str]:
        return [self.predictor, *self.other_predictors] if self.predictor else []

    @property
    def numeric_columns(self) -> list[str]:
        return [self.outcome, *self.predictors, *self.controls]

    @property
    def columns(self) -> list[str]:
        """Every column that the entry, its alternatives and its positive control use."""
        names = list(self.axes)
        for each in self.analyses:
            names += [*each.numeric_columns, *each.where, *each.held_out, *filter(None, [each.cluster or None])]
        return list(dict.fromkeys(names))

    @property
    def deciding_columns(self) -> list[str]:
        """Those without whose values there can be no verdict."""
        filters = [name for name, condition in self.where.items() if condition.blank is None]
        return [*self.numeric_columns, *filters, *self.held_out, *filter(None, [self.cluster or None])]

    @property
    def thresholds(self) -> dict[str, Any]:
        return self.model_dump(include={"alpha", "smallest_effect", "planned_effect"})

    @property
    def variants(self) -> list[Variant]:
        return [*self.alternatives, self.positive_control] if self.positive_control else self.alternatives

    @property
    def analyses(self) -> list[Self]:
        """The entry itself, then each of its variants as an entry."""
        return [self, *map(self.varied, self.variants)]

    def varied(self, variant: Variant) -> Self:
        return self.model_copy(
            update={"alternatives": [], "positive_control": None, "axes": [], "directions": {}} | variant.changes
        )
