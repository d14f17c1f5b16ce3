"""Reading a user's file as text."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import chardet

from leak.core.errors import LeakError
from leak.core.limits import MAX_BYTES, check_bytes

# Only the first six are read. The rest are here to be recognised: in a short file, no guess among them can be trusted.
ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"),
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874", "cp850", "koi8-r"),
    *("mac-roman", "cp932", "euc-jp", "cp949", "gb18030", "big5"),
]


def read_text(path: Path) -> str:
    with within_limit(path):
        data = path.read_bytes()
    found = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"] or "utf-8"
    with suppress(UnicodeDecodeError):
        text = data.decode(found)
        # Windows-1252 must be what was found, and in all of the file: a part in UTF-8 would be garbled.
        if found.lower().startswith("utf") or (
            text == data.decode("cp1252") and data.decode(errors="ignore").isascii()
        ):
            return text
    raise LeakError(f"{path}: its encoding is not UTF-8, UTF-16 or plainly Windows-1252; save it as UTF-8 text")


@contextmanager
def within_limit(path: Path) -> Iterator[None]:
    try:
        check_bytes(path, path.stat().st_size)
        yield
    except OSError as error:
        raise LeakError(f"{path}: {error.strerror or error}") from error
