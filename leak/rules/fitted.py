"""A rule fitted on a whole study, small enough to store and to forecast with."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from leak.core.base import Stored
from leak.core.errors import LeakError
from leak.core.rows import SIDES, row_names
from leak.core.wording import listed
from leak.results.contests import Score
from leak.results.decisions import Compare
from leak.rules.cross_validation import select_rule
from leak.rules.features import FeatureMatrix
from leak.rules.fitting import FoldSums
from leak.rules.folds import Hidden
from leak.rules.spec import Candidate, to_default
from leak.rules.sums import CellGrid
from leak.rules.terms import Term, with_distances_to_default
from leak.stats.ranks import Floats


class WeightedTerm(Term):
    """A term with its fitted coefficient."""

    coefficient: float  # per unit of the transformed column
    standardised: float  # per standard deviation of it


class FittedRule(Stored):
    """A rule with its terms chosen and weighted."""

    format: Literal[1] = 1
    name: str
    formula: str
    outcome: str
    terms: list[WeightedTerm]
    penalty: float
    default_context: str | None = None
    to_default: list[str] = []  # the columns whose value against the default context is a term
    scores: list[Score] = []  # held out, of the whole procedure that chose and fitted it
    compare: Compare = "pooled"  # how those were ranked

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
            rows = listed(list(row_names(features)[~known]))
            raise LeakError(f"the rule needs {listed([term.column for term in self.terms])}; one is blank for {rows}")
        return scores


def fit_best(features: FeatureMatrix, candidates: Sequence[Candidate], outcome: str) -> FittedRule:
    """The rule that all the fitted cells favour, with the choices that they make for it."""
    return fit_each(features, candidates, outcome)[-1]


def fit_each(features: FeatureMatrix, candidates: Sequence[Candidate], outcome: str) -> list[FittedRule]:
    """Each rule, and then the favourite again."""
    training = FoldSums(CellGrid(features), Hidden.nothing(features))
    fits = [training.fit(each) for each in candidates]
    rules = [
        FittedRule(
            name=each.rule.name,
            formula=each.rule.formula,
            outcome=outcome,
            terms=[
                WeightedTerm(
                    **dict(features.terms[term]), coefficient=slope / features.spreads[term], standardised=slope
                )
                for term, slope in zip(fit.chosen[0], fit.coefficients[0], strict=True)
            ],
            penalty=fit.penalty[0],
        )
        for each, fit in zip(candidates, fits, strict=True)
    ]
    return [*rules, rules[select_rule(candidates, fits)[0]]]
