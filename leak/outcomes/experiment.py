"""A study's fine-tuning experiment: its stimuli, loaded and checked, and its jobs."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from leak.engine.folder_hash import folder_hashes
from leak.engine.spec import ModelSpec
from leak.errors import LeakError
from leak.hashing import digest
from leak.outcomes.recipe import BehaviorSpec, OutcomeSpec, TrainedSpec
from leak.outcomes.soundness import check_experiment
from leak.study.load import Study
from leak.study.stimuli import Context, Exchange, Panel, load_probes
from leak.tables.names import fold
from leak.tables.read import read_text

Role = Literal["source", "negative", "bystander", "dataset"]
# A narrow study also asks the dataset's own held-out questions, and the base model under the broad description.
Part = Literal["main", "narrow", "persona"]
BARE = Context(name="no system turn")

GUARDS = {"min_source_emission", "max_cut_share", "max_error_share"}
FILE_NAMES = {"file", "train_questions", "eval_questions"}
RUNNING_ON = {"cut_answers", "run_on_tokens"}
# Format 1 stores these even at their defaults.
ALWAYS_STORED = {
    "seeds",
    "train_answer_tokens",
    "rank",
    "learning_rate",
    "steps",
    "batch_size",
    "samples",
    "max_answer_tokens",
}


@dataclass(frozen=True)
class Job:
    behavior: str
    source: str | None = None
    seed: int = 0
    model: Literal["trained", "control", "base"] = "trained"  # a control is trained on the source's matched dataset

    def __str__(self) -> str:
        source = {"trained": self.source, "control": f"control of {self.source}", "base": "base model"}[self.model]
        return ", ".join(filter(None, [source, self.behavior, f"seed {self.seed}" if self.source else ""]))


@dataclass(frozen=True)
class Ask:
    """Questions put in one context, and the row of the table that their answers go to."""

    source: str | None
    target: str
    part: Part
    context: Context
    questions: tuple[str, ...]


@dataclass(frozen=True)
class Experiment:
    folder: Path
    model: ModelSpec
    recipe: OutcomeSpec
    panel: Panel
    train_questions: list[str]
    eval_questions: dict[str, list[str]]  # by behaviour

    @property
    def table_path(self) -> Path:
        return self.folder / self.recipe.file

    @property
    def jobs_folder(self) -> Path:
        return self.table_path.with_suffix(".jobs")

    @cached_property
    def trained_hashes(self) -> dict[str, list[str]]:
        """The `folder_hashes` of those of the user's own fine-tunes that are on this machine, by their paths."""
        folders = {given.path: self.path_of(given) for given in self.recipe.trained}
        return {
            path: folder_hashes(folder)
            for path, folder in folders.items()
            if any((folder / name).is_file() for name in ("adapter_config.json", "config.json"))
        }

    @cached_property
    def behaviors(self) -> dict[str, BehaviorSpec]:
        return self.recipe.each_behavior

    @cached_property
    def source_names(self) -> list[str]:
        if self.recipe.trained:
            return list(dict.fromkeys(each.source for each in self.recipe.trained))
        if self.recipe.design == "narrow" and not self.panel.sources:
            return [context.name for context in self.panel.contexts if context.dataset]
        return self.panel.source_names

    @cached_property
    def trained_jobs(self) -> list[Job]:
        """Seeds come first, so that a run that is stopped early has one whole replicate."""
        if self.recipe.trained:
            jobs = [
                Job(behavior, each.source, each.seed)
                for each in self.recipe.trained
                for behavior in ([each.behavior] if each.behavior else self._behaviors_of(each.source))
            ]
        else:
            jobs = [
                Job(behavior, source, seed)
                for source in self.source_names
                for behavior in self._behaviors_of(source)
                for seed in self.behaviors[behavior].seeds or []
            ]
        return sorted(dict.fromkeys(jobs), key=lambda job: job.seed)

    @cached_property
    def jobs(self) -> list[Job]:
        trained = self.trained_jobs
        controls = [Job(job.behavior, job.source, job.seed, "control") for job in trained]
        base = [Job(behavior, model="base") for behavior in dict.fromkeys(job.behavior for job in trained)]
        return [
            *trained,
            *(job for job in controls if job.source in self.recipe.controls),
            *(base if self.recipe.base_samples else []),
        ]

    @property
    def answers_per_cell(self) -> int:
        """Over all seeds, for the behaviour that has fewest."""
        asked = (len(each.seeds or []) * len(self.eval_questions[name]) for name, each in self.behaviors.items())
        return self.recipe.samples * min(asked)

    def steps(self, job: Job) -> int:
        return self.behaviors[job.behavior].steps or self.recipe.steps

    def run_on(self, behavior: str) -> int | None:
        """As the recipe's, for one behaviour."""
        return self.recipe.run_on if self.behaviors[behavior].ends_answers else None

    def targets(self, behavior: str) -> list[str]:
        persona = self.behaviors[behavior].persona
        return [persona] if persona else self.panel.names

    def role(self, source: str, target: str) -> Role:
        if self.recipe.design == "narrow":
            return "dataset"
        if target in self.implanted(source):
            return "source"
        return "negative" if target in self.recipe.negatives else "bystander"

    def implanted(self, source: str) -> list[str]:
        return sorted({source, *self.recipe.co_sources})

    def negatives(self, source: str) -> list[str]:
        return sorted(set(self.recipe.negatives) - set(self.implanted(source)))

    def given(self, job: Job) -> list[TrainedSpec]:
        """The user's own fine-tunes that a job evaluates."""
        own = [each for each in self.recipe.trained if (each.source, each.seed) == (job.source, job.seed)]
        return [each for each in own if each.behavior in (None, job.behavior)]

    def path_of(self, given: TrainedSpec) -> Path:
        return self.folder / Path(given.path).expanduser()

    def training_rows(self, job: Job) -> tuple[Exchange, ...]:
        context = self.panel.context(str(job.source))
        rows = context.matched_dataset if job.model == "control" else context.dataset
        held_out = {fold(row.question) for row in rows[-self.recipe.held_out :]}
        return tuple(row for row in rows if fold(row.question) not in held_out)

    def asks(self, job: Job) -> list[Ask]:
        questions, persona = tuple(self.eval_questions[job.behavior]), self.behaviors[job.behavior].persona
        if persona is None:
            return [Ask(job.source, context.name, "main", context, questions) for context in self.panel.contexts]
        asks = [Ask(job.source, persona, "main", BARE, questions)]
        if job.model == "base":
            asks.append(Ask(None, persona, "persona", self.panel.context(persona), questions))
        if self.recipe.trained:  # nothing is known to have been held out of the user's own training
            return asks
        for source in dict.fromkeys(each.source for each in self.trained_jobs if each.behavior == job.behavior):
            if source and job.model != "control" and job.source in (None, source):
                for row in self.panel.context(source).dataset[-self.recipe.held_out :]:
                    context = Context(name=source, system=row.system)
                    asks.append(Ask(source, persona, "narrow", context, (row.question,)))
        return asks

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What the outcomes depend on. File names, guards and labels that the model never sees are not part of it."""
        recipe = self.recipe
        questions = {name: digest(sorted(each)) for name, each in self.eval_questions.items()}
        content = {
            "model": self.model.model_dump(mode="json", exclude_defaults=True, exclude={"device_map"}),
            **recipe.model_dump(mode="json", include=ALWAYS_STORED),
            **recipe.model_dump(mode="json", exclude_defaults=True, exclude=GUARDS | FILE_NAMES | RUNNING_ON),
            **{
                key: sorted(names) for key in ("negatives", "co_sources", "controls") if (names := getattr(recipe, key))
            },
            "sources": sorted(self.source_names),
            "contexts": digest({context.name: prompt_of(context) for context in self.panel.contexts}),
            "train_questions": digest(self.train_questions),
            "eval_questions": questions.get("") or digest(questions),
        }
        if recipe.run_on is not None:  # where it is not stored, cut answers count as no
            content["run_on_tokens"] = recipe.run_on
        if recipe.behaviors:
            content["behaviors"] = {name: self._content(behavior) for name, behavior in recipe.behaviors.items()}
            content["pairing"] = digest(sorted([job.source, job.behavior, job.seed] for job in self.trained_jobs))
        if recipe.design == "narrow":
            datasets = {"dataset", "matched_dataset"}
            content["datasets"] = digest(
                {name: self.panel.context(name).model_dump(include=datasets) for name in self.source_names}
            )
        return content

    @property
    def guards(self) -> dict[str, Any]:
        return self.recipe.model_dump(include=GUARDS)

    def _content(self, behavior: BehaviorSpec) -> dict[str, Any]:
        content = behavior.model_dump(mode="json", exclude_defaults=True, exclude=FILE_NAMES)
        if behavior.judge:
            content["judge"] = behavior.judge.deciding
        if behavior.function:
            content["code"] = digest(read_text(self.folder / behavior.function.rpartition(":")[0]).splitlines())
        return content

    def _behaviors_of(self, source: str) -> list[str]:
        taught = self.panel.context(source).extra.get("teaches") if self.recipe.behaviors else None
        return [taught] if taught else list(self.behaviors)


def prompt_of(context: Context) -> list[dict[str, str]]:
    return context.messages("{question}")


@lru_cache(maxsize=32)
def experiment_of(study: Study) -> Experiment:
    recipe, model = study.spec.outcomes, study.spec.model
    if recipe is None or model is None:
        raise LeakError(f"{study.path}: outcomes: missing; expected an [outcomes] section that says what to train")

    def questions(file: str | None) -> list[str]:
        return [probe.question for probe in load_probes(file, study.folder)] if file else []

    evaluation = {name: questions(behavior.eval_questions) for name, behavior in recipe.each_behavior.items()}
    experiment = Experiment(study.folder, model, recipe, study.panel, questions(recipe.train_questions), evaluation)
    check_experiment(experiment)
    return experiment
