"""Progress on standard error, with the time left."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID

from leak.core import base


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
