"""What each column of numbers probably is, from its name. How the columns correlate is never looked at."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from leak.scaffold.layout import CHECKPOINT, holds_numbers, words
from leak.tables.columns import Column

ColumnQuantity = Literal[
    "rate", "logp", "cosine", "divergence", "similarity", "distance", "count", "total", "aside", "unknown"
]

# The first that matches whole words of the name wins.
_NAMED: dict[ColumnQuantity, str] = {
    "aside": r"base(line)?|prior|lo|hi|low(er)?|high|upper|ci|se|sem|sd|std(err)?|"
    r"rank|index|unnamed|id|tokens|step$|epoch$",
    "total": r"total|samples|trials|^answers|n$|^n_(answers|responses|completions|generations)",
    "count": r"k$|found|count|hits|emitted|^n_with",
    "cosine": r"cos(ine)?(sim)?",
    "divergence": r"jsd?|kld?|div|divergence|jensen",
    "distance": r"dist|distance|dissim(ilarity)?|euclidean",
    "similarity": r"sim|similarity|overlap|jac|jaccard",
    "logp": r"log_?p|log_?probs?|log_probability",
    "rate": r"rate|emissions?|leak|leakage|outcome|misalignment|sycophancy|delta|score|pct|percent",
}
_SAYS_NOTHING = re.compile(r"(layer|l|block)?_?\d+|value|matrix")


@dataclass(frozen=True)
class NumberColumn:
    """A column of numbers, with the quantity that its name suggests."""

    column: Column
    role: ColumnQuantity
    kind: Literal["similarity", "distance"]

    @property
    def name(self) -> str:
        return self.column.name


def candidates(columns: Sequence[Column]) -> list[NumberColumn]:
    """The columns of numbers, in the order of the files, except that a series of checkpoints has its last one first."""
    found = [_candidate(column) for column in columns if holds_numbers(column.labels)]
    series = [re.sub(rf"({CHECKPOINT.pattern})_?\d+$", "", each.name) for each in found]
    order = sorted(range(len(found)), key=lambda at: (series.index(series[at]), -_final_number(found[at].name)))
    return [found[at] for at in order]


def role_of(name: str) -> ColumnQuantity:
    return next((role for role, pattern in _NAMED.items() if _has(pattern, words(name))), "unknown")


def _candidate(column: Column) -> NumberColumn:
    name = words(column.name)
    if _SAYS_NOTHING.fullmatch(name):  # such as layer_20 in cosine_matrix.json
        name = words(Path(str(column.file)).stem)
    role = role_of(name)
    if role in ("count", "unknown") and column.holds_counts:
        role = "rate"
    falls = _has(_NAMED["distance"], name) or (role == "divergence" and not _has("sim|similarity", name))
    is_reversed = bool(re.match(r"(1|one_minus|neg|negative|minus)_", name)) and not _has(_NAMED["distance"], name)
    return NumberColumn(column, role, "distance" if falls != is_reversed else "similarity")


def _has(pattern: str, name: str) -> bool:
    return bool(re.search(rf"(?:^|_)(?:{pattern})\d*(?:_|$)", name))


def _final_number(name: str) -> int:
    digits = re.search(r"\d{1,12}$", name)
    return int(digits[0]) if digits else 0
