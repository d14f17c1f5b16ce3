"""How fast the statistics are. Run: OMP_NUM_THREADS=1 python -m benchmarks.stats_speed"""

import io
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pingouin
import pytest

from benchmarks.worlds import World, crossed, matrix, panel
from leak.stats import Cells, Decision, decide, is_negligible, is_positive, partial_spearman
from leak.stats.power import analyse_power
from tests.stats.plain_jackknife import deletions

ROOT = Path(__file__).parents[1]


def table(keys: pd.DataFrame) -> pd.DataFrame:
    x, y, z = World(keys, rival=0.7).draw(keys, np.array([0.5, 0.0]), 1, np.random.default_rng(0))[0]
    return keys.assign(x=x, y=y.round(1).clip(0), z=z)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least processor time of a few runs, which other work on the machine disturbs least."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def against_pingouin(keys: pd.DataFrame) -> str:
    frame = table(keys)
    cells = partial(Cells, frame, compare="pooled", sources="sampled")  # as pingouin ranks
    design = cells().design
    resamples = [frame[~rows] for way in deletions(frame, design.kind) for rows in way]

    def theirs() -> list[float]:
        return [pingouin.partial_corr(rows, "x", "y", covar="z", method="spearman")["r"].item() for rows in resamples]

    def ours() -> np.ndarray:
        return np.concatenate(partial_spearman(cells(), "x", "y", given="z").inference.replicates)

    np.testing.assert_allclose(np.sort(ours()), np.sort(theirs()))
    slow, quick = seconds(theirs), seconds(ours, 10)
    timings = f"{slow * 1e3:.0f} ms | {quick * 1e3:.1f} ms | {slow / quick:.0f}×"
    return f"| {design.description} | {len(resamples)} | {timings} |"


def whole_claim(keys: pd.DataFrame) -> str:
    """A claim of two partial correlations, from the frame to the full record."""
    frame = table(keys)

    def work() -> None:
        analyse_power.cache_clear()
        cells = Cells(frame)
        first, second = partial_spearman(cells, "x", "y", given="z"), partial_spearman(cells, "z", "y", given="x")
        decide(cells, [is_positive(first), is_negligible(second)])

    elapsed = seconds(work)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"| {Cells(frame).design.description} | {elapsed:.2f} s | {peak / 2**20:.0f} MiB |"


def published_studies() -> str:
    """`pytest claims/` on the bundled tables, and the part of it that is spent deciding."""
    names = [path.name for path in sorted(ROOT.glob("claims/studies/qwen-*")) if not path.name.endswith("-live")]
    deciding = []

    def timed(*arguments: Any, **options: Any) -> Decision:
        start = time.process_time()
        decision = decide(*arguments, **options)
        deciding.append(time.process_time() - start)
        return decision

    analyse_power.cache_clear()
    with tempfile.TemporaryDirectory() as report, patch("leak.stats.decide", timed), redirect_stdout(io.StringIO()):
        arguments = [str(ROOT / "claims"), f"--report={report}", *(f"--study={each}" for each in names)]
        whole = seconds(lambda: pytest.main(arguments), repeats=1)
    return (
        f"{len(deciding)} decisions in {len(names)} published studies: {sum(deciding):.1f} s, "
        f"of {whole:.1f} s with reading, joining and the report"
    )


def main() -> None:
    print("| Table | Resamples | pingouin | leak | Ratio |\n|---|---|---|---|---|")
    for keys in (panel(27), crossed(4, 32), matrix(16), matrix(100)):
        print(against_pingouin(keys), flush=True)
    print("\n| Table | Time | Peak memory |\n|---|---|---|")
    for keys in (
        matrix(100),
        matrix(316),
        crossed(10, 1000),
        crossed(10, 10_000),
        panel(10_000),
        panel(100_000),
    ):
        print(whole_claim(keys), flush=True)
    print(f"\n{published_studies()}")


if __name__ == "__main__":
    main()
