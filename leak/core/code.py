"""The hash of a user's function and of all their code that it uses, found by reading the files and running none."""

import ast
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from leak.core.hashing import digest

_Import = ast.Import | ast.ImportFrom
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Chain = tuple[str, ...]  # a name, and the attributes taken from it
_EVERYTHING = "*"


class UsedCode:
    """A function with all that it uses of the user's code, or with no function, a whole file."""

    def __init__(self, file: Path, function: str | None) -> None:
        self.texts: set[str] = set()  # the strings in it
        self._file = file
        self._statements: set[str] = set()
        self._seen: set[tuple[Path, _Chain]] = set()
        self._add(file, (function if function and defines(file, function) else _EVERYTHING,))
        if function and function.startswith("test_"):
            self._add_fixtures(file, None)

    @property
    def digest(self) -> str:
        """Comments, docstrings, layout, the file's place and its other functions are no part of it."""
        return digest(sorted(self._statements))

    @property
    def names(self) -> set[str]:
        """The names that it uses in its own file."""
        return {chain[0] for file, chain in self._seen if file == self._file}

    def _add(self, file: Path, chain: _Chain) -> None:
        """Add what gives a module's name its value, and then what that uses."""
        if (file, chain) in self._seen:
            return
        self._seen.add((file, chain))
        for statement in _statements(file):
            if isinstance(statement, _Import):
                self._add_import(file, statement, chain)
            elif chain[0] == _EVERYTHING or chain[0] in _names_set(statement):
                self._statements.add(digest(_shape(statement)))
                self._add_uses(file, statement)

    def _add_uses(self, file: Path, node: ast.AST) -> None:
        if chain := _chain(node):
            self._add(file, chain)
            return
        if isinstance(node, _Import):
            self._add_import(file, node, (_EVERYTHING,))
        elif isinstance(node, ast.arg):
            self._add_fixtures(file, node.arg)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            self.texts.add(node.value)
        for child in ast.iter_child_nodes(node):
            self._add_uses(file, child)

    def _add_fixtures(self, file: Path, name: str | None) -> None:
        """Add what pytest would give for an argument, or with no name, the fixtures that every test gets."""
        for each in [file, *(folder / "conftest.py" for folder in file.resolve().parents)]:
            if name and defines(each, name):
                self._add(each, (name,))
            for function in (statement for statement in _statements(each) if isinstance(statement, _Definition)):
                calls = (call for call in function.decorator_list if isinstance(call, ast.Call))
                keys = {(key.arg, ast.unparse(key.value)) for call in calls for key in call.keywords}
                if (("name", repr(name)) if name else ("autouse", "True")) in keys:
                    self._add(each, (function.name,))

    def _add_import(self, file: Path, statement: _Import, chain: _Chain) -> None:
        for alias in statement.names:
            if chain[0] not in (_EVERYTHING, _bound_name(alias)) and alias.name != _EVERYTHING:
                continue
            self._statements.add(digest([_bound_name(alias), alias.name]))
            imported = tuple(alias.name.split("."))
            if isinstance(statement, ast.Import):
                path, level = (*(imported if alias.asname or chain[0] == _EVERYTHING else imported[:1]), *chain[1:]), 0
            else:
                member = chain if alias.name == _EVERYTHING else (*imported, *chain[1:])
                path, level = (*filter(None, (statement.module or "").split(".")), *member), statement.level
            # Any start of a.b.c may be the module, and the rest is then a name in it.
            for cut in range(0 if level else 1, len(path) + 1):
                if found := _own_module(file, ".".join(path[:cut]), level):
                    self._add(found, path[cut:] or (_EVERYTHING,))


def defines(file: Path, function: str) -> bool:
    return any(function in _names_set(statement) for statement in _statements(file))


def decorated(file: Path, decorator: str) -> set[str]:
    """The names of a file's functions that have this decorator, from whichever module."""
    functions = (statement for statement in _statements(file) if isinstance(statement, _Definition))
    return {each.name for each in functions if any(_chain(mark)[-1:] == (decorator,) for mark in each.decorator_list)}


def _chain(node: ast.AST) -> _Chain:
    """("a", "b", "c") for `a.b.c`, and nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (start := _chain(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _own_module(file: Path, module: str, level: int) -> Path | None:
    """The user's file behind an import: one beside the importing file, or in a folder above it."""
    if not level and module.partition(".")[0] in {"leak", *sys.stdlib_module_names}:
        return None
    folders = file.resolve().parents
    places = (folder.joinpath(*module.split(".")) for folder in (folders[level - 1 : level] if level else folders))
    files = (each for place in places for each in (place / "__init__.py", Path(f"{place}.py")))
    return next(filter(Path.is_file, files), None)


def _statements(file: Path) -> list[ast.stmt]:
    """None for a file that is absent or is not Python, which whatever runs it will report."""
    try:
        return _parsed(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []


@lru_cache(maxsize=256)
def _parsed(source: bytes) -> list[ast.stmt]:
    return ast.parse(source).body


def _names_set(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement defines, or may alter as `WORDS.append(...)` does."""
    if isinstance(node, _Definition):
        yield node.name
        if isinstance(node, ast.ClassDef):
            yield from (each.name for each in node.body if isinstance(each, _Definition) and each.name[:5] == "test_")
    elif isinstance(node, ast.alias):
        yield _bound_name(node)
    elif isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        yield from _subject(node)
        if isinstance(node, ast.Tuple | ast.List):
            yield from (name for each in node.elts for name in _names_set(each))
    else:
        yield from (name for child in ast.iter_child_nodes(node) for name in _names_set(child))


def _subject(node: ast.AST) -> Iterator[str]:
    """The `a` of `a.b[0].c()`."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Expr | ast.Attribute | ast.Subscript | ast.Starred):
        yield from _subject(node.value)
    elif isinstance(node, ast.Call) and not isinstance(node.func, ast.Name):
        yield from _subject(node.func)


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _shape(node: object) -> object:
    """The tree as plain data. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, list):
        return [_shape(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return repr(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
