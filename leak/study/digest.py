"""A hash of content that ignores how it was laid out."""

import hashlib
import json
from typing import Any


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
