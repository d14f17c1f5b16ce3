"""The code of the tests that decide a study's claims, as a registration knows it."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from leak.code import code_digest, defines
from leak.errors import LeakError
from leak.study.load import Study
from leak.study.schema import CLAIMS


def claim_code(claim: str, file: Path) -> str | None:
    """The hash of the test in this file. None for leak's own test of a built-in claim, which a release may improve."""
    built_in = Path(str(files("leak.claims"))) / f"test_{claim}.py"
    if file == built_in:
        return None
    code = code_digest(file, f"test_{claim}")
    return None if claim in CLAIMS and code == code_digest(built_in, f"test_{claim}") else code


def own_claim_code(study: Study, tests: Sequence[Path]) -> dict[str, str]:
    """By claim, for those with one test in these files or folders, or else in the study's. Nothing is run."""
    for path in tests:
        if not path.exists():
            raise LeakError(f"--tests {path}: no such file or folder")
    places = tests or [study.folder]
    candidates = [file for place in places for file in (place.glob("*.py") if place.is_dir() else [place])]
    found = {
        claim: {code_digest(file, f"test_{claim}") for file in candidates if defines(file, f"test_{claim}")}
        for claim in study.spec.own_claims
        if claim not in CLAIMS
    }
    return {claim: codes.pop() for claim, codes in found.items() if len(codes) == 1}
