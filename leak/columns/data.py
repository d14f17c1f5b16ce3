"""The one owner of a study's data."""

from functools import cache, partial

from leak.columns.rows import Rows
from leak.columns.selection import Growth, Selection
from leak.columns.study_columns import State, StudyColumns
from leak.core.errors import NoSuchRows
from leak.core.names import normalize_name
from leak.core.rows import SIDES
from leak.results.decisions import Direction
from leak.study.cases import Case, cases_of
from leak.study.entries import Entry, Variant
from leak.study.load import Study
from leak.tables.columns import normalize_names


class StudyData:
    """A study with its cases, its columns and each case's rows. Make one for a study, and pass it round."""

    def __init__(self, study: Study) -> None:
        self.study, self.cases, self.columns = study, cases_of(study), StudyColumns(study)
        self._rows_of = cache(partial(Rows.of, self.columns))
        self._selections: dict[tuple[Case, int, frozenset[str]], Selection] = {}

    def entry(self, case: Case, variant: Variant | None = None) -> Entry:
        """The case's entry, or a variant of it, with its direction: leakage rises with a similarity."""
        entry = case.entry.varied(variant) if variant else case.entry
        directions = {}
        for name in entry.racers:
            kind, stated = self.columns.spec(name).kind, entry.directions.get(name)
            usual: Direction = "positive" if (kind or case.shape.kind) == "similarity" else "negative"
            directions[name] = stated or entry.direction or usual
        direction = entry.direction if entry.arms else directions.get(entry.predictor, entry.direction or "positive")
        return entry.model_copy(update={"direction": direction, "directions": directions})

    def has_rows(self, entry: Entry) -> bool:
        return any(self.columns.state(name).has_rows for name in (entry.outcome, *entry.predictors[:1]))

    def selection(self, case: Case, variant: Variant | None = None) -> Selection:
        """The rows of a case or of one of its variants. They are selected again only after a column is measured."""
        entry = case.entry.varied(variant) if variant else case.entry
        unmeasured = frozenset(name for name in entry.columns if self.columns.state(name) is State.UNMEASURED)
        if (key := (case, id(variant), unmeasured)) not in self._selections:
            is_alternative = variant is not None and variant is not case.entry.positive_control
            if is_alternative:
                self._selections[key] = self.select(entry, named_as=self.entry(case))
            else:
                self._selections[key] = self.select(self.entry(case, variant))
        return self._selections[key]

    def growth(self, case: Case) -> Growth:
        entry = self.entry(case)
        where = {name: rule for name, rule in entry.where.items() if not self.columns.is_measured(name)}
        try:
            return (
                self.selection(case) if where == entry.where else self.select(entry.model_copy(update={"where": where}))
            ).growth
        except NoSuchRows:
            return Growth(0, "")

    def is_trained_here(self, case: Case) -> bool:
        outcomes = self.study.spec.outcomes
        return outcomes is not None and self.columns.is_in(outcomes.file, case.entry.outcome)

    def select(self, entry: Entry, named_as: Entry | None = None) -> Selection:
        """The rows of any entry. The outcome's table sets them, and before there is one, the predictor's stand in."""
        if self.columns.state(entry.outcome).has_rows:
            return Selection(self.columns, self._rows_of(normalize_name(entry.outcome)), entry, named_as)
        keys, read = self._rows_of(normalize_name(entry.predictors[0])).keys, self.columns.read
        for side in SIDES:
            constants = [read.tables[file].constants.get(side) for file in read.missing_files]
            if side in keys and None not in constants:
                keys = keys[normalize_names(keys[side]).isin([normalize_name(str(name)) for name in constants])]
        return Selection(self.columns, Rows(self.columns, keys), entry, named_as)
