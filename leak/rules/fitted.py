"""A rule fitted on a whole study, small enough to store and to forecast with."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from leak.base import Record
from leak.errors import LeakError
from leak.rules.board import Board
from leak.rules.fitting import Training
from leak.rules.heats import favourite
from leak.rules.records import Score
from leak.rules.spec import Entered, to_default
from leak.rules.terms import Term, with_distances_to_default
from leak.stats.design import row_labels
from leak.stats.ranks import Floats
from leak.stats.wording import listed
from leak.tables.columns import SIDES


class WeightedTerm(Term):
    coefficient: float  # per unit of the transformed column
    standardised: float  # per standard deviation of it


class FittedRule(Record):
    format: Literal[1] = 1
    name: str
    formula: str
    outcome: str
    terms: list[WeightedTerm]
    penalty: float
    default_context: str | None = None
    to_default: list[str] = []  # the columns whose value against the default context is a term
    scores: list[Score] = []  # held out, of the whole procedure that chose and fitted it

    def __str__(self) -> str:
        text = " ".join(f"{term.standardised:+.2f} {term}" for term in self.terms)
        return f"{self.name}: {text}"

    @property
    def columns(self) -> list[str]:
        """What `predict` must be given."""
        measured = {to_default(side, name): name for name in self.to_default for side in SIDES}
        return list(dict.fromkeys(measured.get(term.column, term.column) for term in self.terms))

    def predict(self, features: pd.DataFrame) -> Floats:
        """Each row's leakage in standard deviations of the outcome, up to one constant for each behaviour.

        With `to_default`, the rows must include the default context as a source or as a target of every context.
        """
        features = with_distances_to_default(features, self.to_default, self.default_context)
        scores: Floats = np.sum([term.coefficient * term.of(features) for term in self.terms], axis=0)
        if not (known := np.isfinite(scores)).all():
            rows = listed(list(row_labels(features)[~known]))
            raise LeakError(f"the rule needs {listed([term.column for term in self.terms])}; one is blank for {rows}")
        return scores


def fit_best(board: Board, entrants: Sequence[Entered], outcome: str) -> FittedRule:
    """The rule that all the fitted cells favour, with the choices that they make for it."""
    return fit_each(board, entrants, outcome)[-1]


def fit_each(board: Board, entrants: Sequence[Entered], outcome: str) -> list[FittedRule]:
    """Each rule, and then the favourite again."""
    training = Training(board, board.fitted[None])
    fits = [training.fit(each) for each in entrants]
    rules = [
        FittedRule(
            name=each.rule.name,
            formula=each.rule.formula,
            outcome=outcome,
            terms=[
                WeightedTerm(**dict(board.terms[term]), coefficient=slope / board.spreads[term], standardised=slope)
                for term, slope in zip(fit.chosen[0], fit.coefficients[0], strict=True)
            ],
            penalty=fit.penalty[0],
        )
        for each, fit in zip(entrants, fits, strict=True)
    ]
    return [*rules, rules[favourite(entrants, fits)[0]]]
