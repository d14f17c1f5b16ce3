"""Opening the study that a command names."""

import sys

from leak.study.load import Study, load_study


def open_study(name: str, *, trust_remote_code: bool = False, keeps_table: bool = True) -> Study:
    """As `load_study`, with its stimuli fetched."""
    study = load_study(name, trust_remote_code=trust_remote_code, keeps_table=keeps_table)
    study.fetch_stimuli(lambda line: print(line, file=sys.stderr, flush=True))
    return study
