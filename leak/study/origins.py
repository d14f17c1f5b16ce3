"""Where a column comes from, in the report's words."""

from leak.outcomes.recipe import OutcomeSpec
from leak.predictors.recipes import CentroidRecipe, Recipe
from leak.study.schema import ColumnSpec


def origin_in_words(spec: ColumnSpec, recipe: Recipe | None, files: list[str], outcomes: OutcomeSpec | None) -> str:
    """Of a column that is not awaited."""
    if isinstance(recipe, CentroidRecipe) and files:
        centring = "less their mean" if recipe.center == "panel" else "not centred"
        return f"computed from the centroids saved in {files[0]}, {centring}"
    if recipe:
        return "measured on the base model" if recipe.needs_model else "computed from the prompts"
    origin = "read from " + " and ".join(files)
    if spec.seeds:
        origin = f"the mean over seeds of {', '.join(spec.seeds)}, {origin}"
    elif spec.count:
        origin = f"{spec.count} out of {spec.total}, {origin}"
    if outcomes and outcomes.file in files:
        origin += f", which leak outcomes wrote. {outcomes.in_words}"
    return origin
