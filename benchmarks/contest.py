"""The contest's speed, and its verdicts in planted worlds: python -m benchmarks.contest STUDIES_PER_WORLD"""

import sys
from collections import Counter
from dataclasses import replace
from time import process_time

from leak.rules.candidates import PENALTIES
from leak.rules.contest import beats
from leak.rules.cross_validation import cross_validate
from leak.rules.features import FeatureMatrix
from leak.stats import Cells, decide
from tests.rules.planted import SPEC, slow_forecasts, world

if __name__ == "__main__":
    features = FeatureMatrix.of(world("behavior", 10), "y", SPEC.columns)
    features = replace(features, terms=features.terms[::2], x=features.x[:, ::2])
    start = process_time()
    cross_validate(features, (SPEC.candidates()[0][-1],), "both", False)
    middle = process_time()
    slow_forecasts(features, PENALTIES)
    print(f"{(process_time() - middle) / (middle - start):.0f} times as fast as the loop")
    for kind in ("symmetric", "noise", "rank_one"):
        matches = (beats(Cells(world(kind, seed=seed)), "y", SPEC, "symmetric") for seed in range(int(sys.argv[1])))
        print(kind, dict(Counter(decide(criterion.cells, criterion).verdict for criterion in matches)), flush=True)
