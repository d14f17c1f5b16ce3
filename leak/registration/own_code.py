"""The user's tests and predictors, found and hashed without running them."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from leak.core.code import UsedCode, defines
from leak.core.errors import LeakError
from leak.predictors.own import files_with_predictor, predictors_in
from leak.study.load import Study
from leak.study.shapes import CLAIMS, is_own

BUILT_IN = Path(str(files("leak.claims")))


def claim_code(claim: str, file: Path) -> str | None:
    """The hash of the test in this file. None for leak's own test of a built-in claim, which a release may improve."""
    built_in = BUILT_IN / f"test_{claim}.py"
    if file == built_in:
        return None
    code = UsedCode(file, f"test_{claim}").digest
    return None if claim in CLAIMS and code == UsedCode(built_in, f"test_{claim}").digest else code


def python_files(places: Sequence[Path]) -> list[Path]:
    """The files that `--tests` names, each with the conftest.py beside it, and then leak's own conftest.py."""
    for path in places:
        if not path.exists():
            raise LeakError(f"--tests {path}: no such file or folder")
    found = [
        file
        for path in places
        for file in (sorted(path.glob("*.py")) if path.is_dir() else [path, path.with_name("conftest.py")])
    ]
    return list(dict.fromkeys([*filter(Path.is_file, found), BUILT_IN / "conftest.py"]))


def own_code(study: Study, tests: Sequence[Path]) -> dict[str, str]:
    """The hash of each of the study's own tests and predictors that has one definition, by the function's name.

    They are looked for in `tests`, or else in the study's folder.
    """
    candidates = python_files(tests or [study.folder])
    found = {
        name: {UsedCode(file, name).digest for file in candidates if defines(file, name)}
        for name in (f"test_{claim}" for claim in study.spec.own_claims if is_own(claim, study.spec.own_claims))
    }
    for name in (recipe.function for recipe in study.spec.own_predictors.values()):
        places = files_with_predictor(name, study.folder) or [
            file for file in candidates if name in predictors_in(file)
        ]
        found[name] = {UsedCode(file, name).digest for file in places}
    return {name: codes.pop() for name, codes in found.items() if len(codes) == 1}
