"""A Parquet file."""

from pathlib import Path

import pandas as pd
import pyarrow as arrow  # type: ignore[import-untyped]
from pyarrow import parquet

from leak.core.errors import LeakError
from leak.core.limits import check_bytes, check_cells
from leak.tables.grid import cell_text, table_of, text_rows


def parquet_table(path: Path) -> pd.DataFrame:
    try:
        with parquet.ParquetFile(path) as file:
            about = file.metadata
            check_cells(path, about.num_rows, about.num_columns)
            unpacked = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
            check_bytes(path, unpacked, " when unpacked")
            frame = file.read().to_pandas(integer_object_nulls=True)
    except (arrow.ArrowException, OSError) as error:
        raise LeakError(f"{path}: cannot be read as Parquet ({error})") from error
    index = [(name, frame.index.get_level_values(level)) for level, name in enumerate(frame.index.names)]
    columns = [*((name, values) for name, values in index if name not in frame), *frame.items()]
    # NumPy's scalars print a float32 as it was typed, where Python's would add digits.
    rows = zip(*(values.to_numpy() for _, values in columns), strict=True)
    return table_of(path, [cell_text(name) for name, _ in columns], text_rows(rows), "row")
