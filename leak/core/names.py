"""When two spellings are one name, and which name a misspelling probably means."""

import difflib
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=2**18)
def normalize_name(name: str) -> str:
    """The same for names that differ only in letter case, Unicode form, or a space for an underscore."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def nearest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.75)), None)


def suggestion(name: str, known: Iterable[str], most: int = 12) -> str:
    """The end of a message about a name that is not among the known ones."""
    choices = sorted(known)
    if match := nearest(name, choices):
        return f"did you mean {match!r}?"
    return "expected one of " + ", ".join(choices[:most]) + (", ..." if len(choices) > most else "")
