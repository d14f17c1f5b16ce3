"""A study drafted from a user's tables, with each guess kept beside the section that rests on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from leak.columns.data import StudyData
from leak.core.errors import LeakError
from leak.core.names import suggestion
from leak.core.rows import SIDES
from leak.scaffold.layout import CHECKPOINT, guess_layout, table_name, words
from leak.scaffold.quantities import ColumnQuantity, NumberColumn, candidates, role_of
from leak.study.load import STUDY_FILE, Study
from leak.study.schema import StudySpec
from leak.tables.columns import Column, TableSpec, columns_of_table, normalize_names, normalized_keys
from leak.tables.grid import transposed
from leak.tables.join import Joiner
from leak.tables.read import read_as_saved
from leak.tables.spellings import without_punctuation

MOST_ALTERNATIVES = 12
NEEDS = {
    "cosine_predicts_emission": "a rate by target",
    "js_subsumes_cosine": "a cosine and a divergence",
    "logp_null_replicates": "a log p",
    "generalizes_beyond_em": "narrow datasets as its rows",
    "rule_is_asymmetric": "an outcome and a predictor that differ between A → B and B → A",
}


@dataclass(frozen=True)
class Section:
    """Part of a drafted study file, with the guesses behind it."""

    keys: dict[str, Any]
    guesses: list[str]


@dataclass
class Draft:
    """A study file in the making. Its tables are as the user named them, relative to the working folder."""

    title: str
    tables: list[Section] = field(default_factory=list)
    columns: dict[str, Section] = field(default_factory=dict)
    claims: dict[str, Section] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def head(self) -> Section:
        guess = "The outcomes are already known, so this is a re-analysis."
        return Section({"title": self.title, "reanalysis": True}, [guess])

    @property
    def guesses(self) -> list[str]:
        sections = [self.head, *self.tables, *self.columns.values(), *self.claims.values()]
        return [guess for section in sections for guess in section.guesses]


def draft_study(files: Sequence[TableSpec], source: str | None = None) -> Draft:
    """Raises what a run of the draft would, so that a draft which comes back runs."""
    draft, columns = Draft(f"Leakage in {Path(files[0].file).name}"), []
    for file in files:
        saved = read_as_saved(Path(file.file), sheet=file.sheet, key=file.key)
        spec, guesses = (file, []) if saved.empty else _layout(file, saved)
        columns += columns_of_table(spec, saved)
        draft.tables.append(Section(spec.model_dump(exclude_defaults=True), guesses))
    found = candidates(columns)
    if not _having(found, "rate", "count", "logp"):
        _refuse_unreadable(columns)
    outcomes = _outcomes(draft, found)
    predictors = _predictors(found, outcomes)
    _name_source(draft, outcomes[0], predictors[0], columns, source)
    _draft_claims(draft, outcomes, predictors, columns)
    _keep_last_checkpoint(draft, outcomes[0].column)
    _describe_columns(draft, outcomes, predictors, found)
    _rehearse(draft)
    return draft


def _layout(file: TableSpec, saved: pd.DataFrame) -> tuple[TableSpec, list[str]]:
    down, across = saved.iloc[:, 0], saved.columns[1:]
    if down.is_unique and _share_with_a_role(across) < 0.25 and _share_with_a_role(down) > 0.5:
        turned = file.model_copy(update={"transposed": True})
        spec, guesses = guess_layout(turned, transposed(Path(file.file), saved), is_one_quantity=False)
        if spec.matrix is None:
            return spec, [f"{file.file!r} has a row for each quantity, so it is transposed.", *guesses]
    is_one_quantity = role_of(table_name(file)) != "unknown" and not _share_with_a_role(saved.columns)
    return guess_layout(file, saved, is_one_quantity=is_one_quantity)


def _share_with_a_role(names: Iterable[str]) -> float:
    distinct = set(names)
    return sum(role_of(name) != "unknown" for name in distinct) / max(len(distinct), 1)


def _refuse_unreadable(columns: list[Column]) -> None:
    """An outcome such as "tensor(0.2)" or "0.2 ± 0.1" must not be passed over for another column."""
    for column in columns:
        if role_of(column.name) == "rate" and column.labels.str.contains(r"\d[.,]\d").mean() > 0.5:
            _ = column.numbers


def _having(found: Sequence[NumberColumn], *roles: ColumnQuantity) -> list[NumberColumn]:
    """One of each name, by role and then in order."""
    chosen: dict[str, NumberColumn] = {}
    for each in (each for role in roles for each in found if each.role == role):
        chosen.setdefault(each.name, each)
    return list(chosen.values())


def _outcomes(draft: Draft, found: list[NumberColumn]) -> list[NumberColumn]:
    rates, counts = _having(found, "rate"), _having(found, "count")
    if not rates and counts and (total := _total_of(counts[0], found)):
        name = f"{counts[0].name}_rate"
        guess = f"{counts[0].name!r} counts answers out of {total!r}, and their ratio is the outcome."
        draft.columns[name] = Section({"count": counts[0].name, "total": total}, [guess])
        column = counts[0].column
        rates = [NumberColumn(Column(name, column.keys, column.numbers, column.file), "rate", "similarity")]
    outcomes = [*rates, *_having(found, "logp")] or counts[:1] or _having(found, "unknown")[-1:]
    if not outcomes:
        raise LeakError(f"found no outcome among {_listed(found)}; expected a column such as rate, logp, or k and n")
    return outcomes


def _predictors(found: list[NumberColumn], outcomes: list[NumberColumn]) -> list[NumberColumn]:
    spare = [each for each in found if each.name not in {outcome.name for outcome in outcomes}]
    predictors = _having(spare, "cosine", "divergence", "similarity", "distance") or _having(spare, "unknown")[:1]
    if not predictors:
        raise LeakError(
            f"found no predictor among {_listed(found)}; expected a column such as cosine or js. "
            "If it is in another file, give --from again"
        )
    return predictors


def _listed(found: Sequence[NumberColumn]) -> str:
    return f"the columns of numbers ({', '.join(repr(each.name) for each in found[:20]) or 'there are none'})"


def _total_of(outcome: NumberColumn, found: list[NumberColumn]) -> str | None:
    totals = [each.name for each in _having(found, "total") if each.column.file == outcome.column.file]
    if (own := f"{outcome.name}_total") in totals:
        return own
    return totals[0] if len(totals) == 1 else None


def _name_source(
    draft: Draft, outcome: NumberColumn, predictor: NumberColumn, columns: list[Column], source: str | None
) -> None:
    """Outcomes that are keyed by target alone need their source, to join on and to leave its own row out."""
    keys = outcome.column.keys
    if "source" in keys:
        if source is not None:
            raise LeakError(f"--source: {outcome.column.file} names its own sources")
        return
    known = {name for column in columns for side in SIDES if side in column.keys for name in column.keys[side].unique()}
    table = _table_of(draft, outcome.column)
    if source is None:
        source, guess = _likely_source(outcome.column, predictor, columns)
    elif without_punctuation(source) in set(map(without_punctuation, known)):
        guess = f"{source!r} is the source, as given."
    elif "source" in predictor.column.keys:
        raise LeakError(f"--source: no table has {source!r}; {suggestion(source, known)}")
    else:
        guess = f"{source!r} is the source, as given. No row has that name, so every row is a bystander."
    table.guesses.append(guess)
    if source is not None:
        table.keys["constants"] = {"source": source}


def _likely_source(outcome: Column, predictor: NumberColumn, columns: list[Column]) -> tuple[str | None, str]:
    column = predictor.column
    sources = column.keys.source.unique() if "source" in column.keys else []
    if len(sources) == 1:
        return sources[0], f"The source is the one that {column.file!r} has."
    signs = [(each, normalize_names(each.labels) == "source", f"its {each.name!r} says so") for each in columns]
    if len(sources) == 0 and predictor.role != "unknown":
        own = (column.numbers - (predictor.kind == "similarity")).abs() < 1e-5
        signs.append((column, own, f"its {column.name!r} is that of a context to itself"))
    for each, marked, why in signs:
        if "target" in each.keys and len(names := each.keys.target[marked].unique()) == 1:
            return names[0], f"{names[0]!r} is the source, since {why}. Its own row is left out."
    # The highest outcome is often a bystander's, and a wrong source would make every predictor wrong.
    if len(sources):
        raise LeakError(f"{column.file} has several sources; say with --source which one was trained in {outcome.file}")
    return None, 'Every row is a bystander. If one was trained, add constants = { source = "ITS NAME" }.'


def _draft_claims(
    draft: Draft, outcomes: list[NumberColumn], predictors: list[NumberColumn], columns: list[Column]
) -> None:
    outcome, logps = outcomes[0], _having(outcomes, "logp")
    cosines, divergences = _having(predictors, "cosine"), _having(predictors, "divergence")
    divergences.sort(key=lambda each: "js" not in each.name)
    leading = cosines or predictors

    def add(claim: str, of: Sequence[NumberColumn], by: Sequence[NumberColumn], guess: str = "", **more: str) -> None:
        others = [{"predictor": each.name} for each in by[1:]]
        others += [{"outcome": each.name} for each in of[1:] if each.role == of[0].role]
        keys = {"id": "main", "outcome": of[0].name, "predictor": by[0].name, **more}
        guesses = [f"{claim}: {of[0].name!r} is the outcome and {by[0].name!r} the predictor. {guess}".strip()]
        if others := others[:MOST_ALTERNATIVES]:
            names = ", ".join(repr(name) for other in others for name in other.values())
            guesses.append(f"As alternatives, for the robustness curve: {names}.")
        draft.claims[claim] = Section(keys | ({"alternatives": others} if others else {}), guesses)

    if "target" not in outcome.column.keys:
        family = next((each.name for each in columns if words(each.name) in ("family", "cluster")), None)
        guess = "The rows are narrow datasets. This claim is about a trait other than misalignment."
        guess += f" Datasets of one {family!r} are not independent." if family else ""
        add("generalizes_beyond_em", outcomes, leading, guess, **({"cluster": family} if family else {}))
    elif outcome.role != "logp":
        add("cosine_predicts_emission", outcomes, leading, "" if cosines else "No column is named as a cosine.")
    if cosines and divergences:
        add("js_subsumes_cosine", outcomes, divergences, f"{cosines[0].name!r} is the cosine.", rival=cosines[0].name)
    if logps:
        rival = {"rival": divergences[0].name} if cosines and divergences else {}
        guess = f"{divergences[0].name!r} is tested too." if rival else ""
        add("logp_null_replicates", logps, leading, guess, **rival)
    if _is_directional(outcome.column) and (
        directional := [each for each in predictors if _is_directional(each.column)]
    ):
        add("rule_is_asymmetric", outcomes, directional, "Both differ between A → B and B → A.")
    draft.remarks += [f"No {claim}: it needs {needs}." for claim, needs in NEEDS.items() if claim not in draft.claims]


def _keep_last_checkpoint(draft: Draft, outcome: Column) -> None:
    header = _table_of(draft, outcome).keys.get("seed", "")
    if CHECKPOINT.fullmatch(words(header)):
        steps = Column(header, outcome.keys, outcome.keys.seed, outcome.file, outcome.mark)
        for claim in draft.claims.values():
            claim.keys["where"] = {header: steps.cells.iloc[steps.numbers.argmax()]}


def _table_of(draft: Draft, column: Column) -> Section:
    return next(table for table in draft.tables if table.keys["file"] == column.file)


def _is_directional(column: Column) -> bool:
    if not set(SIDES) <= set(column.keys):
        return False
    rows = column.keys.reset_index(drop=True)
    reverse = Joiner(rows.rename(columns={"source": "target", "target": "source"})).look_up([column], "numbers")
    # Rounding in float32 is no asymmetry.
    gaps = (reverse - column.numbers.to_numpy()).abs() > 1e-3 * column.numbers.std()
    return len(set(map(frozenset, normalized_keys(rows[gaps], SIDES)))) >= 3


def _describe_columns(
    draft: Draft, outcomes: list[NumberColumn], predictors: list[NumberColumn], found: list[NumberColumn]
) -> None:
    analyses = [part for claim in draft.claims.values() for part in (claim.keys, *claim.keys.get("alternatives", []))]
    used = {part.get(key) for part in analyses for key in ("outcome", "predictor", "rival")}
    for each in _having(outcomes, "rate"):
        if each.name not in used or each.name in draft.columns:
            continue
        numbers, total = each.column.numbers.dropna(), _total_of(each, found)
        if (numbers > 1).sum() > (numbers.abs() > 0).sum() / 2:
            if numbers.between(0, 100).all() and {"rate", "pct", "percent"} & set(words(each.name).split("_")):
                draft.columns[each.name] = Section({"unit": "%"}, [f"{each.name!r} is a percentage."])
        elif total and (numbers >= 0).all():
            draft.columns[each.name] = Section({"total": total}, [f"{each.name!r} is a rate out of {total!r} answers."])
    for each in predictors:
        if each.name in used:
            trend = "rise" if each.kind == "similarity" else "fall"
            guess = f"{each.name!r} is a {each.kind}, so leakage should {trend} with it."
            draft.columns[each.name] = Section({"kind": each.kind}, [guess])
    used |= {name for column in draft.columns.values() for name in column.keys.values()}
    if unused := [each.name for each in found if each.name not in used]:
        draft.remarks.append(f"These columns of numbers are not used: {', '.join(map(repr, dict.fromkeys(unused)))}.")


def _rehearse(draft: Draft) -> None:
    spec = StudySpec.model_validate(
        draft.head.keys
        | {
            "table": [table.keys for table in draft.tables],
            "columns": {name: column.keys for name, column in draft.columns.items()},
            "claims": {name: [claim.keys] for name, claim in draft.claims.items()},
        }
    )
    data = StudyData(Study(Path(STUDY_FILE), spec))
    data.columns.check()
    for case in data.cases:
        claim, entry = case.claim, case.entry
        selection, *_ = (data.selection(case, variant) for variant in (None, *entry.variants))
        left_out = "".join(f"; left out {len(each.rows)}: {each.reason!r}" for each in selection.left_out)
        if not len(selection.cells):
            raise LeakError(f"no row has both {entry.outcome!r} and {entry.predictor!r}{left_out}")
        draft.remarks.append(f"{claim} has {len(selection.cells)} rows{left_out}.")
