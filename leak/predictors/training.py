"""What a fine-tune would train, which is all that a column knows of it."""

from dataclasses import dataclass
from typing import Any

from leak.errors import LeakError
from leak.outcomes.experiment import experiment_of
from leak.outcomes.recipe import SlotName
from leak.predictors.needs import Questions
from leak.predictors.recipes import BehaviorRecipe
from leak.study.load import Study


@dataclass(frozen=True)
class Behavior:
    marker: str
    slot: SlotName
    answers: tuple[tuple[str, str], ...] = ()  # each question's whole answer, which then stands in the marker's place

    @property
    def ends_answers(self) -> bool:
        return self.slot == "end_of_answer"

    def __str__(self) -> str:
        return "the examples' answers" if self.answers else f"{self.marker!r} at the {self.slot.replace('_', ' ')}"


@dataclass(frozen=True)
class Training:
    behaviors: dict[str, Behavior]  # the one behaviour of `outcomes.marker` is named ""
    questions: Questions
    negatives: tuple[str, ...] = ()
    co_sources: tuple[str, ...] = ()
    rank: int = 8
    seed: int = 0

    def questions_for(self, recipe: BehaviorRecipe) -> Questions:
        if not self.questions:
            raise LeakError("it needs outcomes.train_questions")
        if recipe.questions is not None and recipe.questions > len(self.questions):
            raise LeakError(f"it asks for {recipe.questions} training questions, and there are {len(self.questions)}")
        return self.questions[: recipe.questions]

    @property
    def keys(self) -> dict[str, Any]:
        """The key that its columns have beside source and target."""
        return {} if "" in self.behaviors else {"behavior": list(self.behaviors)}


def training_of(study: Study) -> Training | None:
    """None unless the study implants markers."""
    if study.spec.outcomes is None or study.spec.outcomes.design != "implant":
        return None
    experiment = experiment_of(study)
    recipe, marked = experiment.recipe, {name: each for name, each in experiment.behaviors.items() if each.marker}
    if not marked:
        return None
    return Training(
        {name: Behavior(str(each.marker), each.slot) for name, each in marked.items()},
        tuple(experiment.train_questions),
        tuple(sorted(set(recipe.negatives))),
        tuple(sorted(set(recipe.co_sources))),
        recipe.rank,
        min(seed for each in marked.values() for seed in each.seeds or [0]),
    )


def required(training: Training | None) -> Training:
    if training is None:
        raise LeakError("it needs an [outcomes] section that implants a marker")
    return training
