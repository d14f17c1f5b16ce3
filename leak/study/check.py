"""Finding what is wrong with a study before any time is spent on it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from leak.errors import LeakError, Unavailable
from leak.rules.spec import ContestSpec
from leak.study.cases import Case, cases_of
from leak.study.catalog import Catalog
from leak.study.entries import Entry
from leak.study.load import Study
from leak.study.record import read_record
from leak.study.registration import read_versions
from leak.study.selection import select


def check_study(study: Study, *, planning: bool = False) -> None:
    """While `planning`, a table may be still to come. In a run, only one that was registered as such may be."""
    catalog, cases = Catalog(study), cases_of(study)
    read_record(study)
    awaited = [
        file for version in read_versions(study.companion("registration"))[-1:] for file in version.awaited_tables
    ]
    for number, table in enumerate(study.spec.table, 1):
        if table.file in catalog.missing_files and not planning and table.file not in awaited:
            raise LeakError(f"{study.path}: table[{number}].file: expected a file at {study.folder / table.file}")
    # What cannot be had makes the cases not run, each with the reason.
    with suppress(Unavailable):
        with _blamed_on(study, ""):
            catalog.read_all()
        for case in cases:
            _check_case(catalog, case)


def _check_case(catalog: Catalog, case: Case) -> None:
    entry = case.entry
    number = next(n for n, other in enumerate(case.study.spec.claims[case.claim], 1) if other is entry)
    place = f"claims.{case.claim}[{number}]"
    _check_entry(catalog, entry, place)
    for number, variant in enumerate(entry.alternatives, 1):
        _check_entry(catalog, entry.varied(variant), f"{place}.alternatives[{number}]")
    if entry.positive_control:
        _check_entry(catalog, entry.varied(entry.positive_control), f"{place}.positive_control")


def _check_entry(catalog: Catalog, entry: Entry, place: str) -> None:
    for key in ("outcome", "predictor", "rival", "controls", "axes", "cluster", "where", "held_out"):
        value = getattr(entry, key) or []
        with _blamed_on(catalog.study, f"{place}.{key}: "):
            for name in [value] if isinstance(value, str) else value:
                if catalog.exists(name) and not (key in ("cluster", "where", "held_out") and catalog.key_named(name)):
                    catalog.pieces(name)
    if entry.contest:
        with _blamed_on(catalog.study, f"{place}.contest: "):
            _check_contest(catalog, entry.contest)
    has_rows = catalog.exists(entry.outcome) or catalog.exists(entry.predictors[0])
    if has_rows and (entry.cluster is None or catalog.exists(entry.cluster)):
        with _blamed_on(catalog.study, f"{place}: "):
            select(catalog, entry, extra=entry.axes)


def _check_contest(catalog: Catalog, contest: ContestSpec) -> None:
    for name in filter(catalog.exists, [*contest.columns, *contest.outcomes]):
        catalog.pieces(name)
    if not contest.entrants()[0]:
        raise LeakError("no rule has the columns that it needs")
    outcomes = catalog.study.spec.outcomes
    for name in contest.columns:
        if outcomes and name not in contest.features.get("implant", []) and catalog.holds(outcomes.file, name):
            raise LeakError(f"{name} comes from the training run, so a forecast may use it only under features.implant")


@contextmanager
def _blamed_on(study: Study, place: str) -> Iterator[None]:
    try:
        yield
    except LeakError as error:
        raise type(error)(f"{study.path}: {place}{error}") from None
