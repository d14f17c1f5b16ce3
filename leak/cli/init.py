"""`leak init`: a first study, from published figures or from the user's tables."""

import os
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from leak.core.errors import LeakError
from leak.scaffold.draft import draft_study
from leak.scaffold.draft_text import study_text
from leak.scaffold.starter import starter_files
from leak.study.load import STUDY_FILE
from leak.tables.columns import TableSpec
from leak.tables.read import WORKBOOKS


def init_study(
    folder: Path | None, tables: list[Path], *, sheets: list[str], key: str | None, source: str | None
) -> None:
    if not tables and (sheets or key or source):
        raise LeakError("--sheet, --key and --source describe a table; give it with --from")
    folder = folder or Path(f"{tables[0].stem}-study" if tables else "my-study")
    if tables:
        draft = draft_study(_specs(tables, sheets, key), source)
        _write_new(folder, {STUDY_FILE: study_text(draft, folder).encode()})
        print("Guesses, to check in that file:", *(f"  {guess}" for guess in draft.guesses), *draft.remarks, sep="\n")
    else:
        _write_new(folder, starter_files())
    print(f"Run it with: leak claims --study={shlex.quote(str(folder))}")


def init_from_template(name: str, folder: Path | None) -> None:
    template = files("leak.claims") / "templates" / name
    folder = folder or Path(f"{name}-study")
    _write_new(folder, {file.name: file.read_bytes() for file in sorted(template.iterdir(), key=str)})
    print(f"Follow the steps at the top of {folder / STUDY_FILE}.")


def _specs(tables: list[Path], sheets: list[str], key: str | None) -> list[TableSpec]:
    specs = []
    for path in dict.fromkeys(tables):
        file, suffix = os.path.relpath(path.resolve()), path.suffix.lower()
        if sheets and suffix in WORKBOOKS:
            specs += [TableSpec(file=file, sheet=sheet) for sheet in dict.fromkeys(sheets)]
        else:
            specs.append(TableSpec(file=file, key=key if suffix == ".json" else None))
    if sheets and not any(spec.sheet for spec in specs):
        raise LeakError("--sheet applies only to a workbook")
    if key and not any(spec.key for spec in specs):
        raise LeakError("--key applies only to a .json file")
    return specs


def _write_new(folder: Path, contents: Mapping[str, bytes]) -> None:
    if taken := [folder / name for name in contents if os.path.lexists(folder / name)]:
        raise LeakError(f"{taken[0]} exists, and leak init never overwrites; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with (folder / name).open("xb") as file:
            file.write(content)
    print(f"Wrote {', '.join(str(folder / name) for name in contents)}.")
