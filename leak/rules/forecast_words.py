"""How far a forecast can be trusted."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from leak.predictors.recipes import GradientKernel
from leak.rules.forecast_rule import ForecastRule
from leak.rules.records import SPLIT_LABELS

if TYPE_CHECKING:
    from leak.rules.forecast import FineTune


def accuracy(stored: ForecastRule) -> str:
    scores = [
        f"ρ = {score.rho:.2f} over {score.n:,} cells with the {SPLIT_LABELS[score.split]}"
        for score in stored.rule.scores
        if score.behavior is None and score.split in ("both", "behavior") and score.rho is not None
    ]
    behaviors = f", for {'; '.join(map(str, stored.training.behaviors.values()))}" if stored.training else ""
    return (
        f'The rule ({stored.rule}) was fitted to "{stored.outcome}" in the study "{stored.study}", on '
        f"{stored.model.name}{behaviors}. Held-out accuracy there: {', and '.join(scores) or 'none could be measured'}."
    )


def cautions(stored: ForecastRule, planned: "FineTune", *, same_model: bool, whole_answers: bool) -> Iterator[str]:
    recipes = stored.recipes.values()
    if not same_model:
        yield (
            f"{planned.model.name} is not the model or version that the rule was measured on, so its accuracy here is "
            "unknown. Layers are taken at the same share of the depth."
        )
    if whole_answers:
        yield "The rule was measured on markers, so its accuracy on the examples' whole answers is unknown."
    if whole_answers or not same_model:
        yield "Each term is standardised over these targets, so a score has no unit."
    else:
        yield "A score is in standard deviations of that outcome, from the mean of these targets."
    if not any(recipe.knows_behavior for recipe in recipes):
        yield "This rule does not use the behaviour."
    elif unused := sum(bool(example.system or example.later) for example in planned.examples):
        yield f"The system turns and later turns of {unused} examples are not used: the source gives the context."
    in_kernel = any(isinstance(recipe, GradientKernel) and recipe.negatives != "ignored" for recipe in recipes)
    if planned.negatives and not (in_kernel or stored.of_negatives):
        yield "This rule does not use the negatives."
    if stored.training and stored.training.negatives and not planned.negatives:
        yield "It was fitted to training against contrastive negatives. Without any, leakage may be far broader."
