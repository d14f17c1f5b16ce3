"""A study's entries as cases, each with an id that stays the same when entries move."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from leak.errors import LeakError
from leak.hashing import digest
from leak.study.entries import Entry
from leak.study.load import Study
from leak.study.schema import CLAIMS
from leak.tables.names import fold

WORDING = {"id", "description", "caveats"}


@dataclass(frozen=True, eq=False)
class Case:
    study: Study
    claim: str
    name: str
    entry: Entry

    @property
    def key(self) -> str:
        """What the study's registration and record know the case by."""
        return f"{self.claim}/{self.name}"

    @property
    def parameter(self) -> str:
        """The pytest id, respelt where `-k js_subsumes` would otherwise pick a case of another claim."""
        parameter = f"{self.study.name}/{self.name}"
        for other in {*CLAIMS, *self.study.spec.own_claims} - {self.claim}:
            for first, second in pairwise(other.split("_")):
                parameter = re.sub(f"(?i)(?<={first})_(?={second})", "-", parameter)
        return parameter

    @property
    def id(self) -> str:
        return f"{self.claim}[{self.parameter}]"


def cases_of(study: Study) -> list[Case]:
    cases = []
    for claim, entries in study.spec.claims.items():
        for entry in entries:
            name = entry.id or _default_name(entry)
            namesakes = [each for each in entries if each is not entry and not each.id and _default_name(each) == name]
            # The plainest keeps the bare name, so that adding a variation of an entry does not rename it.
            if not entry.id and any(len(_settings(each)) <= len(_settings(entry)) for each in namesakes):
                name += "-" + digest(_settings(entry))[:6]
            cases.append(Case(study, claim, name, entry))
    for case_id, count in Counter(case.id for case in cases).items():
        if count > 1:
            raise LeakError(f"{study.path}: claims: {count} entries are {case_id}; expected a different id on each")
    return cases


def _settings(entry: Entry) -> dict[str, object]:
    return entry.model_dump(mode="json", exclude_defaults=True, exclude=WORDING)


def _default_name(entry: Entry) -> str:
    name = f"{'contest' if entry.contest else '+'.join(entry.predictors)}-vs-{entry.outcome}"
    return fold(f"{name}-given-{'+'.join(sorted(map(fold, entry.controls)))}" if entry.controls else name)
