"""From recipes to columns. torch is imported only when something is not in the cache."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from leak.base import KEYS, Progress
from leak.errors import LeakError, Unavailable
from leak.predictors import recipes as kinds
from leak.predictors.behavioral import plan_behavior_prior, plan_gradient_kernel
from leak.predictors.cache import Cache, Entry, cache_key, pack, unpack
from leak.predictors.centroids import activation_needs, centroids, plan_centroid_cosine
from leak.predictors.gaussian import plan_gaussian_kl
from leak.predictors.holder import ModelHolder
from leak.predictors.in_context import plan_embedding_cosine, plan_in_context_cosine
from leak.predictors.one_sided import plan_centroid_norm, plan_from_context
from leak.predictors.outputs import plan_base_logp, plan_divergence
from leak.predictors.plan import Plan
from leak.predictors.rank_one import plan_rank_one
from leak.predictors.readings import Readings
from leak.predictors.recipes import ModelSpec, Recipe
from leak.predictors.records import Provenance
from leak.predictors.text_controls import text_control
from leak.predictors.training import Training, required, training_of
from leak.study.load import Study
from leak.study.stimuli import Panel

if TYPE_CHECKING:
    from leak.engine.model import LanguageModel
    from leak.predictors.passes import Passes


@dataclass(frozen=True)
class Measured:
    frame: (
        pd.DataFrame
    )  # source, target, perhaps behavior, value; self pairs included, and NaN where the value does not exist
    provenance: Provenance | None  # None where no model was needed


class Measurer:
    """One per process. It keeps at most one model loaded."""

    def __init__(self, progress: Progress | None = None, require_gpu: bool = False) -> None:
        self._progress: Progress = progress or (lambda *_: None)
        self._holder = ModelHolder(self._progress, require_gpu)

    def columns(
        self,
        model: ModelSpec | None,
        panel: Panel,
        recipes: Mapping[str, Recipe],
        *,
        folder: Path,
        training: Training | None = None,
    ) -> dict[str, Measured]:
        measured, plans = {}, {}
        for name, recipe in recipes.items():
            with _blaming(name):
                if not panel.contexts:
                    raise LeakError("it needs panel.contexts")
                if isinstance(recipe, kinds.TextRecipe):
                    measured[name] = Measured(text_control(recipe, panel), None)
                elif model is None:
                    raise LeakError("it needs a [model] section")
                else:
                    plans[name] = plan_for(recipe, panel, training)
        if model is not None and plans:
            measured |= self._measure(model, panel, recipes, plans, folder, training)
        return {name: measured[name] for name in recipes}

    def of_study(self, study: Study, recipes: Mapping[str, Recipe]) -> dict[str, Measured]:
        training = training_of(study) if any(recipe.knows_behavior for recipe in recipes.values()) else None
        return self.columns(study.spec.model, study.panel, recipes, folder=study.folder, training=training)

    def centroids(self, model: ModelSpec, panel: Panel, recipe: kinds.Cosine, *, folder: Path) -> pd.DataFrame:
        """The vectors that this cosine compares, a row per context."""
        if not panel.contexts:
            raise LeakError("centroids need panel.contexts")
        with _blaming("centroids"):
            needs = activation_needs(recipe, panel)
        identity = _identity(model, self._holder.revision(model, folder))
        readings = self._readings(model, folder, identity)
        if readings.unmet(needs):
            with self._working(model, panel, identity):
                readings = self._readings(model, folder, identity)  # another process may have done it meanwhile
                readings.gather(needs)
        return pd.DataFrame(centroids(recipe, needs, readings), index=pd.Index(panel.names, name="name"))

    def model(self, spec: ModelSpec, *, folder: Path) -> "LanguageModel":
        """The model that measures, so it must not be changed. Under xdist its device is held until `release`."""
        identity = _identity(spec, self._holder.revision(spec, folder))
        self._holder.take_turn(spec)
        return self._holder.load(spec, folder, identity)

    def release(self) -> None:
        self._holder.end_turn()

    def close(self) -> None:
        """Free the model's memory."""
        self._holder.unload()
        self._holder.end_turn()

    def _measure(
        self,
        model: ModelSpec,
        panel: Panel,
        recipes: Mapping[str, Recipe],
        plans: dict[str, Plan],
        folder: Path,
        training: Training | None,
    ) -> dict[str, Measured]:
        revision = self._holder.revision(model, folder)
        identity, content, cache = _identity(model, revision), cache_key(panel.model_dump(mode="json")), Cache()
        keys = {name: cache_key(identity, "column", content, *_inputs(recipes[name], training)) for name in plans}
        entries = {name: cache.load(key) for name, key in keys.items()}
        if not all(entries.values()):
            with self._working(model, panel, identity):
                # Another process may have measured them while this one waited.
                entries = {name: entry or cache.load(keys[name]) for name, entry in entries.items()}
                missing = [name for name, entry in entries.items() if not entry]
                readings = self._readings(model, folder, identity)
                with _blaming(", ".join(missing)):
                    readings.gather(need for name in missing for need in plans[name].needs)
                for name in missing:
                    with _blaming(name):
                        entries[name] = _entry(plans[name], readings)
                    cache.save(keys[name], entries[name])
        known = {"model": model.name, "revision": revision, "dtype": model.dtype, "panel": panel.names}
        return {name: _measured(entry, known) for name, entry in entries.items()}

    @contextmanager
    def _working(self, model: ModelSpec, panel: Panel, identity: str) -> Iterator[None]:
        # The device first: a worker that holds one through the `model` fixture may want this lock next.
        with self._holder.turn(model), Cache().lock(cache_key(identity, panel.names)):
            yield

    def _readings(self, model: ModelSpec, folder: Path, identity: str) -> Readings:
        def load() -> "Passes":
            loaded = self._holder.load(model, folder, identity)
            from leak.predictors.passes import Passes

            return Passes(loaded)

        return Readings(identity, load, Cache(), self._progress)


