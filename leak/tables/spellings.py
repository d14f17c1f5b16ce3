"""Finding a source among the targets where its name is punctuated differently, as R and file names leave it."""

import re
from collections.abc import Collection

import pandas as pd

from leak.core.errors import LeakError
from leak.core.names import normalize_name

# C++ is not C#, -1 is not 1, and 1.10 is not 11.0. Beyond ASCII, only dashes and quotation marks are passed over.
_TELLING = re.compile(r"[^\W\d_]|[^\x00-\x7f\u2010-\u201f]|[+#](?![^\W_])|(?<![^\W_])-(?=\d)|\d+")


def other_spellings(rows: pd.DataFrame, distinct: Collection[str] = ()) -> dict[str, str]:
    """The targets that are a source under another spelling, each with the source's own.

    Two names that are both sources, or both among `distinct`, are two contexts however alike they are.
    """
    sources, apart = rows["source"].astype(str).unique(), set(map(normalize_name, distinct))
    owners: dict[str, set[str]] = {}
    for source in sources:
        for key in (without_punctuation(source), _as_r_writes_it(source)):
            owners.setdefault(key, set()).add(source)
    exact, found = {normalize_name(source): source for source in sources}, {}
    for target in rows["target"].astype(str).unique():
        candidates = owners.get(without_punctuation(target), set()) | owners.get(target, set())
        if normalize_name(target) in exact:
            found[target] = exact[normalize_name(target)]
        elif alike := [
            each for each in sorted(candidates) if not {normalize_name(each), normalize_name(target)} <= apart
        ]:
            own_rows = set(map(normalize_name, rows["target"][rows["source"] == alike[0]].astype(str)))
            if len(alike) > 1 or {normalize_name(alike[0]), normalize_name(target)} <= own_rows:
                raise LeakError(
                    f"{target!r} differs only in punctuation from the source {alike[0]!r}, which has a row of "
                    "its own or a namesake; list the two under `duplicates` if they are one context, or else rename one"
                )
            found[target] = alike[0]
    return {target: source for target, source in found.items() if target != source}


def without_punctuation(name: str) -> str:
    return " ".join(_TELLING.findall(normalize_name(name))) or name


def _as_r_writes_it(name: str) -> str:
    """As make.names does to the header of a data frame."""
    return ("" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X") + re.sub(r"[^\w.]", ".", name)
