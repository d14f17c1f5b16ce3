"""The columns that a study's recipes give."""

from collections.abc import Iterable
from functools import cached_property

from leak.errors import LeakError
from leak.predictors.in_context import narrow_and_broad
from leak.predictors.measure import Measured, Measurer
from leak.predictors.plan import every_row
from leak.predictors.recipes import InContextCosine, Recipe
from leak.predictors.records import Provenance
from leak.predictors.training import required, training_of
from leak.study.load import Study
from leak.tables.columns import Column
from leak.tables.names import fold


class MeasuredColumns:
    """By folded name. Without a measurer they have their keys and no values."""

    def __init__(self, study: Study, measurer: Measurer | None) -> None:
        self.recipes = {fold(name): recipe for name, recipe in study.spec.measured_predictors.items()}
        self.measurer = measurer
        self._study = study
        self._measured: dict[str, Measured] = {}

    def measure(self, names: Iterable[str]) -> None:
        wanted = set(names) - set(self._measured)
        recipes = {name: recipe for name, recipe in self.recipes.items() if name in wanted}
        if recipes and self.measurer:
            self._measured |= self.measurer.of_study(self._study, recipes)

    def column(self, name: str) -> Column:
        self.measure([name])
        frame = (self._measured.get(name) or self.planned(name)).frame
        return Column(name, frame.drop(columns="value"), frame["value"])

    def planned(self, name: str) -> Measured:
        """The column's rows, with no values."""
        try:
            return Measured(every_row(**self._keys(self.recipes[fold(name)])).assign(value=float("nan")), None)
        except LeakError as error:
            raise type(error)(f"predictors.{name}: {error}") from None

    def provenance(self, name: str) -> Provenance | None:
        return self._measured[name].provenance if name in self._measured else None

    @cached_property
    def sole_broad_persona(self) -> str | None:
        recipes = [recipe for recipe in self.recipes.values() if isinstance(recipe, InContextCosine)]
        targets = {target for recipe in recipes for target in self._keys(recipe)["target"]}
        return targets.pop() if len(targets) == 1 else None

    def _keys(self, recipe: Recipe) -> dict[str, list[str]]:
        panel = self._study.panel
        if isinstance(recipe, InContextCosine):
            sources, targets = ([context.name for context in side] for side in narrow_and_broad(recipe, panel))
            return {"source": sources, "target": targets}
        behaviors = required(training_of(self._study)).keys if recipe.knows_behavior else {}
        return {"source": panel.source_names, "target": panel.names, **behaviors}
