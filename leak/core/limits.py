"""How large a table may be. Each reader checks as soon as it can tell, and before it builds anything."""

from pathlib import Path

from leak.core.errors import LeakError

MAX_BYTES = 100_000_000
MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000


def check_bytes(path: Path, size: int, state: str = "") -> None:
    if size > MAX_BYTES:
        raise LeakError(f"{path}: larger than the limit of {MAX_BYTES // 10**6} MB{state}")


def check_cells(path: Path, rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise LeakError(f"{path}: {rows:,} rows, over the limit of {MAX_ROWS:,}")
    if rows * columns > MAX_CELLS:
        raise LeakError(f"{path}: {rows:,} rows of {columns:,} columns, over the limit of {MAX_CELLS:,} cells")
