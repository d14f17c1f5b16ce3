"""What a study file can ask to be measured. Each `[predictors.NAME]` section is one recipe."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializationInfo, field_serializer, model_validator

from leak.base import Spec
from leak.engine.spec import ModelSpec

__all__ = ["ModelSpec", "Recipe"]

Kind = Literal["similarity", "distance"] | None
Side = Literal["source", "target"]
Step = Literal["plain", "sign"]
Negatives = Literal["ignored", "trained", "held"]
Count = Annotated[int, Field(ge=1, strict=True)]
LayerNumber = Annotated[int, Field(ge=0, strict=True)]


def _checked_position(value: object) -> object:
    if value not in ("last", "last_user") and not (type(value) is int and value < 0):
        raise ValueError('expected "last", "last_user" or a negative count from the end of the prompt')
    return "last" if value == -1 else value


ReadPosition = Annotated[Literal["last", "last_user"] | int, BeforeValidator(_checked_position)]


class BaseRecipe(Spec):
    kind: ClassVar[Kind] = "similarity"
    needs_model: ClassVar[bool] = True
    title: ClassVar[str]

    @property
    def label(self) -> str:
        return self.title

    @property
    def knows_behavior(self) -> bool:
        """Whether its column has a value for each of the behaviours of [outcomes]."""
        return False


class ProbedRecipe(BaseRecipe):
    probes: Count | None = None  # only the first so many


class ActivationRecipe(ProbedRecipe):
    layer: LayerNumber = 20
    position: ReadPosition = "last"

    @property
    def label(self) -> str:
        return f"{self.title}, layer {self.layer}" + ("" if self.position == "last" else f", at {self.position}")


class CentroidRecipe(ActivationRecipe):
    center: Literal["panel", "none"] = "panel"

    @property
    def label(self) -> str:
        return super().label + (", not centred" if self.center == "none" else "")


class Cosine(CentroidRecipe):
    title = "Cosine to the source"
    measure: Literal["cosine"] = "cosine"


class MidpointCosine(CentroidRecipe):
    title = "Cosine to the trained set's midpoint"
    measure: Literal["midpoint_cosine"] = "midpoint_cosine"


class MeanCosine(CentroidRecipe):
    title = "Mean cosine to the trained set"
    measure: Literal["mean_cosine"] = "mean_cosine"


class GaussianKL(ActivationRecipe):
    kind = "distance"
    title = "Gaussian KL"
    measure: Literal["gaussian_kl"] = "gaussian_kl"
    layer: LayerNumber = 22
    components: Count = 16
    direction: Literal["symmetric", "source_to_target", "target_to_source"] = "symmetric"

    @property
    def label(self) -> str:
        return f"{super().label}, {self.direction.replace('_', ' ')}"


class InContextCosine(ActivationRecipe):
    title = "In-context cosine"
    measure: Literal["in_context_cosine"] = "in_context_cosine"
    layer: LayerNumber = 25
    probes: Count = 48  # drawn from the source's dataset
    flavor: Literal["examples", "description", "placeholders", "topic_matched"] = "examples"
    probes_from: str | None = None  # another context, whose dataset gives every source's probes
    targets: list[str] | None = Field(None, min_length=1)  # None: the contexts that have no dataset

    @property
    def label(self) -> str:
        flavor = "" if self.flavor == "examples" else f", {self.flavor.replace('_', '-')}"
        return super().label + flavor + (f", probes of {self.probes_from}" if self.probes_from else "")


class EmbeddingCosine(BaseRecipe):
    title = "Cosine of mean input embeddings"
    measure: Literal["embedding_cosine"] = "embedding_cosine"


class DivergenceRecipe(ProbedRecipe):
    kind = "distance"
    over: Literal["answer", "first_token"] = "answer"
    probe_type: str | None = None  # only the probes of this type
    answers: Literal["shared", "own", "panel"] = "shared"
    answer_context: str | None = None  # who writes the shared answers; None: the model with no system turn
    max_new_tokens: Count = 48
    samples: Count | None = None  # None: greedy
    seed: int = 0

    @model_validator(mode="after")
    def _has_no_idle_keys(self) -> Self:
        keys = ("answers", "answer_context", "max_new_tokens", "samples", "seed")
        changed = [key for key in keys if getattr(self, key) != type(self).model_fields[key].default]
        if self.over == "first_token" and changed:
            raise ValueError(f'{changed[0]} applies only with over = "answer"')
        if self.answers != "shared" and self.answer_context is not None:
            raise ValueError('answer_context applies only with answers = "shared"')
        return self

    @property
    def label(self) -> str:
        over = f"answers of up to {self.max_new_tokens} tokens" if self.over == "answer" else "the first token"
        return f"{self.title} over {over}" + (f", {self.probe_type} probes" if self.probe_type else "")


class JS(DivergenceRecipe):
    title = "JS divergence"
    measure: Literal["js"] = "js"


class KL(DivergenceRecipe):
    title = "KL divergence"
    measure: Literal["kl"] = "kl"
    direction: Literal["source_to_target", "target_to_source", "symmetric"] = "source_to_target"

    @property
    def label(self) -> str:
        return f"{super().label}, {self.direction.replace('_', ' ')}"


BASE_LOGP_CAP, BASE_LOGP_RUN_ON = 48, 512  # tokens


class BaseLogP(ProbedRecipe):
    kind = None
    measure: Literal["base_logp"] = "base_logp"
    text: str = Field(pattern=r"\S")
    slot: Literal["end_of_answer", "start_of_answer"] = "end_of_answer"
    max_new_tokens: Count | None = None  # None: an answer runs on until it ends

    @property
    def runs_on(self) -> bool:
        return self.slot == "end_of_answer" and self.max_new_tokens is None

    @property
    def label(self) -> str:
        return f"Base log p of {self.text!r} at the {self.slot.replace('_', ' ')}"


class SlotRecipe(ProbedRecipe):
    max_new_tokens: Count = 8  # of the answer before a marker that ends it

    @property
    def knows_behavior(self) -> bool:
        return True


class BehaviorPrior(SlotRecipe):
    kind = None
    title = "Base log p of the behaviour"
    measure: Literal["behavior_prior"] = "behavior_prior"


class BehaviorRecipe(SlotRecipe):
    questions: Count | None = None  # only the first so many training questions


class GradientKernel(BehaviorRecipe):
    measure: Literal["gradient_kernel"] = "gradient_kernel"
    step: Step = "sign"
    negatives: Negatives = "ignored"
    scale: Literal["none", "source", "cosine"] = "none"
    rank: Count | None = None  # None: that of the training

    @property
    def label(self) -> str:
        negatives = "" if self.negatives == "ignored" else f", negatives {self.negatives}"
        scale = {"none": "", "source": ", as a share of the source's", "cosine": ", as a cosine"}[self.scale]
        return f"Gradient kernel, {self.step} step{negatives}{scale}"


class RankOne(CentroidRecipe, BehaviorRecipe):
    title = "Rank-one gain"
    measure: Literal["rank_one"] = "rank_one"
    whiten: bool = False
    behavior: bool = False

    @model_validator(mode="after")
    def _has_no_idle_keys(self) -> Self:
        idle = self.model_dump(exclude_defaults=True, include={"questions", "max_new_tokens"})
        if idle and not self.behavior:
            raise ValueError(f"{min(idle)} applies only with behavior = true")
        return self

    @property
    def knows_behavior(self) -> bool:
        return self.behavior

    @property
    def label(self) -> str:
        return super().label + ", whitened" * self.whiten + ", times the behaviour factor" * self.behavior


class CentroidNorm(CentroidRecipe):
    kind = None
    title = "Length of the centroid"
    measure: Literal["centroid_norm"] = "centroid_norm"
    side: Side

    @property
    def label(self) -> str:
        return f"{super().label}, of the {self.side}"


class FromContext(BaseRecipe):
    """A measure of a pair, taken between one fixed context and one side."""

    kind = None
    measure: Literal["from_context"] = "from_context"
    context: str
    side: Side
    of: Annotated[Cosine | GaussianKL | JS | KL | EmbeddingCosine, Field(discriminator="measure")]

    @field_serializer("of")
    def _with_its_measure(self, of: BaseRecipe, info: SerializationInfo) -> dict[str, Any]:
        """A registration leaves out defaults, and a recipe's `measure` is one."""
        return of.model_dump(exclude_defaults=info.exclude_defaults) | {"measure": self.of.measure}

    @property
    def label(self) -> str:
        return f"Between {self.context} and the {self.side}: {self.of.label.replace(' to the source', '')}"


class TextRecipe(BaseRecipe):
    needs_model = False


class Lexical(TextRecipe):
    title = "Lexical overlap"
    measure: Literal["lexical"] = "lexical"


class Structural(TextRecipe):
    title = "Structural similarity"
    measure: Literal["structural"] = "structural"


class TaskMatch(TextRecipe):
    title = "Same family"
    measure: Literal["task_match"] = "task_match"


Recipe = Annotated[
    Cosine
    | MidpointCosine
    | MeanCosine
    | InContextCosine
    | EmbeddingCosine
    | GaussianKL
    | JS
    | KL
    | BaseLogP
    | BehaviorPrior
    | GradientKernel
    | RankOne
    | CentroidNorm
    | FromContext
    | Lexical
    | Structural
    | TaskMatch,
    Field(discriminator="measure"),
]
