"""The JSON files that leak keeps beside a study."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from leak.base import Record
from leak.errors import LeakError
from leak.files import write_atomically
from leak.tables.read import read_text

Stored = TypeVar("Stored", bound=Record)


def read_stored(path: Path, kind: type[Stored]) -> Stored | None:
    if not path.exists():
        return None
    try:
        return kind.model_validate_json(read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise LeakError(f"{path}: format {problem['input']} needs a newer leak") from None
        cause = " ".join([*map(str, problem["loc"]), problem["msg"]])
        raise LeakError(f"{path}: damaged ({cause}); restore it from version control") from None


def stored_text(content: Record) -> str:
    return content.model_dump_json(indent=2) + "\n"


def write_stored(path: Path, content: Record) -> None:
    """For a file that was read as its kind first, which shows that it is leak's."""
    write_atomically(path, stored_text(content))
