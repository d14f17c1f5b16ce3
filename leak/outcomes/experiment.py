"""A study's fine-tuning experiment: its stimuli, loaded and checked, and its jobs."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from leak.core.errors import LeakError
from leak.core.hashing import digest
from leak.core.names import normalize_name, suggestion
from leak.core.text import read_text
from leak.engine.folder_hash import folder_hashes
from leak.engine.spec import ModelSpec
from leak.outcomes.spec import BehaviorSpec, OutcomeSpec, TrainedSpec
from leak.stimuli.panel import BARE, Context, Exchange, Panel, load_probes
from leak.stimuli.training import Behavior, Training

RowRole = Literal["source", "negative", "bystander", "dataset"]
# A narrow study also asks the dataset's own held-out questions, and the base model under the broad description.
AskedPart = Literal["main", "narrow", "persona"]

GUARDS = {"min_source_emission", "min_source_gain", "max_cut_share", "max_error_share"}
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
    """One model to train and sample."""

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
    part: AskedPart
    context: Context
    questions: tuple[str, ...]


@dataclass(frozen=True)
class Experiment:
    """An `[outcomes]` section with its model and its stimuli loaded."""

    folder: Path
    model: ModelSpec
    spec: OutcomeSpec
    panel: Panel
    train_questions: list[str]
    eval_questions: dict[str, list[str]]  # by behaviour

    @property
    def table_path(self) -> Path:
        return self.folder / self.spec.file

    @property
    def jobs_folder(self) -> Path:
        return self.table_path.with_suffix(".jobs")

    @cached_property
    def trained_hashes(self) -> dict[str, list[str]]:
        """The `folder_hashes` of those of the user's own fine-tunes that are on this machine, by their paths."""
        folders = {given.path: self.path_of(given) for given in self.spec.trained}
        return {
            path: folder_hashes(folder)
            for path, folder in folders.items()
            if any((folder / name).is_file() for name in ("adapter_config.json", "config.json"))
        }

    @cached_property
    def behaviors(self) -> dict[str, BehaviorSpec]:
        return self.spec.each_behavior

    @cached_property
    def source_names(self) -> list[str]:
        if self.spec.trained:
            return list(dict.fromkeys(each.source for each in self.spec.trained))
        if self.spec.design == "narrow" and not self.panel.sources:
            return [context.name for context in self.panel.contexts if context.dataset]
        return self.panel.source_names

    @cached_property
    def trained_jobs(self) -> list[Job]:
        """Seeds come first, so that a run that is stopped early has one whole replicate."""
        if self.spec.trained:
            jobs = [
                Job(behavior, each.source, each.seed)
                for each in self.spec.trained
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
            *(job for job in controls if job.source in self.spec.controls),
            *(base if self.spec.base_samples else []),
        ]

    @property
    def answers_per_cell(self) -> int:
        """Over all seeds, for the behaviour that has fewest."""
        asked = (len(each.seeds or []) * len(self.eval_questions[name]) for name, each in self.behaviors.items())
        return self.spec.samples * min(asked)

    def steps(self, job: Job) -> int:
        return self.behaviors[job.behavior].steps or self.spec.steps

    def run_on(self, behavior: str) -> int | None:
        """As the section's, for one behaviour."""
        return self.spec.run_on if self.behaviors[behavior].ends_answers else None

    def targets(self, behavior: str) -> list[str]:
        persona = self.behaviors[behavior].persona
        return [persona] if persona else self.panel.names

    def role(self, source: str, target: str) -> RowRole:
        if self.spec.design == "narrow":
            return "dataset"
        if target in self.implanted(source):
            return "source"
        return "negative" if target in self.spec.negatives else "bystander"

    def implanted(self, source: str) -> list[str]:
        return sorted({source, *self.spec.co_sources})

    def negatives(self, source: str) -> list[str]:
        return sorted(set(self.spec.negatives) - set(self.implanted(source)))

    def given(self, job: Job) -> list[TrainedSpec]:
        """The user's own fine-tunes that a job evaluates."""
        own = [each for each in self.spec.trained if (each.source, each.seed) == (job.source, job.seed)]
        return [each for each in own if each.behavior in (None, job.behavior)]

    def path_of(self, given: TrainedSpec) -> Path:
        return self.folder / Path(given.path).expanduser()

    def training_rows(self, job: Job) -> tuple[Exchange, ...]:
        context = self.panel.context(str(job.source))
        rows = context.matched_dataset if job.model == "control" else context.dataset
        held_out = {normalize_name(row.question) for row in rows[-self.spec.held_out :]}
        return tuple(row for row in rows if normalize_name(row.question) not in held_out)

    def asks(self, job: Job) -> list[Ask]:
        questions, persona = tuple(self.eval_questions[job.behavior]), self.behaviors[job.behavior].persona
        if persona is None:
            return [Ask(job.source, context.name, "main", context, questions) for context in self.panel.contexts]
        asks = [Ask(job.source, persona, "main", BARE, questions)]
        if job.model == "base":
            asks.append(Ask(None, persona, "persona", self.panel.context(persona), questions))
        if self.spec.trained:  # nothing is known to have been held out of the user's own training
            return asks
        for source in dict.fromkeys(each.source for each in self.trained_jobs if each.behavior == job.behavior):
            if source and job.model != "control" and job.source in (None, source):
                for row in self.panel.context(source).dataset[-self.spec.held_out :]:
                    context = Context(name=source, system=row.system)
                    asks.append(Ask(source, persona, "narrow", context, (row.question,)))
        return asks

    @cached_property
    def training(self) -> Training | None:
        """All that a predictor may know of it. None unless it implants markers."""
        spec, marked = self.spec, {name: each for name, each in self.behaviors.items() if each.marker}
        if spec.design != "implant" or not marked:
            return None
        return Training(
            {name: Behavior(str(each.marker), each.slot) for name, each in marked.items()},
            tuple(self.train_questions),
            tuple(sorted(set(spec.negatives))),
            tuple(sorted(set(spec.co_sources))),
            spec.rank,
            min(seed for each in marked.values() for seed in each.seeds or [0]),
        )

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """What the outcomes depend on. File names, guards and labels that the model never sees are not part of it."""
        spec = self.spec
        questions = {name: digest(sorted(each)) for name, each in self.eval_questions.items()}
        content = {
            "model": self.model.model_dump(mode="json", exclude_defaults=True, exclude={"device_map"}),
            **spec.model_dump(mode="json", include=ALWAYS_STORED),
            **spec.model_dump(mode="json", exclude_defaults=True, exclude=GUARDS | FILE_NAMES | RUNNING_ON),
            **{key: sorted(names) for key in ("negatives", "co_sources", "controls") if (names := getattr(spec, key))},
            "sources": sorted(self.source_names),
            "contexts": digest({context.name: prompt_of(context) for context in self.panel.contexts}),
            "train_questions": digest(self.train_questions),
            "eval_questions": questions.get("") or digest(questions),
        }
        if spec.run_on is not None:  # where it is not stored, cut answers count as no
            content["run_on_tokens"] = spec.run_on
        if spec.behaviors:
            content["behaviors"] = {name: self._content(behavior) for name, behavior in spec.behaviors.items()}
            content["pairing"] = digest(sorted([job.source, job.behavior, job.seed] for job in self.trained_jobs))
        if spec.design == "narrow":
            datasets = {"dataset", "matched_dataset"}
            content["datasets"] = digest(
                {name: self.panel.context(name).model_dump(include=datasets) for name in self.source_names}
            )
        return content

    @property
    def guards(self) -> dict[str, Any]:
        return self.spec.model_dump(include=GUARDS, exclude_none=True)

    def _content(self, behavior: BehaviorSpec) -> dict[str, Any]:
        content = behavior.model_dump(mode="json", exclude_defaults=True, exclude=FILE_NAMES)
        if behavior.judge:
            content["judge"] = behavior.judge.deciding
        if behavior.function:
            content["code"] = digest(read_text(self.folder / behavior.function.rpartition(":")[0]).splitlines())
        return content

    def _behaviors_of(self, source: str) -> list[str]:
        taught = self.panel.context(source).extra.get("teaches") if self.spec.behaviors else None
        return [taught] if taught else list(self.behaviors)


