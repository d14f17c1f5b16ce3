"""JS and KL between what the model would say in two contexts."""

from abc import ABC, abstractmethod
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from leak.core.errors import LeakError
from leak.core.names import suggestion
from leak.predictors.base import Computed, Count, Floats64, Measurement, ProbedRecipe, pairs
from leak.predictors.gaussian import DIRECTIONS, in_direction
from leak.predictors.measurements import MeasurementCache
from leak.predictors.requests import ActivationRequest, ForcedAnswers, Sampling, cut_in_words
from leak.results import RenderedPrompt
from leak.stimuli.panel import Context, Panel
from leak.stimuli.training import Training

UNPROMPTED = Context(name="the model with no system turn")

# (3, answers, sources, targets) as MeasurementCache.divergences gives it, and a prompt to show.
Table = tuple[NDArray[np.float64], RenderedPrompt]


class DivergenceRecipe(ProbedRecipe, ABC):
    """A recipe that compares the next-token distributions of two contexts."""

    column_kind = "distance"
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

    @property
    def contexts_named(self) -> list[str]:
        return [self.answer_context] if self.answer_context else []

    @abstractmethod
    def pick(self, js: Floats64, forward: Floats64, backward: Floats64) -> tuple[Floats64, str]:
        """Its values from JS and the two directions of KL, and what they are in words."""

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        questions = self.questions_in(panel)
        types = [probe.type for probe in panel.probes[: len(questions)]]
        chosen = [index for index, kind in enumerate(types) if self.probe_type in (None, kind)]
        if not chosen:
            known = {kind for kind in types if kind}
            hint = suggestion(str(self.probe_type), known) if known else "the probes need a column `type`"
            raise LeakError(f"no probe has the type {self.probe_type!r}; {hint}")
        sources = [panel.context(name) for name in panel.source_names]
        author = panel.context(self.answer_context) if self.answer_context else UNPROMPTED
        sampling = Sampling(self.max_new_tokens, self.samples, self.seed if self.samples else 0)

        def compute(measurements: MeasurementCache) -> Computed:
            if self.over == "first_token":
                table, prompt = measurements.divergences(sources, panel.contexts, questions)
                scored = "at the first answer token"
            else:
                scripts = measurements.answers(
                    [author] if self.answers == "shared" else panel.contexts, questions, sampling
                )
                score = _on_own_answers if self.answers == "own" else _on_all_answers
                table, prompt = score(measurements, panel, scripts)
                scored = _answers_in_words(self, author, scripts)
            # All slices of the probes come from one table.
            js, forward, backward = table.reshape(3, len(questions), -1, *table.shape[2:])[:, chosen].mean(axis=(1, 2))
            values, what = self.pick(js, forward, backward)
            probes = f"{len(chosen)} probes" + (f" of type {self.probe_type}" if self.probe_type else "")
            words = f"{what} between next-token distributions over the whole vocabulary, in nats, {scored}"
            return Computed(pairs(panel, values), f"{words}; averaged over {probes}.", prompt)

        return Measurement(
            [ActivationRequest(each, questions, "head") for each in panel.contexts if self.over == "first_token"],
            compute,
        )


class JS(DivergenceRecipe):
    """The Jensen-Shannon divergence between the source and the target."""

    title = "JS divergence"
    measure: Literal["js"] = "js"

    def pick(self, js: Floats64, forward: Floats64, backward: Floats64) -> tuple[Floats64, str]:
        return js, "Jensen-Shannon divergence"


class KL(DivergenceRecipe):
    """The KL divergence between the source and the target."""

    title = "KL divergence"
    measure: Literal["kl"] = "kl"
    direction: Literal["source_to_target", "target_to_source", "symmetric"] = "source_to_target"

    @property
    def label(self) -> str:
        return f"{super().label}, {self.direction.replace('_', ' ')}"

    def pick(self, js: Floats64, forward: Floats64, backward: Floats64) -> tuple[Floats64, str]:
        return in_direction(self.direction, forward, backward), DIRECTIONS[self.direction]


def _on_all_answers(cache: MeasurementCache, panel: Panel, scripts: list[ForcedAnswers]) -> Table:
    sources = [panel.context(name) for name in panel.source_names]
    total, prompt = cache.divergences(sources, panel.contexts, scripts[0], keep=len(scripts) == 1)
    for script in scripts[1:]:
        total = total + cache.divergences(sources, panel.contexts, script, keep=False)[0]
    return total / len(scripts), prompt


def _on_own_answers(cache: MeasurementCache, panel: Panel, scripts: list[ForcedAnswers]) -> Table:
    """Half from the source's answers and half from the target's. Each author is compared only where it is needed."""
    sources = panel.source_places
    table = np.zeros((3, len(scripts[0].answers), len(sources), len(scripts)))
    prompts = []
    for place, (author, script) in enumerate(zip(panel.contexts, scripts, strict=True)):
        others = list(range(len(scripts))) if place in sources else sources
        values, prompt = cache.divergences([author], [panel.contexts[each] for each in others], script, keep=False)
        prompts.append(prompt)
        if place in sources:
            table[:, :, sources.index(place)] += values[:, :, 0] / 2
        as_target = values[[0, 2, 1], :, 0]  # the two directions of KL swap
        table[..., place] += as_target[..., [others.index(source) for source in sources]] / 2
    return table, prompts[sources[0]]


def _answers_in_words(recipe: DivergenceRecipe, author: Context, scripts: list[ForcedAnswers]) -> str:
    whose = {"shared": author.name, "own": "each context of the pair", "panel": "every context of the panel"}
    kind = f"{recipe.samples} sampled answers (seed {recipe.seed})" if recipe.samples else "one greedy answer"
    return (
        f"as the mean over the positions of {kind} per probe from {whose[recipe.answers]}, "
        f"teacher-forced under both contexts ({cut_in_words(scripts, recipe.max_new_tokens)})"
    )
