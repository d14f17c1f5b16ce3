"""A draft as the text of a study file."""

import os
import textwrap
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from leak.scaffold.draft import Draft, Section

WIDTH = 118


def study_text(draft: Draft, folder: Path) -> str:
    """The study file to be kept in `folder`."""
    document = tomlkit.document()
    _comment(document, "Drafted by leak init from the names of the columns. Check each guess before you register.")
    for remark in draft.remarks:
        _comment(document, remark)
    document.add(tomlkit.nl())
    _fill(document, draft.head)
    tables, columns, claims = tomlkit.aot(), tomlkit.table(is_super_table=True), tomlkit.table(is_super_table=True)
    for section in draft.tables:
        file = Path(os.path.relpath(Path(section.keys["file"]).resolve(), folder.resolve())).as_posix()
        tables.append(_table(Section(section.keys | {"file": file}, section.guesses)))
    for name, section in draft.columns.items():
        columns.add(name, _table(section))
    for name, section in draft.claims.items():
        entries = tomlkit.aot()
        entries.append(_table(section))
        claims.add(name, entries)
    return tomlkit.dumps(document.add("table", tables).add("columns", columns).add("claims", claims))


def _table(section: Section) -> Table:
    table = tomlkit.table()
    _fill(table, section)
    return table


def _fill(table: Table | tomlkit.TOMLDocument, section: Section) -> None:
    for guess in section.guesses:
        _comment(table, f"Guess: {guess}")
    for key, value in section.keys.items():
        table.add(key, _inline(value))


def _comment(table: Table | tomlkit.TOMLDocument, text: str) -> None:
    for line in textwrap.wrap(text, WIDTH, break_long_words=False, break_on_hyphens=False):
        table.add(tomlkit.comment(line))


def _inline(value: Any) -> Any:
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array.multiline(True)
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table
    return value
