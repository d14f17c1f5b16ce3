"""Telling a row of totals or means from a context that is merely called "mean"."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from leak.core.names import normalize_name
from leak.tables.numbers import DecimalMark, to_number

# As people, pandas and spreadsheets name them, in English, German, French and Spanish.
_STATISTIC = (
    r"(sub|grand)?totals?|sum|means?|median|averages?|avg|overall|all|pooled|summary|std|stdev|sd|sem|deviation|min|max"
    r"|minimum|maximum|count|summe|gesamt\w*|insgesamt|ergebnis|mittelwert|durchschnitt|moyenne|somme|promedio|suma|media"
)
_QUALIFIER = (
    r"grand|weighted|macro|micro|standard|dev|error|n|\d+|of|over|across|the|rows?|columns?|values?|rates?|scores?"
    r"|g[eé]n[eé]rale?|(persona|context|target|source|bystander|dataset|seed|run|prompt|group)s?|[a-z]"
)
_EVERYDAY_WORDS = {"mean", "average", "max", "count", "media"}
LAST_NAMES = 5  # a mean may be followed by a deviation, a range and a note
# How rarely chance may make a row agree with a statistic of the others, for that to show that it is one.
CHANCE_IF_NAMED, CHANCE_IF_HINTED, CHANCE_OTHERWISE = 0.25, 0.02, 1e-6
FEWEST_ROWS = 3


def summary_row(
    keys: pd.DataFrame, values: pd.DataFrame, key: str, mark: DecimalMark | None, real_names: Collection[str]
) -> int | None:
    """The position of the first row whose `key` names a summary of other rows. `real_names` never do."""
    names, others = keys[key].reset_index(drop=True), keys.drop(columns=key).to_numpy()
    distinct, real = names.drop_duplicates(), set(map(normalize_name, real_names))
    is_named = distinct.map(_is_named_as_summary)
    is_hinted = is_named | distinct.map(_has_a_statistic)
    ordinary = distinct[~is_hinted]
    last = distinct.index[max((len(distinct) + 1) // 2, len(distinct) - LAST_NAMES) :]
    for position in dict.fromkeys(map(int, [*distinct.index[is_hinted], distinct.index[-1]])):
        if normalize_name(name := names[position]) in real:
            continue
        is_at_an_end = position in last or (position == 0 and normalize_name(name) not in _EVERYDAY_WORDS)
        if is_named[position] and is_at_an_end and not _reads_as_a_name(name, ordinary):
            return position
        # The rows that it would summarise share its other keys.
        group = (others == others[position]).all(axis=1) & (names.isin(ordinary) & (names != name)).to_numpy()
        chance = _chance_of_agreeing(
            values.iloc[position].to_dict(), values[group], mark, of_extremes=normalize_name(name)[:3] in ("min", "max")
        )
        if chance < (
            CHANCE_IF_NAMED if is_named[position] else CHANCE_IF_HINTED if is_hinted[position] else CHANCE_OTHERWISE
        ):
            return position
    return None


def _is_named_as_summary(name: str) -> bool:
    words = " ".join(re.findall(r"[^\W_]+", normalize_name(name)))
    return bool(re.fullmatch(rf"(({_QUALIFIER}) )*({_STATISTIC})( ({_STATISTIC}|{_QUALIFIER}))*", words))


def _has_a_statistic(name: str) -> bool:
    """As "Mean (excl. source)" has, and also "mean teacher"."""
    return any(re.fullmatch(f"{_STATISTIC}|m|se", word) for word in re.findall(r"[^\W_]+", normalize_name(name)))


def _reads_as_a_name(name: str, others: "pd.Series[str]") -> bool:
    """An everyday word, in the same letter case as the other names."""
    alike = others.str[:1].str.isupper() == name[0].isupper()
    return normalize_name(name) in _EVERYDAY_WORDS and not name.isupper() and bool(alike.mean() > 0.5)


def _chance_of_agreeing(
    row: Mapping[Any, str], rest: pd.DataFrame, mark: DecimalMark | None, *, of_extremes: bool
) -> float:
    """Roughly, that an ordinary row would be so near statistics of the rest. 1 unless most of its numbers are."""
    chances = []
    for column, cell in row.items():
        with suppress(ValueError):
            if len(rest) < FEWEST_ROWS or np.isnan(value := to_number(cell, mark)):
                continue
            cells = rest[str(column)]
            numbers = cells.map({each: to_number(each, mark) for each in cells.unique()}).dropna().to_numpy(float)
            # The middle of an even series is its mean, and nothing is learnt from a constant.
            if len(set(np.diff(np.unique(numbers)).round(12))) < 2:
                continue
            decimals = len(np.format_float_positional(value).partition(".")[2])
            step = max(10.0**-decimals if decimals or (numbers % 1 == 0).all() else 0.01, 1e-9 * abs(value))
            # A summary of the bystanders leaves out the source, whose value is the highest or the lowest.
            ordered = np.sort(numbers)
            statistics = [
                numbers.sum(),
                np.median(numbers),
                numbers.std(ddof=1),
                *ordered[[0, -1] if of_extremes else []],
            ]
            statistics += [each.mean() for each in (ordered, ordered[1:], ordered[:-1])]
            agrees = value != 0 and any(abs(value - each) <= 0.51 * step for each in statistics)
            chances.append(min(1.0, max(step / numbers.std(), (numbers == value).mean())) if agrees else None)
    agreeing = [each for each in chances if each is not None]
    return float(np.prod(agreeing)) if 2 * len(agreeing) > len(chances) else 1.0
