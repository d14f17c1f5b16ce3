"""JSON and JSON Lines, in the shapes that scripts and pandas write."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from leak.core.errors import LeakError
from leak.core.limits import check_cells
from leak.core.names import suggestion
from leak.tables.grid import ROW_NAME, cell_text, table_of, table_of_records, text_rows

JsonObject = dict[str, Any]


def json_lines_table(path: Path, text: str) -> pd.DataFrame:
    check_cells(path, text.count("\n"))
    records = {}
    for number, line in enumerate(text.split("\n") if "\n" in text else text.split("\r"), 1):
        if line.strip():
            record = _parsed(path, line, number)
            if not isinstance(record, dict):
                raise LeakError(f"{path}, line {number}: expected one object on each line")
            records[number] = _flat(path, record)
    return table_of_records(path, records, "line")


def json_table(path: Path, text: str, key: str | None) -> pd.DataFrame:
    if not text.strip():
        raise LeakError(f"{path}: the file is empty")
    check_cells(path, text.count("{"))
    node = _parsed(path, text)
    if key is not None:
        if not isinstance(node, dict) or key not in node:
            raise LeakError(f"{path} has no key {key!r}; {suggestion(key, node if isinstance(node, dict) else [])}")
        node = node[key]
    if isinstance(node, list) and _all_are(node, list):
        return table_of(path, [cell_text(name) for name in node[0]], text_rows(node[1:], 2), "record")
    records = {number: _flat(path, record) for number, record in enumerate(_records(path, node), 1)}
    return table_of_records(path, records, "record")


def _parsed(path: Path, text: str, line: int | None = None) -> Any:
    where = f"{path}, line {line}" if line else str(path)

    def without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
        if len(mapping := dict(pairs)) < len(pairs):
            raise LeakError(f"{where}: an object has {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} twice")
        return mapping

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        hint = "; name the file .jsonl if it has an object on each line" if error.msg == "Extra data" else ""
        problem = f"expected JSON ({error.msg}, at character {error.colno}){'' if line else hint}"
        raise LeakError(f"{path}, line {line or error.lineno}: {problem}") from None
    except (ValueError, RecursionError) as error:
        raise LeakError(f"{where}: expected JSON ({error})") from None


def _records(path: Path, node: Any, depth: int = 1) -> list[JsonObject]:
    """The rows that a node stands for. The keys of a mapping become a column of row names."""
    name = ROW_NAME if depth == 1 else f"{ROW_NAME}_{depth}"
    if node in ([], {}) or (isinstance(node, list) and _all_are(node, dict)):
        return list(node)
    if not isinstance(node, dict) or depth > 4:
        raise LeakError(f"{path}: expected a list of objects, a mapping of names, or a named matrix")
    check_cells(path, len(node))
    if _is_named_matrix(node):
        return _matrix_records(path, {"matrix": node})
    if all(map(_is_named_matrix, node.values())):
        return _matrix_records(path, node)
    if isinstance(node.get("columns"), list) and _all_are(node.get("data"), list):  # pandas' "split"
        rows = [dict(_paired(path, node["columns"], row, "a row of data")) for row in node["data"]]
        labels = [label for label in node.get("index", []) if isinstance(label, str)]
        return [{name: label} | row for label, row in _paired(path, labels, rows, "data")] if labels else rows
    if node.keys() == {"schema", "data"}:  # pandas' "table"
        return _records(path, node["data"], depth)
    if columns := _columns(node):
        first = next(iter(columns.values()))
        cells = [[cell for _, cell in _paired(path, first, column, repr(key))] for key, column in columns.items()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
    parts = [key for key, value in node.items() if isinstance(value, dict | list)]
    if not parts:
        return [{name: key, "value": value} for key, value in node.items()]
    tables = [key for key in parts if _holds_rows(node[key])]
    if len(parts) == sum(value is not None for value in node.values()) and len(tables) in (0, len(parts)):
        if tables:
            return [{name: key} | row for key in tables for row in _records(path, node[key], depth + 1)]
        if all(isinstance(node[key], dict) for key in parts):
            return [{name: key} | (record or {}) for key, record in node.items()]
    # One table beside the run's settings, and not one row that is nested deeper than the rest.
    if len(tables) == 1 and (len(parts) < len(node) or isinstance(node[tables[0]], list)):
        return _records(path, node[tables[0]], depth)
    raise LeakError(f"{path}: the table could be under {', '.join(map(repr, parts[:12]))}; choose with `key`")


def _all_are(node: Any, kind: type) -> bool:
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
    return bool(members) and all(isinstance(member, kind) for member in members)


def _holds_rows(node: Any) -> bool:
    return _all_are(node, dict) or _is_named_matrix(node)


def _columns(node: JsonObject) -> dict[str, list[Any]]:
    """A list for each column, or pandas' default: a mapping from row numbers for each, with names in one of them."""
    if _all_are(node, list) and not any(map(_holds_rows, node.values())):
        return node
    first = next(iter(node.values()))
    if (
        _all_are(node, dict)
        and all(map(str.isdigit, first))
        and all(column.keys() == first.keys() for column in node.values())
        and any(_all_are(column, str) for column in node.values())
    ):
        return {name: [column[row] for row in first] for name, column in node.items()}
    return {}


def _is_named_matrix(node: Any) -> bool:
    return isinstance(node, dict) and _all_are(node.get("matrix"), list)


def _matrix_records(path: Path, matrices: JsonObject) -> list[JsonObject]:
    """A row for each pair, with a column for each matrix."""
    rows: dict[tuple[str, str], JsonObject] = {}
    for column, node in matrices.items():
        lists = {key: value for key, value in node.items() if isinstance(value, list) and _all_are(value, str)}
        if {"sources", "targets"} <= lists.keys():
            sources, targets = lists["sources"], lists["targets"]
        elif len(lists) == 1:
            sources = targets = next(iter(lists.values()))
        else:
            raise LeakError(f"{path}: expected one list of names beside {column!r}, or `sources` and `targets`")
        check_cells(path, len(sources) * len(targets), len(matrices))
        for source, values in _paired(path, sources, node["matrix"], repr(column)):
            for target, value in _paired(path, targets, values, f"the row of {source!r} in {column!r}"):
                row = rows.setdefault((source, target), {"source": source, "target": target})
                if column in row:
                    raise LeakError(f"{path}: {column!r} has {source} → {target} twice; expected different names")
                row[column] = value
    return list(rows.values())


def _paired(path: Path, names: list[Any], values: list[Any], what: str) -> Iterator[tuple[str, Any]]:
    if len(names) != len(values):
        raise LeakError(f"{path}: {what} has {len(values)} entries; expected {len(names)}")
    return zip(map(cell_text, names), values, strict=True)


def _flat(path: Path, record: JsonObject, prefix: str = "") -> JsonObject:
    """{"marker": {"rate": 1}} is the column marker.rate."""
    flat: JsonObject = {}
    for name, value in record.items():
        more = _flat(path, value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        if twice := flat.keys() & more.keys():
            raise LeakError(f"{path}: 2 columns are named {min(twice)!r}")
        flat |= more
    return flat
