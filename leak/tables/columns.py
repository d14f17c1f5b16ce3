"""A table as named columns, each of which knows its keys and where it came from."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import AfterValidator, model_validator

from leak.core.base import Spec
from leak.core.errors import LeakError
from leak.core.names import normalize_name, suggestion
from leak.core.rows import KEYS, ROW_KEYS, SIDES
from leak.tables.grid import long_form, place, transposed
from leak.tables.numbers import BLANKS, DecimalMark, column_parser, count_of, decimal_mark
from leak.tables.read import read_as_saved
from leak.tables.summaries import summary_row

Key = tuple[str, ...]


class TableSpec(Spec):
    """A `[[table]]` section."""

    file: Annotated[str, AfterValidator(posixpath.normpath)]
    source: str | None = None
    target: str | None = None
    behavior: str | None = None
    arm: str | None = None
    seed: str | None = None
    context: str | None = None
    constants: dict[Literal["source", "target", "behavior", "arm", "seed"], str | int] = {}
    unordered: bool = False
    sheet: str | None = None
    key: str | None = None
    matrix: str | None = None
    transposed: bool = False
    not_summaries: list[str] = []  # names that would be taken for a row of totals or means

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        named = {key for key in ROW_KEYS if getattr(self, key)}
        if twice := named & set(self.constants):
            raise ValueError(f"{min(twice)} is both a column and a constant")
        if self.context and (named or self.constants or self.unordered):
            raise ValueError("a table of contexts has no other keys")
        if self.matrix is not None:
            if named or self.context or not self.constants.keys().isdisjoint(SIDES):
                raise ValueError(
                    "a matrix's keys are its rows and columns; expected only a behavior, arm or seed constant"
                )
            if normalize_name(self.matrix) in ("", *ROW_KEYS):
                raise ValueError('expected a name for the values of the matrix, such as "rate"')
        return self


class ColumnSpec(Spec):
    """A `[columns.NAME]` section."""

    label: str | None = None
    unit: str | None = None
    kind: Literal["similarity", "distance"] | None = None
    measure: str | None = None  # what it is a measure of, so that an answer pools like with like
    count: str | None = None
    total: str | None = None
    seeds: list[str] = []

    @model_validator(mode="after")
    def _has_one_definition(self) -> Self:
        if self.count and not self.total:
            raise ValueError("expected a total to go with the count")
        if self.count and self.seeds:
            raise ValueError("expected either count or seeds, not both")
        return self


@dataclass(frozen=True)
class Column:
    """One table's column. `keys` and `cells` share an index, which is the number of the line, row or record."""

    name: str
    keys: pd.DataFrame
    cells: "pd.Series[str] | pd.Series[float]"
    file: str | None = None
    mark: DecimalMark | None = field(default=".", repr=False)

    def place(self, line: object) -> str:
        return f"{place(self.file, self.cells.index, line)}, column {self.name}"

    @cached_property
    def numbers(self) -> "pd.Series[float]":
        if pd.api.types.is_numeric_dtype(self.cells):
            return self.cells.astype(float)
        distinct = self.cells.drop_duplicates()
        cells = list(map(str, distinct.tolist()))
        parse, parsed = column_parser(cells, self.mark), {}
        for line, cell in zip(distinct.index, cells, strict=True):
            try:
                parsed[cell] = parse(cell)
            except ValueError as error:
                raise LeakError(f"{self.place(line)}: {error}") from None
        return self.cells.map(parsed).astype(float)

    @cached_property
    def labels(self) -> "pd.Series[str]":
        """Missing where blank. "None" and "NA" are labels."""
        return self.cells.astype(str).where(self.cells.notna() & (self.cells != ""))

    @cached_property
    def is_blank(self) -> bool:
        return all(label.casefold() in BLANKS for label in self.labels.dropna().unique())

    @property
    def holds_counts(self) -> bool:
        """Whether it has cells such as "3/20"."""
        return not pd.api.types.is_numeric_dtype(self.cells) and any(
            map(count_of, self.cells.dropna().unique().tolist())
        )

    @property
    def own_keys(self) -> pd.DataFrame:
        """Without the mirror images that let an unordered pair be looked up either way round."""
        return self.keys[~self.keys.index.duplicated()]

    @property
    def canonical(self) -> list[str]:
        """The cells in a spelling that saving the file another way does not change."""
        # As a number, "3/20" would lose its total.
        if not self.holds_counts:
            with suppress(LeakError):
                return [repr(number + 0.0) for number in self.numbers.tolist()]
        return normalize_names(self.labels.fillna("")).tolist()


def read_columns(spec: TableSpec, folder: Path, *, has_arms: bool = False) -> list[Column]:
    return columns_of_table(spec, read_as_saved(folder / spec.file, sheet=spec.sheet, key=spec.key), has_arms=has_arms)


