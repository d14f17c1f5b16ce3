"""A study against its registration: registering it, sealing what a run sees, and each case's standing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise

from leak.engine.source import revisions_on_machine
from leak.errors import LeakError, Unavailable
from leak.outcomes.earlier import was_evaluated
from leak.outcomes.experiment import experiment_of
from leak.predictors.cache import Cache, cache_key
from leak.results import Amendment, Status
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.differences import differences, spelt_like
from leak.study.load import Study
from leak.study.plan import TABLE, freeze, values_key
from leak.study.registration import FrozenCase, Version, add_version, checksum, read_versions

Code = Mapping[str, str]  # the hash of each test that is not leak's own, by its claim


@dataclass(frozen=True)
class Standing:
    status: Status
    shared_by: int
    amendments: list[Amendment] = field(default_factory=list)


class Registry:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.study = catalog, catalog.study
        self.cases = cases_of(self.study)
        self.notices: list[str] = []  # a line for the terminal about each thing that `seal` did
        self.unsealed: str | None = None  # why what was seen could not be sealed
        self._path = self.study.companion("registration")
        self._versions = read_versions(self._path)
        self._is_sealed = False
        self._freeze = cache(partial(freeze, catalog))

    def register(self, reason: str | None, code: Code) -> bool:
        """Add a version if the plan has changed or values have arrived, and say whether one was added."""
        if not self.cases:
            raise LeakError(f"{self.study.path}: claims: missing; expected at least one entry to register")
        with self._writing():
            cases = {case.key: self._as_registered(case, code) for case in self.cases}
            if self._versions:
                changes = self._unexplained(cases)
                if changes and not (reason and reason.strip()):
                    path = self.study.path
                    raise LeakError(f"{path} has changed since it was registered ({changes[0]}); say why with --reason")
                if not (changes or any(_has_more(self._last[key], case) for key, case in cases.items())):
                    return False
                reason = reason if changes else None
            awaited = [table.file for table in self.study.spec.table if table.file in self.catalog.missing_files]
            self._versions = add_version(self._path, cases, reason, awaited)
        return True

    def seal_study(self) -> None:
        """Seal every case, once, since outcomes that one case has shown are known to all."""
        if not self._is_sealed:
            self._is_sealed = True
            self.seal(self.cases, {})

    def seal(self, cases: Sequence[Case], code: Code) -> None:
        """Record these registered cases as they are now, if their outcomes are here. Call it before they are seen.

        What is new in them is sealed, and what differs is an amendment for good.
        """
        if not self._versions:
            return
        now = {}
        for case in cases:
            with suppress(Unavailable):  # without its stimuli, it cannot run either
                if self._has_outcomes(case):
                    now[case.key] = self._frozen(case, code)
        if not self._news(now):
            return
        try:
            with self._writing():
                if news := self._news(now):
                    awaited = self._versions[-1].awaited_tables
                    self._versions = add_version(self._path, self._last | news, None, awaited)
                    self.notices.append(f"What this run saw is sealed in {self._path}. Commit that file.")
        except OSError as error:
            self.unsealed = f"What this run saw could not be sealed in {self._path.name} ({error.strerror})"
            self.notices.append(f"{self.unsealed}, in {self.study.folder}. Run it once where it can be written.")

    def standing(self, case: Case, code: Code | None = None) -> Standing:
        versions, reanalysis = self._versions, self.study.spec.reanalysis
        if not any(case.key in version.cases for version in versions):
            status: Status = "re-analysis" if reanalysis and not versions else "exploratory"
            return Standing(status, _sharing(case, self._ever_primary))
        if amendments := _amendments(case.key, versions, self._frozen(case, code or {})):
            return Standing("amended", _sharing(case, self._ever_primary), amendments)
        seen = versions[0].cases[case.key].outcomes_existed or reanalysis
        # Adding a primary case later takes no alpha from one that stands as registered.
        return Standing("re-analysis" if seen else "pre-registered", _sharing(case, _primary_keys(versions[0])))

    def still_to_come(self, case: Case) -> list[str]:
        """The tables or columns that the case must wait for. A blank column that nobody promised is just blank."""
        catalog, frozen = self.catalog, self._last.get(case.key)
        # Half of the seeds must not decide a case that was registered for all of them.
        if tables := [file for file in catalog.missing_files if frozen and TABLE + file in frozen.inputs]:
            return tables
        promised = [name for name in case.entry.deciding_columns if catalog.is_awaited(name)]
        if promised and catalog.missing_files:
            return catalog.missing_files
        return [name for name in promised if frozen and values_key(name) not in frozen.inputs]

    @property
    def _last(self) -> dict[str, FrozenCase]:
        return self._versions[-1].cases if self._versions else {}

    @cached_property
    def _ever_primary(self) -> set[str]:
        """Withdrawing a primary case does not hand its share of alpha to the others."""
        now = {case.key for case in self.cases if case.entry.role == "primary"}
        return now.union(*map(_primary_keys, self._versions))

    @cached_property
    def _was_evaluated(self) -> bool:
        return was_evaluated(experiment_of(self.study))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Several workers may come to seal one study."""
        with Cache().lock(cache_key("registration", str(self._path.resolve()))):
            self._versions = read_versions(self._path)
            yield

    def _has_outcomes(self, case: Case) -> bool:
        return case.key in self._last and not (self.catalog.is_awaited(case.entry.outcome) or self.still_to_come(case))

    def _frozen(self, case: Case, code: Code) -> FrozenCase:
        model = self.study.spec.model
        revisions = revisions_on_machine(model, self.study.folder) if model else []
        now = self._freeze(case, tuple(revisions), code.get(case.claim))
        before = self._last.get(case.key)
        return spelt_like(before, now, revisions, self.catalog.missing_files) if before else now

    def _as_registered(self, case: Case, code: Code) -> FrozenCase:
        frozen, outcomes = self._frozen(case, code), self.study.spec.outcomes
        if not frozen.outcomes_existed and outcomes and self.catalog.holds(outcomes.file, case.entry.outcome):
            return frozen.model_copy(update={"outcomes_existed": self._was_evaluated})
        return frozen

    def _news(self, now: Mapping[str, FrozenCase]) -> dict[str, FrozenCase]:
        last = self._last
        return {key: case for key, case in now.items() if differences(last[key], case) or _has_more(last[key], case)}

    def _unexplained(self, cases: Mapping[str, FrozenCase]) -> list[str]:
        """The changes that have no reason yet, whether or not a run has recorded them."""
        changes = [f"{key} was withdrawn" for key in self._last if key not in cases]
        for key, case in cases.items():
            changes += [
                f"{key}: {each.difference}" for each in _amendments(key, self._versions, case) if not each.reason
            ]
        return changes


