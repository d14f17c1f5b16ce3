"""A study against its registration: registering it, sealing what a run sees, and each case's status."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from leak.columns.data import StudyData
from leak.core.cache import Cache, cache_key
from leak.core.errors import LeakError, NoSuchRows, Unavailable
from leak.engine.source import revisions_on_machine
from leak.outcomes.earlier import was_evaluated
from leak.predictors.own import OwnRecipe
from leak.registration.differences import differences, spelt_like
from leak.registration.freeze import CODE, OWN_CODE, REPLACED_CODE, TABLE, Freezer, values_key
from leak.registration.growth import as_far_as_it_has_come
from leak.registration.upgrades import FIRST_METHODS, METHODS, changed_methods, changed_verdict
from leak.results import Amendment, Status
from leak.results.decisions import Decision
from leak.study.cases import Case
from leak.study.load import Study
from leak.study.registration_file import FrozenCase, FrozenInputs, Version, add_version, checksum, read_versions

Code = Mapping[str, str | None]  # the hashes of tests and predictors, by their names; None for leak's own test


@dataclass(frozen=True)
class RegistrationStatus:
    """How a case stands against its study's registration."""

    label: Status
    shared_by: int
    amendments: list[Amendment] = field(default_factory=list)


class Registry:
    """A study's registration, against the study as it is now."""

    def __init__(self, data: StudyData) -> None:
        self.data, self.study, self.freezer = data, data.study, Freezer(data)
        self.notices: list[str] = []  # a line for the terminal about each thing that `seal` did
        self.unsealed: str | None = None  # why what was seen could not be sealed
        self._path = self.study.companion("registration")
        self._versions = read_versions(self._path)
        self._code: dict[str, str | None] = {}
        self._seen: dict[Case, FrozenInputs] = {}
        self._sealed_code: Code | None = None
        self._revisions: list[str] = []

    @property
    def awaited_tables(self) -> list[str]:
        """The tables that were still to come when it was last registered."""
        return self._versions[-1].awaited_tables if self._versions else []

    def add_code(self, code: Code) -> None:
        """Say what the user's tests and predictors now are. Until then they are taken to be as registered."""
        self._code |= code

    def add_seen(self, case: Case, inputs: FrozenInputs) -> None:
        """Say what only running a case shows, such as the criteria of its test. `seal_seen` stores it."""
        self._seen[case] = inputs

    def register(self, reason: str | None) -> bool:
        """Add a version if the plan has changed or values have arrived, and say whether one was added."""
        if not self.data.cases:
            raise LeakError(f"{self.study.path}: claims: missing; expected at least one entry to register")
        with self._writing():
            cases = {case.key: self._as_registered(case) for case in self.data.cases}
            if self._versions:
                changes = self._unexplained(cases)
                if changes and not (reason and reason.strip()):
                    path = self.study.path
                    raise LeakError(f"{path} has changed since it was registered ({changes[0]}); say why with --reason")
                if not (changes or any(_has_more(self._last[key], case) for key, case in cases.items())):
                    return False
                reason = reason if changes else None
            missing = self.data.columns.read.missing_files
            awaited = [table.file for table in self.study.spec.table if table.file in missing]
            self._versions = add_version(self._path, cases, reason, awaited)
        return True

    def seal(self) -> None:
        """Record every registered case whose outcomes are here, as it is now. Call it before any of them is seen.

        What is new in them is sealed, and what differs is an amendment for good.
        """
        own_code = {name: code for name, code in self._code.items() if code}
        if self._sealed_code != own_code:
            self._sealed_code = own_code
            self._seal(self.data.cases)

    def seal_seen(self) -> None:
        """Record what the cases showed by running, in one version for them all."""
        self._seal(list(self._seen))

    def status(self, case: Case) -> RegistrationStatus:
        versions, reanalysis = self._versions, self.study.spec.reanalysis
        if not any(case.key in version.cases for version in versions):
            status: Status = "re-analysis" if reanalysis and not versions else "exploratory"
            return RegistrationStatus(status, _sharing(case, self._ever_primary))
        amendments = _amendments(case.key, versions, self._frozen(case))
        if self._has_first_methods(case):
            amendments += [*changed_methods(self.data, case)]
        if amendments:
            return RegistrationStatus("amended", _sharing(case, self._ever_primary), amendments)
        seen = versions[0].cases[case.key].outcomes_existed or reanalysis or self._was_trained_first(case)
        # Adding a primary case later takes no alpha from one that stands as registered.
        return RegistrationStatus("re-analysis" if seen else "pre-registered", _sharing(case, self._first_primary))

    def status_given(self, case: Case, status: RegistrationStatus, decision: Decision) -> RegistrationStatus:
        """The status once the case is decided. Its share of alpha stays as it was."""
        more = changed_verdict(decision) if self._has_first_methods(case) else []
        return replace(status, label="amended", amendments=status.amendments + more) if more else status

    def planned_size(self, case: Case) -> int | None:
        """The cells that the case must have to be decided in full. `leak outcomes` writes its table whole."""
        frozen = self._last.get(case.key)
        if case.entry.planned_size or frozen is None or self.data.is_trained_here(case):
            return case.entry.planned_size
        return frozen.planned_size

    @contextmanager
    def while_growing(self, case: Case) -> Iterator[None]:
        """Rows that an entry names and its table lacks are a mistake, unless the case is short of its planned size."""
        try:
            yield
        except NoSuchRows as error:
            if case not in self._short:
                raise
            raise Unavailable(f"It is waiting for more rows: {error}") from None

    def still_to_come(self, case: Case) -> list[str]:
        """The tables or columns that the case must wait for. A blank column that nobody promised is just blank."""
        columns, frozen = self.data.columns, self._last.get(case.key)
        missing = columns.read.missing_files
        # Half of the seeds must not decide a case that was registered for all of them.
        if tables := [file for file in missing if frozen and TABLE + file in frozen.inputs]:
            return tables
        promised = [name for name in case.entry.deciding_columns if columns.state(name).is_awaited]
        if promised and missing:
            return missing
        return [name for name in promised if frozen and values_key(name) not in frozen.inputs]

    @property
    def _last(self) -> dict[str, FrozenCase]:
        return self._versions[-1].cases if self._versions else {}

    def _methods(self, case: Case) -> int:
        return next(
            (version.cases[case.key].methods for version in self._versions if case.key in version.cases), METHODS
        )

    def _has_first_methods(self, case: Case) -> bool:
        return self._methods(case) == FIRST_METHODS

    @cached_property
    def _short(self) -> set[Case]:
        """The cases that are growing towards a planned size. Rows that were known at registration are all there."""

        def is_short(case: Case, planned: int) -> bool:
            if self.data.columns.state(case.entry.outcome).is_awaited:
                return bool(case.entry.planned_size)
            return self.data.growth(case).size < planned

        return {case for case in self.data.cases if (planned := self.planned_size(case)) and is_short(case, planned)}

    @cached_property
    def _first_primary(self) -> Counter[str]:
        return _by_claim(_primary_keys(self._versions[0]))

    @cached_property
    def _ever_primary(self) -> Counter[str]:
        """Withdrawing a primary case does not hand its share of alpha to the others."""
        now = {case.key for case in self.data.cases if case.entry.role == "primary"}
        return _by_claim(now.union(*map(_primary_keys, self._versions)))

    @cached_property
    def _was_evaluated(self) -> bool:
        return was_evaluated(self.study.experiment)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Several workers may come to seal one study."""
        with Cache().lock(cache_key("registration", str(self._path.resolve()))):
            self._versions = read_versions(self._path)
            yield

    def _seal(self, cases: Sequence[Case]) -> None:
        if not self._news(cases):
            return
        try:
            with self._writing():
                if news := self._news(cases):
                    self._versions = add_version(self._path, self._last | news, None, self.awaited_tables)
                    self.notices.append(f"What this run saw is sealed in {self._path}. Commit that file.")
        except OSError as error:
            self.unsealed = f"What this run saw could not be sealed in {self._path.name} ({error.strerror})"
            self.notices.append(f"{self.unsealed}, in {self.study.folder}. Run it once where it can be written.")

    def _news(self, cases: Sequence[Case]) -> dict[str, FrozenCase]:
        news, last = {}, self._last
        for case in cases:
            with suppress(Unavailable):  # without its stimuli, it cannot run either
                if case.key in last and not self.data.columns.state(case.entry.outcome).is_awaited:
                    now = self._frozen(case)
                    if differences(last[case.key], now) or _has_more(last[case.key], now):
                        news[case.key] = now
        return news

    def _frozen(self, case: Case) -> FrozenCase:
        if self.study.model and not self._revisions:  # it may be downloaded during the run
            on_machine = revisions_on_machine(self.study.model, self.study.folder)
            self._revisions = on_machine or self.data.columns.recipes.stored.revisions
        now, before = self.freezer.freeze(case, self._revisions, self._methods(case)), self._last.get(case.key)
        now = self._with_code(now, case, before)
        earlier = before or FrozenCase(plan={}, inputs={}, outcomes_existed=False)
        now = as_far_as_it_has_come(
            self.freezer, case, now, earlier, is_short=case in self._short, study_is_short=bool(self._short)
        )
        if before is None:
            return now
        now = now.model_copy(update={"planned_size": before.planned_size})
        return spelt_like(before, now, self._revisions, self.data.columns.read.missing_files)

    def _with_code(self, frozen: FrozenCase, case: Case, before: FrozenCase | None) -> FrozenCase:
        plan, inputs, test = dict(frozen.plan), frozen.inputs | self._seen.get(case, {}), f"test_{case.claim}"
        if case.is_own:
            inputs |= {OWN_CODE: code} if (code := self._code.get(test)) else {}
        elif replaced := self._code.get(test, before.plan.get(REPLACED_CODE) if before else None):
            plan[REPLACED_CODE] = replaced
        for recipe in map(self.data.columns.recipe, case.entry.columns):
            if isinstance(recipe, OwnRecipe) and recipe.function in self._code:
                inputs[CODE + recipe.function] = self._code[recipe.function]
        return frozen.model_copy(update={"plan": plan, "inputs": inputs})

    def _was_trained_first(self, case: Case) -> bool:
        """Whether its table was made before the registration, and was somewhere else at the time."""
        table = self.data.columns.read.outcome_table if self.data.is_trained_here(case) else None
        return bool(table and table.provenance and table.provenance.date < self._versions[0].date)

    def _as_registered(self, case: Case) -> FrozenCase:
        frozen = self._frozen(case)
        if not frozen.outcomes_existed and frozen.methods > FIRST_METHODS:
            frozen = frozen.model_copy(update={"planned_size": self._rows_planned(case)})
        if not frozen.outcomes_existed and self.data.is_trained_here(case):
            return frozen.model_copy(update={"outcomes_existed": self._was_evaluated})
        return frozen

    def _rows_planned(self, case: Case) -> int | None:
        """None where which rows count will only be known later."""
        entry, columns = case.entry, self.data.columns
        is_whole = not (
            columns.read.missing_files and columns.state(entry.outcome).has_rows
        ) or self.data.is_trained_here(case)
        is_known = self.data.has_rows(entry) and not any(columns.state(name).is_awaited for name in entry.where)
        return self.data.growth(case).size or None if is_whole and is_known else None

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


def withdrawn_cases(data: StudyData) -> list[str]:
    registered = {key for version in read_versions(data.study.companion("registration")) for key in version.cases}
    return sorted(registered - {case.key for case in data.cases})


def _amends(before: Version, after: Version) -> bool:
    return bool(after.reason) or any(differences(before.cases.get(key), case) for key, case in after.cases.items())


def _has_more(before: FrozenCase, now: FrozenCase) -> bool:
    rounded = {key for key, sketch in now.sketches.items() if sketch.has_long_numbers}
    if before.planned_size != now.planned_size or any(
        before.early_rows.get(key) != rows for key, rows in now.early_rows.items()
    ):
        return True
    return not (now.inputs.keys() <= before.inputs.keys() and rounded <= before.sketches.keys())


def _primary_keys(version: Version) -> set[str]:
    return {key for key, case in version.cases.items() if case.plan.get("role") != "secondary"}


def _by_claim(keys: Iterable[str]) -> Counter[str]:
    return Counter(key.partition("/")[0] for key in keys)


def _sharing(case: Case, primary: Counter[str]) -> int:
    return primary[case.claim] if case.entry.role == "primary" else 1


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
