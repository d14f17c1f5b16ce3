"""Hashes of content that ignore how it was laid out."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from leak.tables.columns import Column, fold_keys


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def values_digest(columns: Iterable[Column]) -> str:
    """The same for the same keys and values, in whatever order and spelling a file has them."""
    cells = [
        [column.name, *key, value]
        for column in columns
        for key, value in zip(fold_keys(column.keys, sorted(column.keys.columns)), column.canonical, strict=True)
    ]
    return digest(sorted(cells))
