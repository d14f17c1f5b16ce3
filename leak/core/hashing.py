"""Hashes of content that ignore how it was laid out."""

import hashlib
import json
from pathlib import Path
from typing import Any

from leak.core.files import unix_lines


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def stable_id(*parts: object) -> str:
    """The hash behind sampling seeds and local models' revisions. Stored outcomes depend on it, so it never changes."""
    return digest([1, parts])


def text_digest(path: Path) -> str:
    return hashlib.sha256(unix_lines(path.read_bytes())).hexdigest()
