"""The schema of study.toml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from leak.base import Spec
from leak.outcomes.recipe import OutcomeSpec
from leak.predictors.recipes import CentroidRecipe, Cosine, MeanCosine, MidpointCosine, ModelSpec, Recipe
from leak.predictors.saved import CentroidsSpec
from leak.rules.spec import ContestSpec
from leak.study.entries import Entry, Names
from leak.study.stimuli import PanelSpec
from leak.tables.columns import TableSpec
from leak.tables.names import fold, suggestion

CLAIMS = (
    "cosine_predicts_emission",
    "js_subsumes_cosine",
    "logp_null_replicates",
    "generalizes_beyond_em",
    "rule_is_asymmetric",
    "rule_depends_on_behavior",
    "instruction_breaks_geometry",
    "rank_one_update",
)
_NEED_A_CONTEST = ("rule_depends_on_behavior", "instruction_breaks_geometry")
_NEED_A_RIVAL = {"js_subsumes_cosine": "the cosine's column", "rank_one_update": "a column of distance from the source"}


class ColumnSpec(Spec):
    label: str | None = None
    unit: str | None = None
    kind: Literal["similarity", "distance"] | None = None
    count: str | None = None
    total: str | None = None
    seeds: list[str] = []

    @model_validator(mode="after")
    def _has_one_definition(self) -> Self:
        if self.count and not self.total:
            raise ValueError("expected a total to go with the count")
        if self.count and self.seeds:
            raise ValueError("expected either count or seeds, not both")
        return self


class StudySpec(Spec):
    format: Literal[1] = 1
    title: str
    credit: str = ""
    caveats: Names = []
    reanalysis: bool = False
    on_request: bool = False
    duplicates: list[Annotated[list[str], Field(min_length=2)]] = []
    own_claims: list[Annotated[str, Field(pattern=r"^\w+$")]] = []

    table: list[TableSpec] = []
    columns: dict[str, ColumnSpec] = {}
    model: ModelSpec | None = None
    panel: PanelSpec = PanelSpec()
    centroids: CentroidsSpec | None = None
    predictors: dict[str, Recipe] = {}
    outcomes: OutcomeSpec | None = None
    contests: dict[str, ContestSpec] = {}
    claims: dict[str, list[Entry]] = {}

    @property
    def saved_predictors(self) -> dict[str, CentroidRecipe]:
        """Those that come from the file of [centroids], and not from the model."""
        cosines = (Cosine, MidpointCosine, MeanCosine)
        return {name: each for name, each in self.predictors.items() if self.centroids and isinstance(each, cosines)}

    @property
    def measured_predictors(self) -> dict[str, Recipe]:
        saved = self.saved_predictors
        return {name: recipe for name, recipe in self.predictors.items() if name not in saved}

    @field_validator("claims", mode="before")
    @classmethod
    def _with_the_contests_named(cls, claims: Any, info: ValidationInfo) -> Any:
        """An entry may give its contest by name, and then stands as if it had spelt it out."""
        contests = info.data.get("contests", {})

        def resolved(entry: Any) -> Any:
            if not (isinstance(entry, dict) and isinstance(name := entry.get("contest"), str)):
                return entry
            if name not in contests:
                raise ValueError(f"no section is called [contests.{name}]")
            return entry | {"contest": contests[name]}

        if not isinstance(claims, dict):
            return claims
        return {claim: list(map(resolved, each)) if isinstance(each, list) else each for claim, each in claims.items()}

    @model_validator(mode="after")
    def _claims_are_known(self) -> Self:
        known = [*CLAIMS, *self.own_claims]
        for claim, entries in self.claims.items():
            if claim not in known:
                raise ValueError(f"claims.{claim}: no such claim; {suggestion(claim, known)}")
            for number, entry in enumerate(entries, 1):
                if claim in _NEED_A_CONTEST and not entry.contest:
                    raise ValueError(f"claims.{claim}[{number}].contest: missing; expected the name of a contest")
                if entry.contest and claim in CLAIMS and claim not in ("rule_is_asymmetric", *_NEED_A_CONTEST):
                    raise ValueError(f"claims.{claim}[{number}].contest: this claim takes none; expected a predictor")
                if claim in _NEED_A_RIVAL and not entry.rival:
                    raise ValueError(f"claims.{claim}[{number}].rival: missing; expected {_NEED_A_RIVAL[claim]}")
                if entry.rival and claim in CLAIMS and claim not in (*_NEED_A_RIVAL, "logp_null_replicates"):
                    raise ValueError(f"claims.{claim}[{number}].rival: this claim has no rival; expected controls")
                if entry.positive_control and claim in CLAIMS and claim != "generalizes_beyond_em":
                    raise ValueError(f"claims.{claim}[{number}].positive_control: this claim takes none")
        return self

    @model_validator(mode="after")
    def _duplicates_are_apart(self) -> Self:
        names = [fold(name) for group in self.duplicates for name in group]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"duplicates: {twice[0]!r} is listed twice; expected one group for each prompt")
        return self

    @model_validator(mode="after")
    def _saved_centroids_are_used_as_they_are(self) -> Self:
        if self.centroids and not self.saved_predictors:
            raise ValueError('centroids: no predictor uses them; expected one such as cos = {measure = "cosine"}')
        for name, recipe in self.saved_predictors.items():
            if idle := recipe.model_dump(exclude_defaults=True, include={"probes", "position"}):
                raise ValueError(f"predictors.{name}.{min(idle)}: it does not apply to saved centroids")
        return self

    @model_validator(mode="after")
    def _measurements_have_their_inputs(self) -> Self:
        if self.model is None and (
            self.outcomes or any(recipe.needs_model for recipe in self.measured_predictors.values())
        ):
            raise ValueError("model: missing; expected a [model] section, since the study measures columns")
        if self.panel.contexts is None and (self.outcomes or self.measured_predictors):
            raise ValueError("panel.contexts: missing; expected a file of contexts, since the study measures columns")
        for section, names in (("predictors", self.predictors), ("columns", self.columns)):
            if len({fold(name) for name in names}) < len(names):
                raise ValueError(f"{section}: expected names that differ by more than letter case")
        return self
