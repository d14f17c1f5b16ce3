"""What each command costs on a table and on one ten times larger. Run: python -m benchmarks.commands"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

LEAK = Path(sys.executable).with_name("leak")
SHAPES = {"1 × 30": (1, 30), "1 × 300": (1, 300), "16 × 16": (16, 16), "51 × 51": (51, 51)}
COMMANDS = {
    "leak init --from": ["init", "mine", "--from", "results.csv"],
    "leak power": ["power", "mine"],
    "leak register": ["register", "mine"],
    "leak claims": ["claims", "--study", "mine", "--accept"],
}


def table(sources: int, targets: int) -> pd.DataFrame:
    """A rate that rises with a cosine, and a divergence that falls with it."""
    draw, names = np.random.default_rng(0), [f"context_{number}" for number in range(targets)]
    points = draw.normal(size=(targets, 8))
    cos = np.corrcoef(points)[:sources].ravel()
    rows = pd.MultiIndex.from_product([names[:sources], names], names=["source", "target"]).to_frame(index=False)
    chance = 1 / (1 + np.exp(1 - 2 * cos - draw.normal(size=len(cos))))
    js = np.exp(draw.normal(-cos, 0.3)) / 10
    return rows.assign(rate=draw.binomial(50, chance) / 50, total=50, cos=cos, js=js)


def cpu_seconds(arguments: list[str], folder: Path) -> float:
    """User and system time of a new process, which other work on the machine disturbs less than the clock."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([LEAK, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    print(f"| Sources × targets | {' | '.join(f'`{name}`' for name in COMMANDS)} |\n|---|{'---|' * len(COMMANDS)}")
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            table(*shape).to_csv(Path(folder, "results.csv"), index=False)
            times = [cpu_seconds(arguments, Path(folder)) for arguments in COMMANDS.values()]
        print(f"| {name} | {' | '.join(f'{seconds:.1f}' for seconds in times)} |", flush=True)


if __name__ == "__main__":
    main()
