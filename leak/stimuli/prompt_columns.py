"""Finding a column that was meant to be shown to the model, and would be passed over as a label."""

import difflib
import re
from collections.abc import Collection, Mapping

# The parts of a prompt, each with the names that other tools give it.
_NAMES = {
    "system": ("system", "sys", "systemprompt", "systemmessage", "sysprompt", "prompt", "instruction"),
    "turns": ("turns", "messages"),
    "wrapper": ("wrapper",),
    "dataset": ("dataset",),
    "matched_dataset": ("matcheddataset",),
    "shots": ("shots", "nshots", "numshots"),
    "topic_words": ("topicwords",),
}
_CONTENTS = {"wrapper": r"\{question\}", "turns": r"""['"]role['"]\s*:"""}
_ABOUT = re.compile(r"(?i)[\W_](ids?|idx|index|number|type|kind|category|version|length)$")  # as in prompt_id
PARTS = ("system", "turns", "wrapper", "dataset")
ALIKE = 0.8
LABEL = "label"  # a column whose name starts so is never meant for the model


def passed_over(row: Mapping[str, object], known: Collection[str]) -> tuple[str, str] | None:
    """A column outside `known` whose name or content is that of a part which the row otherwise lacks, and that part."""
    for column, cell in row.items():
        if column in known or column.startswith(LABEL) or _ABOUT.search(column) or cell in (None, "", []):
            continue
        is_system = "system" not in row and column.casefold().startswith("sys")
        for part in ["system"] if is_system else _parts_like(column, str(cell)):
            is_a_label = part != "shots" and re.fullmatch(r"[-+\d.,]+|true|false|yes|no", str(cell), re.IGNORECASE)
            if not is_a_label and (part == column or row.get(part) is None):
                return column, part
    return None


def _parts_like(column: str, cell: str) -> list[str]:
    letters = re.sub(r"[\W_]", "", column.casefold())
    by_name = [part for part, names in _NAMES.items() if difflib.get_close_matches(letters, names, cutoff=ALIKE)]
    return by_name or [part for part, pattern in _CONTENTS.items() if re.search(pattern, cell)]