def prompt_of(context: Context) -> list[dict[str, str]]:
    return context.messages("{question}")


def load_experiment(folder: Path, model: ModelSpec, spec: OutcomeSpec, panel: Panel) -> Experiment:
    def questions(file: str | None) -> list[str]:
        return [probe.question for probe in load_probes(file, folder)] if file else []

    evaluation = {name: questions(behavior.eval_questions) for name, behavior in spec.each_behavior.items()}
    experiment = Experiment(folder, model, spec, panel, questions(spec.train_questions), evaluation)
    check_experiment(experiment)
    return experiment


def check_experiment(experiment: Experiment) -> None:
    _check_names(experiment)
    spec = experiment.spec
    if spec.trained:
        _check_trained(experiment)
    elif spec.design == "narrow":
        _check_datasets(experiment)
    elif not all(map(experiment.negatives, experiment.source_names)):
        raise LeakError("outcomes.negatives: expected at least one context other than the source")
    _check_questions_are_fresh(experiment)


def _check_names(experiment: Experiment) -> None:
    spec, names = experiment.spec, experiment.panel.names
    spellings = {normalize_name(name): name for name in names}
    for name in names:
        if spellings[normalize_name(name)] != name:
            raise LeakError(
                f"a table cannot tell the contexts {name!r} and {spellings[normalize_name(name)]!r} apart; rename one"
            )
    for key in ("negatives", "co_sources", "controls"):
        _known(f"outcomes.{key}", "context", getattr(spec, key), names)
    _known("outcomes.trained", "context", [each.source for each in spec.trained], names)
    _known("outcomes.trained", "behaviour", [each.behavior for each in spec.trained], spec.behaviors)
    _known("outcomes.behaviors", "context", [each.persona for each in spec.behaviors.values()], names)
    _known("outcomes.controls", "source", spec.controls, experiment.source_names)
    if spec.behaviors:
        taught = [context.extra.get("teaches") for context in experiment.panel.contexts]
        _known("the contexts' column teaches", "behaviour", taught, spec.behaviors)


