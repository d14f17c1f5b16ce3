"""Whole runs of the claims: the bundled studies, and large ones. Run: python -m benchmarks.studies"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import LEAK, table

RUNS = 5
HEAD = 'title = "Timing"\n[[table]]\nfile = "results.csv"\n'
CONTEST = (
    '[[claims.rule_is_asymmetric]]\noutcome = "rate"\ncontest.features = {cosine = ["cos"], directed_kl = ["js"]}\n'
)


def seconds(arguments: list[str]) -> float:
    """By the clock, in a new process and with a new report."""
    with tempfile.TemporaryDirectory() as report:
        start = time.perf_counter()
        command = [LEAK, "claims", f"--report={report}", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def run_bundled() -> None:
    runs = [seconds([]) for _ in range(RUNS + 1)][1:]  # the first fills the cache
    print(f"the bundled studies: {statistics.median(runs):.1f} s", flush=True)


def run_study(folder: Path, name: str, rows: pd.DataFrame, claims: str) -> None:
    (study := folder / name.replace(" ", "-")).mkdir()
    rows.to_csv(study / "results.csv", index=False)
    (study / "study.toml").write_text(HEAD + claims)
    print(f"{name}: {seconds([f'--study={study}', '--accept']):.1f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run_bundled()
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
