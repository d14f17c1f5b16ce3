"""Whole runs of the claims: the bundled studies against release 0.1.0, and large studies.

Run in a clone, with a cache that release 0.1.0's `leak claims --all-studies` has filled: python -m benchmarks.studies
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import LEAK, table
from leak.study.load import bundled_studies

RELEASE, RUNS = "743ac45", 5
FINISHED = [f"--study={name}" for name in bundled_studies() if not name.startswith(("qwen7b-", "qwen-panel-live"))]
HEAD = 'title = "Timing"\n[[table]]\nfile = "results.csv"\n'
CONTEST = (
    '[[claims.rule_is_asymmetric]]\noutcome = "rate"\ncontest.features = {cosine = ["cos"], directed_kl = ["js"]}\n'
)


def seconds(arguments: list[str], **environment: str) -> float:
    """By the clock, in a new process and with a new report."""
    with tempfile.TemporaryDirectory() as report:
        start = time.perf_counter()
        command = [LEAK, "claims", f"--report={report}", *arguments]
        subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def released(folder: Path) -> str:
    """The release's files, laid out as they are installed."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "leak", "claims", "fixtures", "reports"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for name in ("claims", "fixtures", "reports"):
        shutil.move(folder / name, folder / "leak")
    return str(folder)


def against_the_release(folder: Path) -> None:
    versions = [{"PYTHONPATH": released(folder)}, {}]
    # In turns, so that a change in the machine's speed falls on both. The first of each only warms it up.
    runs = [[seconds(FINISHED, **version) for version in versions] for _ in range(RUNS + 1)][1:]
    old, new = map(statistics.median, zip(*runs, strict=True))
    print(f"{len(FINISHED)} studies: 0.1.0 {old:.1f} s, now {new:.1f} s, {old / new:.1f} times as fast", flush=True)


def run_study(folder: Path, name: str, rows: pd.DataFrame, claims: str) -> None:
    (study := folder / name.replace(" ", "-")).mkdir()
    rows.to_csv(study / "results.csv", index=False)
    (study / "study.toml").write_text(HEAD + claims)
    print(f"{name}: {seconds([f'--study={study}', '--accept']):.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        against_the_release(folder)
        for count in (50, 500):
            noise = {
                f"x{number}": each for number, each in enumerate(np.random.default_rng(0).normal(size=(count, 30)))
            }
            entries = (
                f'[[claims.cosine_predicts_emission]]\noutcome = "rate"\npredictor = "{name}"\n' for name in noise
            )
            run_study(folder, f"{count} cases", table(1, 30).join(pd.DataFrame(noise)), "".join(entries))
        for contexts in (25, 50, 100):
            run_study(folder, f"a contest over {contexts} contexts", table(contexts, contexts), CONTEST)


if __name__ == "__main__":
    main()
