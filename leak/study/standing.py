"""How a case stands against its study's registration."""

from dataclasses import dataclass, field

from leak.results import Amendment, Status
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.load import Study
from leak.study.plan import TABLE, values_key
from leak.study.registration import FrozenCase, Version, differences, freeze, read_versions


@dataclass(frozen=True)
class Standing:
    status: Status
    shared_by: int
    amendments: list[Amendment] = field(default_factory=list)


def standing_of(catalog: Catalog, case: Case) -> Standing:
    study, versions = case.study, read_versions(case.study)
    unplanned: Status = "re-analysis" if study.spec.reanalysis else "exploratory"
    # Withdrawing a primary case does not hand its share of alpha to the others.
    ever_primary = {other.key for other in cases_of(study) if other.entry.role == "primary"}
    ever_primary = ever_primary.union(*map(_primary_keys, versions))
    if not any(case.key in version.cases for version in versions):
        return Standing("exploratory" if versions else unplanned, _sharing(case, ever_primary))
    if amendments := _amendments(case.key, versions, freeze(catalog, case)):
        return Standing("amended", _sharing(case, ever_primary), amendments)
    seen = versions[0].cases[case.key].outcomes_existed or study.spec.reanalysis
    # Nor does adding one later take any from a case that stands as registered.
    return Standing("re-analysis" if seen else "pre-registered", _sharing(case, _primary_keys(versions[0])))


def still_to_come(catalog: Catalog, case: Case) -> list[str]:
    """The tables or columns that the case must wait for. A blank column that nobody promised is just blank."""
    versions = read_versions(case.study)
    frozen = versions[-1].cases.get(case.key) if versions else None
    # Half of the seeds must not decide a case that was registered for all of them.
    if tables := [file for file in catalog.missing_files if frozen and TABLE + file in frozen.inputs]:
        return tables
    promised = [name for name in case.entry.deciding_columns if catalog.is_awaited(name)]
    if promised and catalog.missing_files:
        return catalog.missing_files
    return [name for name in promised if frozen and values_key(name) not in frozen.inputs]


def withdrawn_cases(study: Study) -> list[str]:
    registered = {key for version in read_versions(study) for key in version.cases}
    return sorted(registered - {case.key for case in cases_of(study)})


def _primary_keys(version: Version) -> set[str]:
    return {key for key, case in version.cases.items() if case.plan.get("role") != "secondary"}


def _sharing(case: Case, primary_keys: set[str]) -> int:
    return sum(key.startswith(f"{case.claim}/") for key in primary_keys) if case.entry.role == "primary" else 1


def _amendments(key: str, versions: list[Version], now: FrozenCase) -> list[Amendment]:
    amendments, before = [], versions[0].cases.get(key)
    steps = [(version.cases.get(key), version.reason, version.date[:10]) for version in versions[1:]]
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