def side_by_side(columns: Mapping[str, Measured]) -> pd.DataFrame:
    """One table. A column that does not know the behaviour is repeated for each."""
    table = pd.concat([each.frame[["source", "target"]] for each in columns.values()]).drop_duplicates()
    for name, each in columns.items():
        table = table.merge(each.frame.rename(columns={"value": name}), how="left")
    return table[[*(key for key in KEYS if key in table), *columns]]


def plan_for(recipe: Recipe, panel: Panel, training: Training | None = None) -> Plan:
    match recipe:
        case kinds.RankOne():
            return plan_rank_one(recipe, panel, training)
        case kinds.CentroidNorm():
            return plan_centroid_norm(recipe, panel)
        case kinds.FromContext():
            return plan_from_context(recipe, panel, plan_for)
        case kinds.BehaviorPrior():
            return plan_behavior_prior(recipe, panel, required(training))
        case kinds.GradientKernel():
            return plan_gradient_kernel(recipe, panel, required(training))
        case kinds.CentroidRecipe():
            return plan_centroid_cosine(recipe, panel)
        case kinds.DivergenceRecipe():
            return plan_divergence(recipe, panel)
        case kinds.InContextCosine():
            return plan_in_context_cosine(recipe, panel)
        case kinds.GaussianKL():
            return plan_gaussian_kl(recipe, panel)
        case kinds.BaseLogP():
            return plan_base_logp(recipe, panel)
    return plan_embedding_cosine(panel)


def _inputs(recipe: Recipe, training: Training | None) -> list[object]:
    return [recipe.model_dump(mode="json"), *([asdict(required(training))] if recipe.knows_behavior else [])]


def _identity(model: ModelSpec, revision: str) -> str:
    """Everything about the model that can change a number. Its name and its device are not part of that."""
    return cache_key(revision, model.model_dump(exclude={"name", "revision", "device_map"}), version("transformers"))


def _entry(plan: Plan, readings: Readings) -> Entry:
    column = plan.compute(readings)
    return {
        "value": column.frame["value"].to_numpy(),
        "pairs": pack(column.frame.drop(columns="value").to_dict("list")),
        "provenance": pack({"recipe": column.words, "prompt": column.prompt and column.prompt.model_dump()}),
    }


def _measured(entry: Entry, known: Mapping[str, object]) -> Measured:
    frame = pd.DataFrame({**unpack(entry["pairs"]), "value": entry["value"]})
    return Measured(frame, Provenance.model_validate({**known, **unpack(entry["provenance"])}))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except LeakError as error:
        raise LeakError(f"cannot measure {name}: {error}") from error
