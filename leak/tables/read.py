"""Reading a delimited file as text."""

from pathlib import Path

import pandas as pd


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as a stripped string, "" where blank, indexed by line number, with lower-case headers."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    frame.index = frame.index + 2
    return frame.rename(columns=str.lower).map(str.strip)
