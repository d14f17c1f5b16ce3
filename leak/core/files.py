"""Writing files: whole or not at all, and never over one that is the user's."""

import hashlib
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from leak.core.errors import LeakError

SIGNATURE_BYTES = 4096


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader sees the old file or the new one, never half of either. A link is followed, and stays."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def check_writable(path: Path) -> None:
    """Refuse a place where no file can be written, or a file that this user may not change."""
    folder = next(each for each in Path(os.path.realpath(path)).parents if os.path.lexists(each))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise LeakError(f"{path} cannot be written: expected {folder} to be a folder that can be written to")
    if path.exists() and not path.is_file():
        raise LeakError(f"{path}: expected a file, found a {'folder' if path.is_dir() else 'device or a pipe'}")
    if path.exists() and not os.access(path, os.W_OK):
        raise LeakError(f"{path} is read-only, so it is left as it is")


def unix_lines(content: bytes) -> bytes:
    """Without the line ends that a checkout on Windows adds."""
    return content.replace(b"\r\n", b"\n")


def starts_like(pattern: str) -> Callable[[Path], bool]:
    """A test of whether a file starts with text that matches a regular expression."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern.encode(), file.read(SIGNATURE_BYTES), re.DOTALL))

    return matches


@dataclass(frozen=True)
class Output:
    """A file that a command writes, and that it replaces only if it can tell that it wrote it.

    `is_ours` tells from the content. A file that people go on to edit, such as a table, also gets a `receipt`: a hidden
    file beside it with its hash, which then decides.
    """

    path: Path
    what: str  # "a forecast"
    is_ours: Callable[[Path], bool]
    receipt: bool = False

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Call this before any work. `inputs` are the other files that the command uses."""
        if os.path.realpath(self.path) in map(os.path.realpath, inputs):
            raise LeakError(f"{self.path}: the command already uses that file; expected another name")
        check_writable(self.path)
        if not self.path.exists() or not self.path.stat().st_size:
            return
        if self.receipt and not self.path.stat().st_mode & stat.S_IWUSR:  # even root would want to be asked
            raise LeakError(f"{self.path} is read-only, so it is left as it is")
        if self.receipt and self._receipt_path.is_file():
            is_ours = self._receipt_line(self.path.read_bytes()) in unix_lines(self._receipt_path.read_bytes())
        else:
            is_ours = self.is_ours(self.path)
        if not is_ours:
            raise LeakError(
                f"{self.path} is not {self.what} as leak wrote it, so it is not replaced; "
                "move it, or write somewhere else"
            )

    def write(self, content: str | bytes) -> None:
        self.check()
        content = content.encode() if isinstance(content, str) else content
        if self.receipt:
            # It vouches for the old content too, in case the new is never written.
            vouched = [self.path.read_bytes(), content] if self.path.exists() else [content]
            write_atomically(self._receipt_path, b"".join(map(self._receipt_line, vouched)))
        write_atomically(self.path, content)

    @property
    def _receipt_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.leak")

    def _receipt_line(self, content: bytes) -> bytes:
        sha256 = hashlib.sha256(unix_lines(content)).hexdigest()
        return f"{sha256} is {self.what} that leak wrote.\n".encode()
