"""A source × target matrix as a long table."""

from pathlib import Path

import pandas as pd

from leak.errors import LeakError
from leak.tables.limits import check_cells
from leak.tables.names import fold
from leak.tables.numbers import BLANKS


def long_form(path: Path, matrix: pd.DataFrame, name: str, *, unordered: bool) -> pd.DataFrame:
    """The first column names the sources, and the header the targets."""
    sources, targets = matrix.iloc[:, 0], list(matrix.columns[1:])
    if not targets or sources.str.fullmatch(r"[-−]?\d*[.,]\d+%?").any():
        raise LeakError(f"{path}: expected a matrix, with names down its first column and across its header")
    check_cells(path, len(sources) * len(targets))
    table = pd.DataFrame(
        {
            "source": sources.repeat(len(targets)).to_numpy(),
            "target": targets * len(sources),
            name: matrix.iloc[:, 1:].to_numpy().ravel(),
        },
        index=pd.Index([f"{row} under {target}" for row in matrix.index for target in targets], name=matrix.index.name),
        dtype=str,
    )
    return _each_pair_once(table, name) if unordered else table


def _each_pair_once(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """One triangle may be blank, or repeat the other. Two that disagree are left to be refused as duplicates."""
    pairs = [frozenset(map(fold, pair)) for pair in zip(table.source, table.target, strict=True)]
    blank = table[name].str.casefold().isin(BLANKS)
    cells = pd.DataFrame({"pair": pairs, "cell": table[name].mask(blank, "")})
    return table[~cells.duplicated() & ~(blank & cells.pair.isin(set(cells.pair[~blank])))]
