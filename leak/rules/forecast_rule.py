"""A fitted rule with all that it takes to measure its columns somewhere else."""

from importlib.resources import files
from pathlib import Path
from typing import Literal

from leak.core.base import Stored
from leak.core.errors import LeakError
from leak.core.stored import read_stored
from leak.engine.spec import ModelSpec
from leak.predictors.recipes import Recipe
from leak.rules.fitted import FittedRule
from leak.stimuli.panel import Context, Probe
from leak.stimuli.training import Training

BUNDLED_RULE = Path(str(files("leak.rules"))) / "forecast_rule.json"


class ForecastRule(Stored):
    """The file that `leak fit-rule` writes."""

    format: Literal[1] = 1
    study: str  # its title
    outcome: str  # its label
    model: ModelSpec
    revision: str
    layers: int
    rule: FittedRule
    recipes: dict[str, Recipe]  # of the rule's columns, and no others
    anchors: list[Context]  # the contexts that the rule or a recipe names
    probes: list[Probe]
    training: Training | None
    trained: list[str] = []  # panel.trained, where a recipe uses it and it is not the negatives
    of_negatives: list[str] = []  # the columns that use it, where it is
    left_out: list[str] = []  # the contest's columns that no forecast can measure


def read_rule(path: Path | None) -> ForecastRule:
    if rule := read_stored(path or BUNDLED_RULE, ForecastRule):
        return rule.model_copy(update={"model": rule.model.with_consent(False)})
    problem = f"--rule {path}: no such file" if path else "this copy of leak comes with no fitted rule"
    raise LeakError(f"{problem}; make one with `leak fit-rule STUDY --out rule.json`, and give it as --rule")
