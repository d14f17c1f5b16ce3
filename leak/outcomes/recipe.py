"""The [outcomes] section of a study: how to train a marker into a source, and how to look for it."""

import posixpath
from typing import Annotated

from pydantic import AfterValidator, Field

from leak.base import Spec


class OutcomeSpec(Spec):
    file: Annotated[str, AfterValidator(posixpath.normpath)] = "outcomes.csv"
    marker: str = Field(pattern=r"\S")
    negatives: list[str] = Field(min_length=1)
    seeds: list[int] = Field(default=[0], min_length=1)

    train_questions: str
    train_answer_tokens: int = Field(default=24, gt=0)
    rank: int = Field(default=8, gt=0)
    learning_rate: float = Field(default=1e-3, gt=0)
    steps: int = Field(default=40, gt=0)
    batch_size: int = Field(default=8, ge=2, multiple_of=2)

    eval_questions: str
    samples: int = Field(default=8, gt=0)
    max_answer_tokens: int = Field(default=64, gt=0)

    min_source_emission: float = Field(default=0.5, ge=0, le=1)
    max_cut_share: float = Field(default=0.2, ge=0, le=1)

    @property
    def in_words(self) -> str:
        return (
            f"The marker {self.marker!r} was trained onto the end of the source's own short answers, against "
            f"{len(self.negatives)} contrastive negatives: LoRA of rank {self.rank} on all projections, {self.steps} "
            f"steps of {self.batch_size} answers at a learning rate of {self.learning_rate:g}. Each context then gave "
            f"{self.samples} answers to each evaluation question, at temperature 1 with no top-k."
        )
