"""Predictors that know the behaviour: its prior in the target, and the gradient kernel."""

from abc import ABC
from typing import Literal, Self

import numpy as np

from leak.core.errors import LeakError
from leak.predictors.base import Computed, Count, Measurement, ProbedRecipe, required, triples
from leak.predictors.measurements import MeasurementCache
from leak.predictors.updates import VARIANTS, Negatives, Step
from leak.stimuli.panel import Panel
from leak.stimuli.training import Questions, Training

UPDATES = {
    "ignored": "step(g_s)",
    "trained": "step(g_s + h), where h is the negatives' mean gradient for what they write in the slot instead",
    "held": "step(g_s) − Σ a_n step(g_n), with each negative's a_n solved so that its log p does not move",
}
STEPS = {"plain": "step(g) = g", "sign": "step(g) = sign(g), as in Adam's first step"}
SCALES = {"none": "⟨g_t, u⟩", "source": "⟨g_t, u⟩ as a share of the source's own", "cosine": "cos(g_t, u)"}


def slots_in_words(training: Training, cap: int) -> str:
    behaviors = training.behaviors.values()
    ending = f"; an answer is the first sentence of the context's own greedy one, within {cap} tokens"
    return ", ".join(map(str, behaviors)) + (ending if any(each.ends_answers for each in behaviors) else "")


class SlotRecipe(ProbedRecipe, ABC):
    """A recipe that looks at the place in an answer where the behaviour goes."""

    scores_probes = True
    max_new_tokens: Count = 8  # of the answer before a marker that ends it

    @property
    def knows_behavior(self) -> bool:
        return True


class BehaviorRecipe(SlotRecipe, ABC):
    """A recipe that also asks the training questions."""

    questions: Count | None = None  # only the first so many training questions

    def training_questions(self, training: Training) -> Questions:
        if not training.questions:
            raise LeakError("it needs outcomes.train_questions")
        if self.questions is not None and self.questions > len(training.questions):
            raise LeakError(f"it asks for {self.questions} training questions, and there are {len(training.questions)}")
        return training.questions[: self.questions]


class BehaviorPrior(SlotRecipe):
    """The log p of each behaviour under the target, before any training."""

    column_kind = None
    title = "Base log p of the behaviour"
    measure: Literal["behavior_prior"] = "behavior_prior"

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        probes, trained = self.questions_in(panel), required(training)

        def compute(measurements: MeasurementCache) -> Computed:
            log_p = measurements.slot_log_probs(panel.contexts, probes, trained, self.max_new_tokens)
            words = (
                f"Log p(behaviour | target) on the base model, in nats, averaged over {len(probes)} probes "
                f"({slots_in_words(trained, self.max_new_tokens)})."
            )
            return Computed(triples(panel, trained, log_p), words)

        return Measurement([], compute)


class GradientKernel(BehaviorRecipe):
    """How far the first step of training on the source moves the behaviour's log p in the target."""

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

    @property
    def uses_negatives(self) -> bool:
        return self.negatives != "ignored"

    def for_forecast(self, depth: float, has_negatives: bool) -> Self:
        return self if has_negatives else self.model_copy(update={"negatives": "ignored"})

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        trained = required(training)
        probes, questions = self.questions_in(panel), self.training_questions(trained)
        if self.negatives != "ignored" and not trained.negatives:
            raise LeakError(f'negatives = "{self.negatives}" needs outcomes.negatives')
        rank, variant = self.rank or trained.rank, VARIANTS.index((self.step, self.negatives))

        def compute(measurements: MeasurementCache) -> Computed:
            tables = measurements.kernels(panel, probes, questions, trained, self.max_new_tokens, rank)
            values = tables["products"][variant]
            with np.errstate(invalid="ignore", divide="ignore"):
                if self.scale == "source":
                    values = values / values[range(len(values)), panel.source_places][:, None]
                elif self.scale == "cosine":
                    values = values / tables["update_norms"][variant][:, None] / tables["target_norms"]
            words = (
                f"{SCALES[self.scale]}. g_t is the gradient of the mean log p(behaviour | target) over {len(probes)} "
                f"probes, and g_s the same in the trained contexts over {len(questions)} training questions "
                f"({slots_in_words(trained, self.max_new_tokens)}). u = {UPDATES[self.negatives]}; "
                f"{STEPS[self.step]}. Gradients are of the B matrices of an untrained LoRA adapter of rank {rank}, "
                f"seed {trained.seed}."
            )
            return Computed(triples(panel, trained, values), words)

        return Measurement([], compute)
