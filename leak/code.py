"""The hash of a user's function and of all their code that it uses, found by reading the files and running none."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from leak.hashing import digest

_Import = ast.Import | ast.ImportFrom
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_EVERYTHING = "*"


def code_digest(file: Path, function: str | None) -> str:
    """Comments, docstrings, layout, the file's place and its other functions are no part of it.

    With no function, it is of the whole file.
    """
    used = _UsedCode()
    used.add(file, function if function and defines(file, function) else _EVERYTHING)
    return digest(sorted(used.statements))


def defines(file: Path, function: str) -> bool:
    return any(function in _names_set(statement) for statement in _statements(file))


class _UsedCode:
    def __init__(self) -> None:
        self.statements: set[str] = set()
        self._seen: set[tuple[Path, str]] = set()

    def add(self, file: Path, name: str) -> None:
        """Add what gives a module's name its value, and then what that uses."""
        if (file, name) in self._seen:
            return
        self._seen.add((file, name))
        for statement in _statements(file):
            if isinstance(statement, _Import):
                self._add_import(file, statement, name)
            elif name == _EVERYTHING or name in _names_set(statement):
                self.statements.add(digest(_shape(statement)))
                self._add_uses(file, statement)

    def _add_uses(self, file: Path, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self.add(file, node.id)
            elif isinstance(node, _Import):
                self._add_import(file, node, _EVERYTHING)
            elif isinstance(node, ast.arg):  # perhaps a fixture
                for each in [file, *(folder / "conftest.py" for folder in file.resolve().parents)]:
                    if defines(each, node.arg):
                        self.add(each, node.arg)

    def _add_import(self, file: Path, statement: _Import, name: str) -> None:
        for alias in statement.names:
            if name not in (_EVERYTHING, _bound_name(alias)) and alias.name != _EVERYTHING:
                continue
            if isinstance(statement, ast.Import):
                wanted, level = {alias.name: _EVERYTHING}, 0
            else:
                module, level = statement.module or "", statement.level
                member = name if alias.name == _EVERYTHING else alias.name
                wanted = {module: member, f"{module}.{member}".lstrip("."): _EVERYTHING}
            self.statements.add(digest([_bound_name(alias), alias.name]))
            for module, member in wanted.items():
                if found := _own_module(file, module, level):
                    self.add(found, member)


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
        return ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []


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
