"""Running a study's own scoring function, and noting which of the study's files its labels depend on."""

import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from leak.base import Progress
from leak.errors import LeakError
from leak.outcomes.rubric import Label

_watchers: list[set[tuple[str, int]]] = []  # each collects the files that are opened, with their flags


class OwnScorer:
    def __init__(self, place: str, folder: Path) -> None:
        self._place, self._folder = place, folder
        file, _, name = place.rpartition(":")
        self._file = folder / file
        self._opened: set[tuple[str, int]] = set()
        try:
            with self._running():
                function = runpy.run_path(str(self._file)).get(name)
        except Exception as error:
            raise LeakError(f"{file}: {type(error).__name__}: {error}") from error
        if not callable(function):
            raise LeakError(f"{file} has no function {name}")
        self._function = function

    def __call__(self, exchanges: Sequence[tuple[str, str]], progress: Progress) -> list[Label]:
        with self._running():
            return ["yes" if self._shows(*exchange) else "no" for exchange in exchanges]

    @property
    def files(self) -> set[Path]:
        """The modules that it has imported and the data that it has read, but not a log or a cache that it writes."""
        written = {path for path, flags in self._opened if flags & (os.O_WRONLY | os.O_RDWR)}
        read = {Path(path) for path, _ in self._opened if path not in written}
        return {path for path in read if self._is_the_studys(path) and path.is_file() and path.suffix != ".pyc"}

    def _shows(self, question: str, answer: str) -> bool:
        try:
            verdict = self._function(question, answer)
        except Exception as error:
            raise LeakError(f"{self._place} failed on {answer[:60]!r}: {type(error).__name__}: {error}") from error
        # A score or a forgotten return would otherwise be read as a yes or a no.
        if not isinstance(verdict, bool | np.bool_):
            raise LeakError(f"{self._place} gave {verdict!r} for {answer[:60]!r}; expected True or False")
        return bool(verdict)

    def _is_the_studys(self, path: Path) -> bool:
        is_near = any(path.is_relative_to(os.path.realpath(each)) for each in (self._folder, self._file.parent))
        return is_near and "site-packages" not in path.parts and not path.is_relative_to(Path(os.__file__).parent)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """As a script runs, able to import its neighbours. They are then forgotten, so no edit is missed."""
        _listen()
        before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.path.insert(0, str(self._file.parent))
        sys.dont_write_bytecode = True  # it would hide an edit of the same size within the same second
        _watchers.append(self._opened)
        try:
            yield
        finally:
            _watchers.pop()
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(str(self._file.parent))
            for name in set(sys.modules) - before:
                file = vars(sys.modules[name]).get("__file__") if hasattr(sys.modules[name], "__dict__") else None
                if isinstance(file, str) and self._is_the_studys(Path(path := os.path.realpath(file))):
                    self._opened.add((path, os.O_RDONLY))
                    del sys.modules[name]


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so one serves every scorer."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers and not isinstance(arguments[0], int):
            _watchers[-1].add((os.path.realpath(os.fsdecode(arguments[0])), arguments[2]))

    sys.addaudithook(note)
