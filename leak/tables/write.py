"""Writing a table that a spreadsheet can open safely, and that reads back the same."""

import pandas as pd

from leak.formulas import as_text


def csv_text(table: pd.DataFrame) -> str:
    safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell).rename(columns=as_text)
    return safe.to_csv(index=False, lineterminator="\n")
