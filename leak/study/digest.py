"""Hashes of content that ignore how it was laid out."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from leak.tables.columns import Column, fold_keys


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def values_digest(pieces: Iterable[Column]) -> str:
    """The same for the same keys and values, in whatever order and spelling a file has them."""
    cells = [
        [*key, value]
        for piece in pieces
        for key, value in zip(fold_keys(piece.keys, sorted(piece.keys.columns)), piece.canonical, strict=True)
    ]
    return digest(sorted(cells))
