"""Reading and writing the JSON files of leak's own formats."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from leak.core.base import Stored
from leak.core.errors import LeakError
from leak.core.files import write_atomically
from leak.core.text import read_text

Content = TypeVar("Content", bound=Stored)


def read_stored(path: Path, kind: type[Content]) -> Content | None:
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


def stored_text(content: Stored) -> str:
    return content.model_dump_json(indent=2) + "\n"


def write_stored(path: Path, content: Stored) -> None:
    """For a file that was read as its kind first, which shows that it is leak's."""
    write_atomically(path, stored_text(content))
