"""The rules of docs/architecture.md."""

import ast
import inspect
from collections import Counter
from graphlib import TopologicalSorter
from typing import get_args

from leak.predictors.base import BaseRecipe
from leak.predictors.recipes import Recipe
from leak.study.shapes import CLAIMS
from tests.support.studies import ROOT

ORDER = [
    {"core"},
    {"results"},
    {"tables", "stats"},
    {"stimuli"},
    {"engine"},
    {"predictors", "outcomes"},
    {"rules"},
    {"study"},
    {"columns"},
    {"registration"},
    {"run", "scaffold"},
    {"reports"},
    {"fixtures"},
    {"claims", "cli"},
]
MODULES = {
    ".".join(["leak", *path.relative_to(ROOT).with_suffix("").parts[folder == "leak" :]]).removesuffix(".__init__"): (
        ast.parse(path.read_bytes())
    )
    for folder in ("leak", "reports", "fixtures", "claims")
    for path in (ROOT / folder).rglob("*.py")
}


def imports(module):
    """Those inside functions and those for types alone count too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                name if (name := f"{node.module}.{alias.name}") in MODULES else node.module for alias in node.names
            )


def packages_used():
    used = {}
    for module in MODULES.keys() - {"leak"}:
        names = {name.split(".")[1] if name.startswith("leak.") else name.split(".")[0] for name in imports(module)}
        used.setdefault(module.split(".")[1], set()).update(names)
    return used


def test_a_package_imports_only_from_the_lines_above_it():
    line = {package: number for number, packages in enumerate(ORDER) for package in packages}
    used = packages_used()
    assert used.keys() == line.keys()
    wrong = [(one, other) for one in used for other in used[one] & line.keys() - {one} if line[other] >= line[one]]
    assert wrong == []


def test_the_report_needs_only_results_and_the_library_needs_no_pytest():
    used = packages_used()
    assert used["reports"] & used.keys() == {"core", "results", "reports"}
    assert {package for package, names in used.items() if "pytest" in names} == {"fixtures", "claims", "cli"}


def test_no_modules_import_each_other():
    graph = {module: {name for name in imports(module) if name in MODULES and name != module} for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_every_class_has_a_name_of_its_own_and_says_what_it_is():
    classes = [node for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []
    assert [node.name for node in classes if not ast.get_docstring(node)] == []


def test_every_kind_of_predictor_can_be_named_in_a_study():
    def kinds(recipe):
        return {
            each for kind in recipe.__subclasses__() for each in {kind, *kinds(kind)} if not inspect.isabstract(each)
        }

    assert kinds(BaseRecipe) == set(get_args(get_args(Recipe)[0]))


def test_only_the_shapes_and_the_drafts_know_a_claim_by_its_name():
    """leak.stats exports two functions that are named after their claims."""
    knowing = {
        module
        for module, tree in MODULES.items()
        if any(isinstance(node, ast.Constant) and node.value in CLAIMS for node in ast.walk(tree))
    }
    assert knowing - {"leak.stats"} == {"leak.study.shapes", "leak.scaffold.draft"}