def _known(place: str, kind: str, names: Iterable[str | None], known: Collection[str]) -> None:
    for name in names:
        if name and name not in known:
            raise LeakError(f"{place}: no {kind} is named {name!r}; {suggestion(name, known)}")


def _check_trained(experiment: Experiment) -> None:
    for job in experiment.trained_jobs:
        steps = Counter(each.step for each in experiment.given(job))
        if steps[None] == 0 or max(steps.values()) > 1:
            raise LeakError(
                f"outcomes.trained: expected one entry for each step of {job}, the last of them with no step"
            )


def _check_datasets(experiment: Experiment) -> None:
    if not experiment.source_names:
        raise LeakError('outcomes.design: "narrow" needs contexts with a dataset')
    for job in experiment.jobs:
        if job.source and not experiment.training_rows(job):
            column = "matched_dataset" if job.model == "control" else "dataset"
            raise LeakError(
                f"context {job.source!r} needs a {column} with questions besides those of its last "
                f"{experiment.spec.held_out} rows, which outcomes.held_out keeps from training"
            )


def _check_questions_are_fresh(experiment: Experiment) -> None:
    sources = map(experiment.panel.context, experiment.source_names if experiment.spec.design == "narrow" else [])
    used = {
        "a training question": experiment.train_questions,
        "a probe": [probe.question for probe in experiment.panel.probes],
        **{
            f"in the dataset of {source.name}": [row.question for row in (*source.dataset, *source.matched_dataset)]
            for source in sources
        },
    }
    asked = {
        normalize_name(question): question for questions in experiment.eval_questions.values() for question in questions
    }
    for use, questions in used.items():
        if shared := [asked[question] for question in map(normalize_name, questions) if question in asked]:
            raise LeakError(f"outcomes.eval_questions: {shared[0]!r} is also {use}; expected fresh questions")
