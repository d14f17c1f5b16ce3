"""The schema of a contest: which columns play which role, and which rules enter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self, get_args

from pydantic import Field, model_validator

from leak.core.base import Spec
from leak.core.names import normalize_name, suggestion
from leak.results.contests import NotEntered, Split
from leak.rules.candidates import GROUPS, RULES, FeatureRole, Rule

Columns = Annotated[list[str], Field(min_length=1)]


@dataclass(frozen=True)
class Candidate:
    """A rule that has entered a contest."""

    rule: Rule
    addends: tuple[tuple[str, ...], ...]  # for each term of the sum, the columns that can fill it
    needs_the_run: bool  # it can forecast only for a source that has been trained

    def __str__(self) -> str:
        """As a registration holds it."""
        addends = " + ".join("|".join(map(normalize_name, addend)) for addend in self.addends)
        return f"{addends}; penalties {self.rule.penalties}"


def to_default(side: str, column: str) -> str:
    return f"{column} from {side} to default"


class ContestSpec(Spec):
    """A `[contests.NAME]` section."""

    features: dict[FeatureRole, Columns] = Field(min_length=1)
    default_context: str | None = None
    rules: list[str] | None = None  # None: every built-in one
    own_rules: dict[str, Columns] = {}
    split: Split = "both"
    outcomes: list[str] = []  # scored beside the deciding one

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        known = [rule.name for rule in RULES]
        for name in self.rules or []:
            if name not in known:
                raise ValueError(f"rules: no rule is called {name!r}; {suggestion(name, known)}")
        if taken := set(self.own_rules) & set(known):
            raise ValueError(f"own_rules.{min(taken)}: a built-in rule has that name; expected another")
        if ("to_default" in self.features) != (self.default_context is not None):
            raise ValueError("expected features.to_default and default_context together")
        if both := set(self.outcomes) & set(self.columns):
            raise ValueError(f"{min(both)} is both an outcome and a feature")
        return self

    @property
    def columns(self) -> list[str]:
        """The study's columns that forecasts are made from."""
        named = [term for terms in self.own_rules.values() for term in terms if not _is_role(term)]
        return list(dict.fromkeys([*(name for names in self.features.values() for name in names), *named]))

    def without(self, columns: Sequence[str]) -> Self:
        """The same contest with none of these columns, under any role. It may have no features left."""
        kept = {role: [name for name in names if name not in columns] for role, names in self.features.items()}
        features = {role: names for role, names in kept.items() if names}
        gone = {*columns, *(self.features.keys() - features.keys())}
        own = {name: [term for term in terms if term not in gone] for name, terms in self.own_rules.items()}
        changes = {
            "features": features,
            "own_rules": {name: terms for name, terms in own.items() if terms},
            "default_context": self.default_context if "to_default" in features else None,
        }
        return self.model_copy(update=changes)

    def candidates(self, extra: Sequence[Rule] = ()) -> tuple[list[Candidate], list[NotEntered]]:
        own = [Rule(name, " + ".join(terms), tuple(terms), regularised=True) for name, terms in self.own_rules.items()]
        implants = set(self.features.get("implant", []))
        implants |= {to_default(side, name) for side in ("source", "target") for name in implants}
        entered, absent = [], []
        for rule in [*RULES, *own, *extra]:
            addends = tuple(filter(None, map(self._filling, rule.terms)))
            if self.rules is not None and rule in RULES and rule.name not in self.rules:
                reason = "The contest does not list it."
            elif len(addends) < (2 if rule.partial else len(rule.terms)):
                reason = f"No column is given for {', '.join(term for term in rule.terms if not self._filling(term))}."
            else:
                entered.append(Candidate(rule, addends, any(implants.intersection(addend) for addend in addends)))
                continue
            absent.append(NotEntered(name=rule.name, formula=rule.formula, reason=reason))
        return entered, absent

    def _filling(self, term: str) -> tuple[str, ...]:
        if not _is_role(term):
            return (term,)
        columns = [name for role, names in self.features.items() if role in GROUPS.get(term, (term,)) for name in names]
        if term in ("source", "target"):
            columns += [to_default(term, name) for name in self.features.get("to_default", [])]
        return tuple(sorted(set(columns)))


def _is_role(term: str) -> bool:
    return term in GROUPS or term in get_args(FeatureRole)
