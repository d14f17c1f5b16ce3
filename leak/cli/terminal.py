"""What the commands show on standard error while they work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID

from leak.core import base
from leak.study.load import Study, load_study


@contextmanager
def progress_bars() -> Iterator[base.Progress]:
    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(what: str, done: int, total: int) -> None:
            if what not in tasks:
                console.print(what, markup=False, highlight=False, soft_wrap=True)
                while tasks:
                    bars.remove_task(tasks.popitem()[1])
                tasks[what] = bars.add_task(escape(what))
            bars.update(tasks[what], completed=done, total=total)

        yield show


def open_study(name: str, *, trust_remote_code: bool = False, keeps_table: bool = True) -> Study:
    """As `load_study`, with its stimuli fetched."""
    study = load_study(name, trust_remote_code=trust_remote_code, keeps_table=keeps_table)
    study.fetch_stimuli(lambda line: print(line, file=sys.stderr, flush=True))
    return study