def columns_of_table(spec: TableSpec, saved: pd.DataFrame, *, has_arms: bool = False) -> list[Column]:
    """A column called arm is a key if the study `has_arms`, or if it tells rows apart. Otherwise it is a label."""
    if saved.empty:
        raise LeakError(f"{spec.file}: no rows below the header")
    table = _long_table(spec, saved).rename(columns=normalize_name)
    if spec.context:
        names = _key_column(spec, table, spec.context)
        _refuse_duplicates(spec, names.to_frame())
        attributes = table.drop(columns=normalize_name(spec.context))
        _refuse_summaries(spec, names.to_frame(), attributes, decimal_mark(attributes.to_numpy().ravel()))
        return list(context_columns(names, attributes, spec.file))
    headers = {key: getattr(spec, key) or key for key in ROW_KEYS if _is_keyed_by(spec, table, key)}
    others = [normalize_name(header) for key, header in headers.items() if key != "arm"]
    if not (spec.arm or has_arms or not set(others) <= set(table) or not others or table.duplicated(others).any()):
        headers.pop("arm", None)
    keys = pd.DataFrame({key: _key_column(spec, table, header) for key, header in headers.items()}, index=table.index)
    if set(KEYS).difference(["arm"]).isdisjoint(keys):
        raise LeakError(f'{spec.file}: name its key column, as in target = "{table.columns[0]}"')
    values = table.drop(columns=list({normalize_name(header) for header in headers.values()}))
    values = values.assign(**dict(_totals(values)))
    mark = decimal_mark(values.to_numpy().ravel())
    _refuse_summaries(spec, keys, values, mark)
    keys = keys.assign(**{key: str(value) for key, value in spec.constants.items()})
    if spec.unordered:
        if not set(SIDES) <= set(keys):
            raise LeakError(f"{spec.file}: unordered pairs need a source and a target")
        mirrored = keys[keys.source != keys.target].rename(columns={"source": "target", "target": "source"})
        keys = pd.concat([keys, mirrored])
    _refuse_duplicates(spec, keys)
    return [
        Column(name, keys, values[name].loc[keys.index], spec.file, mark)
        for name in values.columns
        if name not in ROW_KEYS or (name == "arm" and name not in keys)
    ]


def context_columns(names: "pd.Series[str]", attributes: pd.DataFrame, file: str) -> Iterator[Column]:
    """An attribute of a context, such as `family`, as `source_family` and `target_family`."""
    mark = decimal_mark(attributes.astype(str).fillna("").to_numpy().ravel())
    for side in SIDES:
        for name in attributes:
            yield Column(f"{side}_{name}", names.to_frame(side), attributes[str(name)], file, mark)


def _long_table(spec: TableSpec, saved: pd.DataFrame) -> pd.DataFrame:
    if spec.matrix is None:
        return transposed(Path(spec.file), saved) if spec.transposed else saved
    table = long_form(Path(spec.file), saved, spec.matrix, unordered=spec.unordered)
    return table.rename(columns={"source": "target", "target": "source"}) if spec.transposed else table


def _totals(values: pd.DataFrame) -> Iterator[tuple[str, list[str]]]:
    """A column of cells such as "3/20" is a rate, and its totals are a column too."""
    for name in values.columns:
        cells = values[name].tolist()
        if f"{name}_total" not in values and any(map(count_of, cells)):
            yield f"{name}_total", [count[1] if count else "" for count in map(count_of, cells)]


def _is_keyed_by(spec: TableSpec, table: pd.DataFrame, key: str) -> bool:
    """A column named after a key is that key, unless the study gives it another use."""
    claimed = {normalize_name(header) for other in ROW_KEYS if (header := getattr(spec, other))}
    return bool(getattr(spec, key)) or (key in table and key not in claimed and key not in spec.constants)


def _key_column(spec: TableSpec, table: pd.DataFrame, header: str) -> "pd.Series[str]":
    if normalize_name(header) not in table:
        raise LeakError(f"{spec.file} has no column {header!r}; {suggestion(header, table.columns)}")
    names = table[normalize_name(header)]
    if (names == "").any():
        raise LeakError(f"{place(spec.file, names.index, names.index[names == ''][0])}: the {header} is blank")
    return names


def _refuse_summaries(spec: TableSpec, keys: pd.DataFrame, values: pd.DataFrame, mark: DecimalMark | None) -> None:
    for key in keys:
        if (position := summary_row(keys, values, str(key), mark, spec.not_summaries)) is not None:
            name = keys[key].iloc[position]
            raise LeakError(
                f"{place(spec.file, keys.index, keys.index[position])}: a {'row or column' if spec.matrix else 'row'} "
                f"of totals or means would count as data; remove it, or if {name!r} is a name, add "
                f"not_summaries = [{json.dumps(name, ensure_ascii=False)}] to its [[table]]"
            )


def _refuse_duplicates(spec: TableSpec, keys: pd.DataFrame) -> None:
    seen: dict[Key, int] = {}
    for position, key in enumerate(normalized_keys(keys, keys.columns)):
        if (first := seen.setdefault(key, position)) != position:
            raise LeakError(
                f"{spec.file}, {keys.index.name}s {keys.index[first]} and {keys.index[position]}: both are "
                f"{', '.join(keys.iloc[position])}; name the key that tells them apart "
                "(source, target, behavior, arm or seed), or remove one"
            )


def normalized_keys(keys: pd.DataFrame, names: Iterable[str]) -> list[Key]:
    """What each row is joined by."""
    return list(zip(*(_normalized(keys[name]).tolist() for name in names), strict=True))


def normalize_names(names: "pd.Series[str]") -> "pd.Series[str]":
    return pd.Series(_normalized(names), index=names.index, name=names.name, dtype="str")


def _normalized(names: "pd.Series[str]") -> NDArray[np.object_]:
    codes, distinct = names.array.factorize()
    return np.array([*map(normalize_name, distinct.to_numpy()), None], dtype=object).take(codes)
