"""The contest's speed, and its verdicts in planted worlds: python -m benchmarks.contest STUDIES_PER_WORLD"""

import sys
from collections import Counter
from dataclasses import replace
from time import process_time

from leak.rules.board import Board
from leak.rules.candidates import PENALTIES
from leak.rules.contest import beats
from leak.rules.heats import run_heat
from leak.stats import Cells
from leak.stats.gains import decide_gain
from tests.rules.planted import SPEC, slow_forecasts, world

if __name__ == "__main__":
    board = Board.of(world("behavior", 10), "y", SPEC.columns)
    board = replace(board, terms=board.terms[::2], x=board.x[:, ::2])
    start = process_time()
    run_heat(board, (SPEC.entrants()[0][-1],), "both", False)
    middle = process_time()
    slow_forecasts(board, PENALTIES)
    print(f"{(process_time() - middle) / (middle - start):.0f} times as fast as the loop")
    for kind in ("symmetric", "noise", "rank_one"):
        matches = (beats(Cells(world(kind, seed=seed)), "y", SPEC, "symmetric") for seed in range(int(sys.argv[1])))
        print(kind, dict(Counter(decide_gain(match.evidence).verdict for match in matches)), flush=True)
