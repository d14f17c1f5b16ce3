"""Reading and writing the JSON files of leak's own formats."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from leak.core.base import Stored
from leak.core.errors import LeakError, error_context
from leak.core.files import write_atomically
from leak.core.text import read_text

Content = TypeVar("Content", bound=Stored)


def read_stored(path: Path, kind: type[Content]) -> Content | None:
    if not path.exists():
        return None
    text = read_text(path)
    with error_context(f"{path}: "):
        return parse_stored(
            text, kind, newer="format {} needs a newer leak", damaged="damaged ({}); restore it from version control"
        )


def parse_stored(content: str | bytes, kind: type[Content], *, newer: str, damaged: str) -> Content:
    """`newer` and `damaged` word the two refusals, with {} for the format and for the cause."""
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise LeakError(newer.format(problem["input"])) from None
        raise LeakError(damaged.format(" ".join([*map(str, problem["loc"]), problem["msg"]]))) from None


def stored_text(content: Stored) -> str:
    return content.model_dump_json(indent=2) + "\n"


def write_stored(path: Path, content: Stored) -> None:
    """For a file that was read as its kind first, which shows that it is leak's."""
    write_atomically(path, stored_text(content))