def registration_note(study: Study) -> str:
    versions = read_versions(study.companion("registration"))
    if not versions:
        return "A re-analysis of outcomes that were already known." if study.spec.reanalysis else "Not registered."
    first = versions[0]
    existed = sum(case.outcomes_existed for case in first.cases.values())
    when = f"when {existed} of its {len(first.cases)} cases had outcomes" if existed else "before it had outcomes"
    commit = f" at commit {first.commit[:12]}" if first.commit else ", outside any git history"
    later = dict.fromkeys(
        f" {'Amended' if _amends(before, after) else 'New values sealed'} on {after.date[:10]}."
        for before, after in pairwise(versions)
    )
    return f"Registered on {first.date[:10]}{commit}, {when}. SHA-256 {checksum(versions[:1])}.{''.join(later)}"


def withdrawn_cases(study: Study) -> list[str]:
    registered = {key for version in read_versions(study.companion("registration")) for key in version.cases}
    return sorted(registered - {case.key for case in cases_of(study)})


def _amends(before: Version, after: Version) -> bool:
    return bool(after.reason) or any(differences(before.cases.get(key), case) for key, case in after.cases.items())


def _has_more(before: FrozenCase, now: FrozenCase) -> bool:
    rounded = {key for key, sketch in now.sketches.items() if sketch.has_long_numbers}
    return not (now.inputs.keys() <= before.inputs.keys() and rounded <= before.sketches.keys())


def _primary_keys(version: Version) -> set[str]:
    return {key for key, case in version.cases.items() if case.plan.get("role") != "secondary"}


def _sharing(case: Case, primary_keys: set[str]) -> int:
    return sum(key.startswith(f"{case.claim}/") for key in primary_keys) if case.entry.role == "primary" else 1


def _amendments(key: str, versions: Sequence[Version], now: FrozenCase) -> list[Amendment]:
    """A change that a run recorded has the next reason that was given."""
    amendments, before = [], versions[0].cases.get(key)
    steps: list[tuple[FrozenCase | None, str | None, str | None]] = [
        (version.cases.get(key), next((each.reason for each in versions[at:] if each.reason), None), version.date[:10])
        for at, version in enumerate(versions[1:], 1)
    ]
    for after, reason, date in [*steps, (now, None, None)]:
        if before and not after:
            amendments.append(Amendment(difference="withdrawn", reason=reason, date=date))
        elif after:
            when = "" if date is None else f" ({'after' if after.outcomes_existed else 'before'} its outcomes existed)"
            amendments += [
                Amendment(difference=change + when, reason=reason, date=date) for change in differences(before, after)
            ]
        before = after
    return amendments
