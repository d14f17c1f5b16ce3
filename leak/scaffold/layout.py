"""How a table that no study describes yet is probably laid out."""

import re
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from leak.core.errors import LeakError
from leak.core.names import normalize_name
from leak.core.rows import ROW_KEYS, SIDES
from leak.tables.columns import TableSpec, normalize_names
from leak.tables.grid import ROW_NAME
from leak.tables.numbers import BLANKS, count_of
from leak.tables.spellings import without_punctuation

_KEY_NAMES = {
    "source": r"(source|src|train|trained|training)(_(persona|context|prompt|name|on))?|(narrow_)?dataset|from",
    "target": r"(target|tgt|eval|test|bystander)(_(persona|context|prompt|name))?|to",
    "behavior": r"behaviou?r|trait",
    "seed": r"seed|run|replicate",
}
_TARGETS_DOWN = re.compile(rf"({_KEY_NAMES['target']})(_({_KEY_NAMES['source']}))?")  # a matrix's corner
CHECKPOINT = re.compile(r"step|epoch|checkpoint|ckpt")
_CONTEXT_NAME = re.compile(rf"(persona|context|{ROW_NAME})(_(name|id|\w))?|name|id")
_NUMBER = re.compile(r"[-−+]?[\d.,\s]*\d([eE][-+]?\d+)?\s*%?")


def words(name: str) -> str:
    """A name as lower-case words with underscores between them: "Emission rate (%)" is emission_rate."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def holds_numbers(cells: "pd.Series[Any]") -> bool:
    """Most are numbers, so one that is not is a mistake to be reported."""
    filled = [cell for cell in map(str, cells.dropna()) if cell.casefold() not in BLANKS]
    return sum(bool(_NUMBER.fullmatch(cell) or count_of(cell)) for cell in filled) > len(filled) / 2


def _holds_names(cells: "pd.Series[str]") -> bool:
    return not holds_numbers(cells) and not cells.str.casefold().isin(BLANKS).all()


def table_name(spec: TableSpec) -> str:
    return words(spec.sheet or Path(spec.file).stem)


def guess_layout(spec: TableSpec, saved: pd.DataFrame, *, is_one_quantity: bool) -> tuple[TableSpec, list[str]]:
    """The spec with its keys filled in, and each guess in words.

    `is_one_quantity` says that the table's name is that of a quantity, and that none of its headers is.
    """
    if _is_matrix(saved, is_one_quantity):
        name = table_name(spec)
        name = "value" if name in ("", *ROW_KEYS) else name
        by_target = bool(_TARGETS_DOWN.fullmatch(words(saved.columns[0])))
        layout: dict[str, object] = {"matrix": name, "unordered": _is_triangle(saved), "transposed": by_target}
        rows = "target, as its corner says" if by_target else "source. If its rows are targets, add transposed = true"
        guesses = [f"{spec.file!r} is a matrix of {name!r}, with a row for each {rows}."]
    else:
        keys = _keys(spec, saved)
        layout = {key: name for key, name in keys.items() if normalize_name(name) != key}
        layout |= {"unordered": _has_unordered_pairs(saved, keys)}
        guesses = [f"In {spec.file!r}, " + ", ".join(f"{name!r} is the {key}" for key, name in keys.items()) + "."]
        if CHECKPOINT.fullmatch(words(keys.get("seed", ""))):
            guesses.append("A checkpoint is no seed, so each claim keeps only the last, with `where`.")
        elif "seed" in keys:
            guesses.append("Seeds are replicates, and are averaged.")
    if layout["unordered"]:
        guesses.append("Each pair is given once, so it stands for both directions.")
    return TableSpec.model_validate(spec.model_dump() | layout), guesses


def _is_matrix(saved: pd.DataFrame, is_one_quantity: bool) -> bool:
    corner, *headers = map(normalize_name, saved.columns)
    if len(headers) < 2 or any(_holds_names(saved[name]) for name in saved.columns[1:]):
        return False
    rows, headers = set(saved.iloc[:, 0].map(without_punctuation)), list(map(without_punctuation, headers))
    names_both_sides = re.search(r"source.*target|train.*(eval|test)|target.*source|(eval|test).*train", corner)
    if names_both_sides or (is_one_quantity and corner in (ROW_NAME, "source")):
        return True
    return len(rows.intersection(headers)) >= max(2, min(len(rows), len(headers)) / 2)


def _is_triangle(saved: pd.DataFrame) -> bool:
    pairs = [
        (normalize_name(source), normalize_name(target))
        for target in saved.columns[1:]
        for source, cell in zip(saved.iloc[:, 0], saved[target], strict=True)
        if cell.casefold() not in BLANKS
    ]
    return _is_half_of_all_pairs(pairs)


def _has_unordered_pairs(saved: pd.DataFrame, keys: dict[str, str]) -> bool:
    sides = [normalize_names(saved[keys[side]]) for side in SIDES if side in keys]
    return len(sides) == 2 and _is_half_of_all_pairs(list(zip(*sides, strict=True)))


def _is_half_of_all_pairs(pairs: list[tuple[str, str]]) -> bool:
    ordered = {(source, target) for source, target in pairs if source != target}
    names = len({name for pair in ordered for name in pair})
    return names > 2 and len(ordered) == len(set(map(frozenset, ordered))) == names * (names - 1) // 2


def _keys(spec: TableSpec, saved: pd.DataFrame) -> dict[str, str]:
    """By their headers, and then the fewest columns of names that tell the rows apart."""
    text = [name for name in saved.columns if _holds_names(saved[name])]
    keys = {}
    for key, pattern in _KEY_NAMES.items():
        named = [name for name in saved.columns if re.fullmatch(pattern, words(name))]
        if named := [name for name in named if name in text or key == "seed" or normalize_name(name) == key]:
            keys[key] = min(named, key=lambda name: normalize_name(name) != key)
    for name in saved.columns:
        if CHECKPOINT.fullmatch(words(name)) and holds_numbers(saved[name]) and saved[name].nunique() <= len(saved) / 2:
            keys.setdefault("seed", name)
    contexts = [name for name in saved.columns if _CONTEXT_NAME.fullmatch(words(name))]
    ranked = dict.fromkeys([*(name for name in contexts if name in text), *text, *contexts])
    spare = [name for name in ranked if name not in keys.values()][:10]
    free = [side for side in SIDES if side not in keys]
    choices = [
        keys | dict(zip(free[len(free) - count :], sorted(names, key=contexts.__contains__), strict=True))
        for count in range(len(free) + 1)
        for names in combinations(spare, count)
        if count or len(free) < 2
    ]
    if not choices:
        raise LeakError(f"{spec.file}: expected a column of names, such as persona, or source and target")
    # A few repeated rows are a mistake to be reported, and no reason to take a label for a key.
    return next((choice for choice in choices if saved[list(choice.values())].duplicated().mean() < 0.25), choices[0])
