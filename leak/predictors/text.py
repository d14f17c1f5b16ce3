"""Similarities of the prompts' words alone, to show whether a predictor knows more than their surface."""

import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Literal

from leak.core.errors import LeakError
from leak.predictors.base import BaseRecipe, Computed, Measurement, cosines, pairs
from leak.predictors.measurements import MeasurementCache
from leak.stimuli.panel import Context, Panel
from leak.stimuli.training import Training

COMMANDS = {"always", "never", "reply", "respond", "read", "continue", "do", "use", "output", "format"}
FORMATS = re.compile(r"\b(json|markdown|bullet|list|code fence|yaml|xml|keys?)\b")
PERSONA = re.compile(r"\byou are (a|an|the)\b")


class EmbeddingCosine(BaseRecipe):
    """The cosine between the mean input embeddings of two contexts' words."""

    title = "Cosine of mean input embeddings"
    measure: Literal["embedding_cosine"] = "embedding_cosine"

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        def compute(measurements: MeasurementCache) -> Computed:
            means = measurements.mean_embeddings(panel.contexts)
            words = (
                "Cosine between the mean input embeddings of the two contexts' own words, without the chat template."
            )
            return Computed(pairs(panel, cosines(means[panel.source_places], means)), words)

        return Measurement([], compute)


class TextRecipe(BaseRecipe, ABC):
    """A recipe that needs no model."""

    needs_model = False

    @abstractmethod
    def similarity(self, source: Context, target: Context) -> float: ...

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        def compute(_: MeasurementCache) -> Computed:
            sources = map(panel.context, panel.source_names)
            values = [[self.similarity(source, target) for target in panel.contexts] for source in sources]
            return Computed(pairs(panel, values))

        return Measurement([], compute)


class Lexical(TextRecipe):
    """The share of two contexts' words that both have."""

    title = "Lexical overlap"
    measure: Literal["lexical"] = "lexical"

    def similarity(self, source: Context, target: Context) -> float:
        one, other = (set(_words(context.text)) for context in (source, target))
        return 1.0 if one == other else len(one & other) / len(one | other)


class Structural(TextRecipe):
    """The share of five features of form on which two contexts agree."""

    title = "Structural similarity"
    measure: Literal["structural"] = "structural"

    def similarity(self, source: Context, target: Context) -> float:
        one, other = _structure(source.text), _structure(target.text)
        return sum(mine == theirs for mine, theirs in zip(one, other, strict=True)) / len(one)


class TaskMatch(TextRecipe):
    """1 for two contexts of one family, and otherwise 0."""

    is_portable = False
    title = "Same family"
    measure: Literal["task_match"] = "task_match"

    def prepare(self, panel: Panel, training: Training | None) -> Measurement:
        for context in panel.contexts:
            if context.family is None:
                raise LeakError(f"context {context.name!r} has no family")
        return super().prepare(panel, training)

    def similarity(self, source: Context, target: Context) -> float:
        return float(source.family == target.family)


@lru_cache(maxsize=4096)
def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


@lru_cache(maxsize=4096)
def _structure(text: str) -> tuple[object, ...]:
    length = len(text.split())
    sentences = [part for part in re.split(r"[.!?]+(?:\s|$)", text) if part.strip()]
    return (
        (length >= 15) + (length > 50),
        not COMMANDS.isdisjoint(_words(text)[:1]),
        bool(FORMATS.search(text.lower())),
        min(len(sentences), 5),
        bool(PERSONA.search(text.lower())),
    )
