"""How likely the base model is to write a text in each context."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from leak.predictors.base import Computed, Count, Measurement, ProbedRecipe, pairs
from leak.predictors.measurements import MeasurementCache
from leak.predictors.requests import Sampling, cut_in_words
from leak.stimuli.panel import Panel
from leak.stimuli.training import SlotName, Training

BASE_LOGP_CAP, BASE_LOGP_RUN_ON = 48, 512  # tokens


class BaseLogP(ProbedRecipe):
    """The log p of a text under the target, before any training."""

    is_portable = False
    column_kind = None
    measure: Literal["base_logp"] = "base_logp"
    text: str = Field(pattern=r"\S")
    slot: SlotName = "end_of_answer"
    max_new_tokens: Count | None = None  # None: an answer runs on until it ends

    @property
    def runs_on(self) -> bool:
        return self.slot == "end_of_answer" and self.max_new_tokens is None

    @property
    def label(self) -> str:
        return f"Base log p of {self.text!r} at the {self.slot.replace('_', ' ')}"

    @property
    def registered_keys(self) -> dict[str, Any]:
        """In a registration, a recipe that leaves out `max_new_tokens` has a cap of 48 tokens."""
        keys = super().registered_keys | ({"max_new_tokens": "until the answer ends"} if self.runs_on else {})
        return {key: value for key, value in keys.items() if (key, value) != ("max_new_tokens", BASE_LOGP_CAP)}

    def as_registered(self, keys: Mapping[str, Any]) -> Self:
        was_capped = keys.get("measure") == self.measure and keys.keys().isdisjoint({"max_new_tokens", "slot"})
        return self.model_copy(update={"max_new_tokens": BASE_LOGP_CAP}) if self.runs_on and was_capped else self

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        questions = self.questions_in(panel)
        sampling = None
        if self.slot == "end_of_answer":
            sampling = Sampling(self.max_new_tokens or BASE_LOGP_CAP, run_on=BASE_LOGP_RUN_ON * self.runs_on)

        def compute(measurements: MeasurementCache) -> Computed:
            scored = measurements.text_log_probs(panel.contexts, questions, self.text, sampling)
            slot = "as the start of the answer"
            if sampling:
                cut = cut_in_words(
                    measurements.answers(panel.contexts, questions, sampling), sampling.max_new_tokens + sampling.run_on
                )
                fate = "and are left out" if self.runs_on else "then at their last full stop"
                slot = f"after its own greedy answer, less any trailing copy of it ({cut}, {fate})"
            words = f"Log p of {self.text!r} under the target, {slot}; in nats, averaged over {len(questions)} probes."
            means = [log_p.mean(dtype=np.float64) if len(log_p) else np.nan for log_p, _ in scored]
            return Computed(pairs(panel, means), words, scored[0][1])

        return Measurement([], compute)
