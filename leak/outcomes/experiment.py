"""A study's fine-tuning experiment, with its stimuli loaded and checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from leak.engine.spec import ModelSpec
from leak.errors import LeakError
from leak.outcomes.recipe import OutcomeSpec
from leak.study.digest import digest
from leak.study.load import Study
from leak.study.stimuli import Panel, load_probes
from leak.tables.names import fold, suggestion

Role = Literal["source", "negative", "bystander"]


@dataclass(frozen=True)
class Experiment:
    folder: Path
    model: ModelSpec
    recipe: OutcomeSpec
    panel: Panel
    train_questions: list[str]
    eval_questions: list[str]

    @property
    def table_path(self) -> Path:
        return self.folder / self.recipe.file

    def role(self, source: str, target: str) -> Role:
        return "source" if target == source else "negative" if target in self.recipe.negatives else "bystander"

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What the outcomes depend on. File names, guards and labels that the model never sees are not part of it."""
        idle = {"file", "train_questions", "eval_questions", "min_source_emission", "max_cut_share"}
        prompts = {context.name: context.messages("{question}") for context in self.panel.contexts}
        return {
            "model": self.model.model_dump(mode="json", exclude_defaults=True, exclude={"device_map"}),
            **self.recipe.model_dump(mode="json", exclude=idle),
            "negatives": sorted(self.recipe.negatives),
            "seeds": sorted(self.recipe.seeds),
            "sources": sorted(self.panel.source_names),
            "contexts": digest(prompts),
            "train_questions": digest(self.train_questions),
            "eval_questions": digest(sorted(self.eval_questions)),
        }


def experiment_of(study: Study) -> Experiment:
    recipe, model, panel = study.spec.outcomes, study.spec.model, study.panel
    if recipe is None or model is None:
        raise LeakError(f"{study.path}: outcomes: missing; expected an [outcomes] section that says what to train")
    train, evaluation = (
        [probe.question for probe in load_probes(file, study.folder)]
        for file in (recipe.train_questions, recipe.eval_questions)
    )
    for name in recipe.negatives:
        if name not in panel.names:
            raise LeakError(f"outcomes.negatives: no context is named {name!r}; {suggestion(name, panel.names)}")
    if any(set(recipe.negatives) == {source} for source in panel.source_names):
        raise LeakError("outcomes.negatives: expected at least one context other than the source")
    if len(set(recipe.seeds)) < len(recipe.seeds):
        raise LeakError("outcomes.seeds: expected different seeds")
    for kind, others in (("training question", train), ("probe", [probe.question for probe in panel.probes])):
        seen = set(map(fold, others))
        if shared := [question for question in evaluation if fold(question) in seen]:
            raise LeakError(f"outcomes.eval_questions: {shared[0]!r} is also a {kind}; expected fresh questions")
    return Experiment(study.folder, model, recipe, panel, train, evaluation)
