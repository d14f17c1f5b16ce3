"""A study's entries as cases, each with an id that stays the same when entries move."""

import re
from bisect import insort
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from leak.core.errors import LeakError
from leak.core.hashing import digest
from leak.core.names import normalize_name
from leak.study.entries import Entry
from leak.study.load import Study
from leak.study.shapes import CLAIMS, Shape, is_own

WORDING = {"id", "description", "caveats"}


@dataclass(frozen=True, eq=False)
class Case:
    """One claim in one study."""

    study: Study
    claim: str
    name: str
    entry: Entry

    @property
    def key(self) -> str:
        """What the study's registration and record know the case by."""
        return f"{self.claim}/{self.name}"

    @property
    def shape(self) -> Shape:
        return self.study.spec.shape_of(self.claim)

    @property
    def is_own(self) -> bool:
        return is_own(self.claim, self.study.spec.own_claims)

    @cached_property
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
        names = [entry.id or _default_name(entry) for entry in entries]
        settings = _settings(entries)
        sizes: dict[str, list[int]] = defaultdict(list)  # how many settings each entry of that name has
        for entry, name, own in zip(entries, names, settings, strict=True):
            if not entry.id:
                insort(sizes[name], len(own))
        for entry, name, own in zip(entries, names, settings, strict=True):
            # The plainest keeps the bare name, so that adding a variation of an entry does not rename it.
            if not entry.id and len(sizes[name]) > 1 and len(own) >= sizes[name][1]:
                name += "-" + digest(own)[:6]
            cases.append(Case(study, claim, name, entry))
    for case_id, count in Counter(case.id for case in cases).items():
        if count > 1:
            raise LeakError(f"{study.path}: claims: {count} entries are {case_id}; expected a different id on each")
    return cases


def _settings(entries: list[Entry]) -> list[dict[str, object]]:
    """What tells entries apart. Saying how rows are compared renames one only if nothing else does that."""
    whole = [
        {} if each.id else each.model_dump(mode="json", exclude_defaults=True, exclude=WORDING) for each in entries
    ]
    plain = [
        {
            key: value
            for key, value in own.items()
            if key not in ("compare", "sources") and (key, value) != ("cluster", False)
        }
        for own in whole
    ]
    counts = Counter(map(digest, plain))
    return [own if counts[digest(own)] == 1 else full for own, full in zip(plain, whole, strict=True)]


def _default_name(entry: Entry) -> str:
    name = f"{'contest' if entry.contest else '+'.join(entry.arms or entry.predictors)}-vs-{entry.outcome}"
    return normalize_name(
        f"{name}-given-{'+'.join(sorted(map(normalize_name, entry.controls)))}" if entry.controls else name
    )
