"""The cosines of a study whose centroids come from a file."""

import numpy as np
import pandas as pd

from leak.errors import LeakError
from leak.predictors.centroids import centred, centroid_cosines, check_trained
from leak.predictors.measure import Measured
from leak.predictors.plan import pairs
from leak.predictors.recipes import Cosine
from leak.predictors.saved import read_centroids
from leak.study.load import Study
from leak.study.stimuli import Context, Panel

DECIMALS = 12  # a registration holds the values, and another processor may differ in their last bits


def saved_centroids(study: Study, recipe: Cosine) -> pd.DataFrame:
    """The vectors of the study's file that this cosine compares, a row per context."""
    if study.spec.centroids is None:
        raise LeakError(f"{study.path} has no [centroids] section")
    if idle := recipe.model_dump(exclude_defaults=True, include={"probes", "position"}):
        raise LeakError(f"{min(idle)} does not apply to saved centroids")
    saved = read_centroids(study.spec.centroids, study.folder)
    layers = {each.layer for each in study.spec.saved_predictors.values()}
    if None in saved.layers and "layer" in recipe.model_fields_set and recipe.layer not in layers:
        raise LeakError(f"{saved.path} is one matrix, of layer {min(layers)}, and has no layer {recipe.layer}")
    return pd.DataFrame(centred(recipe, saved.at(recipe.layer)), index=pd.Index(saved.names, name="name"))


def saved_cosines(study: Study) -> dict[str, Measured]:
    spec, recipes = study.spec, study.spec.saved_predictors
    if spec.centroids is None:
        return {}
    saved = read_centroids(spec.centroids, study.folder)
    said = {recipe.layer if "layer" in recipe.model_fields_set else None for recipe in recipes.values()}
    if None in saved.layers and (len(said) > 1 or None in said):
        raise LeakError(f"{saved.path} is one matrix and does not say of which layer; give each cosine that `layer`")
    panel = Panel(
        contexts=tuple(Context(name=name) for name in saved.names),
        sources=tuple(map(saved.spelling, spec.panel.sources)),
        trained=tuple(map(saved.spelling, spec.panel.trained)),
    )
    columns = {}
    for name, recipe in recipes.items():
        try:
            check_trained(recipe, panel)
            points = centred(recipe, saved.at(recipe.layer))
            if not (pointing := np.asarray(points.any(axis=1))).all():
                raise LeakError(f"the centroid of {saved.names[pointing.argmin()]!r} is zero, so it has no cosine")
        except LeakError as error:
            raise LeakError(f"predictors.{name}: {error}") from None
        columns[name] = Measured(pairs(panel, centroid_cosines(recipe, points, panel)[0].round(DECIMALS)), None)
    return columns
