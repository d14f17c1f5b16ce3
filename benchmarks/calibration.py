"""How often the verdicts are wrong, on simulated studies. Run: python -m benchmarks.calibration [NAME ...]"""

import argparse
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks import plain_methods
from benchmarks.worlds import World, crossed, families, five_levels, floor, matrix, panel, rate
from leak.stats import Cells, Expectation, Power, plan_power
from leak.stats.design import Design, infer_design
from leak.stats.hypotheses import overall, run_tests
from leak.stats.inference import Inference
from leak.stats.pairs import with_reverse
from leak.stats.precision import CONTROL_CORRELATION, SHARED_VARIANCE
from leak.stats.robustness import best_of

ALPHA, SMALLEST = 0.05, 0.3
MOST_FALSE, LEAST_COVERAGE, TEXTBOOK_GAP, STATED_GAP = 0.065, 0.925, 0.05, 0.07

EFFECT: tuple[Expectation, ...] = ("positive",)
NULL: tuple[Expectation, ...] = ("negligible",)
SUBSUMES: tuple[Expectation, ...] = ("positive", "negligible")
Truths = tuple[float, ...]


@dataclass(frozen=True)
class Row:
    name: str
    claim: tuple[Expectation, ...]
    world: World
    planned: float = SMALLEST

    @property
    def cluster(self) -> str | None:
        return "family" if "family" in self.world.keys else None

    @cached_property
    def design(self) -> Design:
        design = infer_design(self.world.keys, self.cluster)
        return design.of_unordered_pairs() if self.world.asymmetric else design

    @property
    def stated(self) -> Power:
        return plan_power(
            Cells(self.world.keys, cluster=self.cluster),
            self.claim,
            given=int(self.world.rival is not None),
            asymmetric=self.world.asymmetric,
            planned_effect=self.planned,
        )

    @property
    def as_the_note_assumes(self) -> "Row":
        """The same keys, with no ties and the variance shares that the power note states."""
        kind, unit = self.design.kind, self.cluster or "target"
        shares = {
            "independent": {},
            "families": {unit: SHARED_VARIANCE},
            "crossed": {"source": SHARED_VARIANCE / 2, unit: SHARED_VARIANCE / 2},
            "matrix": {"context": SHARED_VARIANCE},
        }[kind]
        if self.world.asymmetric:
            # A difference doubles a context's effect, and only adds the two cells' noise.
            shares = {"direction": SHARED_VARIANCE / (2 - SHARED_VARIANCE)}
        rival = None if self.world.rival is None else CONTROL_CORRELATION
        world = World(self.world.keys, shares, rival=rival, asymmetric=self.world.asymmetric)
        return replace(self, world=world)

    def truths(self, effect: float, negligible: float) -> Truths:
        """The true correlation of each part. A rival that is only a control has an effect of its own."""
        own = tuple(negligible if part == "negligible" else effect for part in self.claim)
        return (*own, SMALLEST) if self.world.rival is not None and len(own) == 1 else own

    def draw(self, truths: Truths, count: int) -> list[np.ndarray]:
        return self.parts_of(self.world.studies(truths, count, seeded(f"{self.name} {truths}")))

    def parts_of(self, studies: np.ndarray) -> list[np.ndarray]:
        """For each part of the claim, the (studies, columns, rows) values that it correlates."""
        if self.world.asymmetric:
            studies = studies - studies[:, :, with_reverse(self.world.keys)[1]]
        return [studies, studies[:, ::-1]][: len(self.claim)]


@dataclass(frozen=True)
class Tally:
    supported: float
    refuted: float
    coverage: float  # of the part that is covered least, among the studies that have an interval


@dataclass(frozen=True)
class Result:
    false_supported: float
    false_refuted: float
    coverage: float
    power: float
    plain_power: float
    plain_false_supported: float
    stated_power: float
    power_as_assumed: float


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def verdict(row: Row, parts: list[Inference]) -> str:
    """The steps of `decide` that settle the verdict, without the notes and plots."""
    return overall(
        [
            run_tests(part, expectation, SMALLEST, ALPHA, len(parts)).verdict if part.spread else "undefined"
            for part, expectation in zip(parts, row.claim, strict=True)
        ]
    )


def tally(row: Row, truths: Truths, count: int) -> Tally:
    verdicts, covered = [], []
    for study in zip(*row.draw(truths, count), strict=True):
        parts = [Inference(values, row.design) for values in study]
        verdicts.append(verdict(row, parts))
        intervals = [part.interval for part in parts]
        covered.append(
            [
                low_high[0] <= truth <= low_high[1] if low_high else np.nan
                for low_high, truth in zip(intervals, truths, strict=False)
            ]
        )
    return Tally(
        verdicts.count("supported") / count, verdicts.count("refuted") / count, np.nanmean(covered, axis=0).min()
    )


def plain_support(row: Row, truths: Truths, count: int) -> float:
    each = [
        plain_methods.supports(
            studies,
            row.world.keys,
            row.design.kind,
            row.design.n,
            null=part == "negligible",
            alpha=ALPHA,
            bound=SMALLEST,
        )
        for studies, part in zip(row.draw(truths, count), row.claim, strict=True)
    ]
    return float(np.all(each, axis=0).mean())


def calibrate(row: Row, count: int) -> Result:
    true, barely_true = row.truths(row.planned, 0), row.truths(SMALLEST, 0)
    # Each part in turn is just false while the other holds.
    just_false = list(dict.fromkeys([row.truths(0, 0), row.truths(row.planned, SMALLEST)]).keys() - {true})
    tallies = {truths: tally(row, truths, count) for truths in {true, barely_true, *just_false}}
    return Result(
        false_supported=max(tallies[truths].supported for truths in just_false),
        false_refuted=tallies[barely_true].refuted,
        coverage=min(each.coverage for each in tallies.values()),
        power=tallies[true].supported,
        plain_power=plain_support(row, true, count),
        plain_false_supported=max(plain_support(row, truths, count) for truths in just_false),
        stated_power=row.stated.power or 0,
        power_as_assumed=tally(row.as_the_note_assumes, true, count).supported,
    )


def misses(row: Row, result: Result) -> list[str]:
    textbook = row.design.kind == "independent" and row.world.rival is None
    met = {
        "false supported": result.false_supported <= MOST_FALSE,
        "false refuted": result.false_refuted <= MOST_FALSE,
        "coverage": result.coverage >= LEAST_COVERAGE,
        "power": result.power >= result.plain_power - (TEXTBOOK_GAP if textbook else 0),
        "stated power": abs(result.stated_power - result.power_as_assumed) <= STATED_GAP,
    }
    return [target for target, reached in met.items() if not reached]


def false_best(row: Row, count: int, layers: int = 8) -> tuple[float, float, float]:
    """With no effect at any of some alike layers: how often p_best, the smallest p and Bonferroni's are under alpha."""
    rng, world = seeded(f"{row.name} search"), row.world
    outcomes = world.outcome(world.noise(world.keys, (count,), rng), rng)
    predictors = world.noise(world.keys, (layers, count), rng)
    for layer in range(1, layers):
        predictors[layer] = 0.9 * predictors[layer - 1] + np.sqrt(1 - 0.9**2) * predictors[layer]
    found = []
    for study, y in enumerate(outcomes):
        tries = [Inference(np.stack([x, y]), row.design) for x in predictors[:, study]]
        best = best_of(tries, "positive")
        smallest = tries[best[0]].p_effect(1) if best else 1
        found.append((best[1] if best else 1, smallest, layers * smallest))
    paid, unpaid, bonferroni = np.mean(np.array(found) <= ALPHA, axis=0)
    return paid, unpaid, bonferroni


UNEQUAL = families([4, 3, 3, 3, 2, 1, 1, 1])
BOTH = {"source": 0.3, "target": 0.3}
BEHAVIORS = crossed(6, 23).merge(pd.DataFrame({"behavior": ["a", "b", "c"]}), how="cross")
TARGET_FAMILIES = crossed(6, 24).assign(family=lambda keys: "f" + (keys.index % 24 // 3).astype(str))
ROWS = [
    Row("27 targets", EFFECT, World(panel(27))),
    Row(
        "27 targets, rates of 20 samples, tied predictor",
        EFFECT,
        World(panel(27), predictor=five_levels, outcome=rate(20)),
    ),
    Row("18 targets, a control correlated 0.8", EFFECT, World(panel(18), rival=0.8), 0.5),
    Row("27 targets, a control, 80% zeros", EFFECT, World(panel(27), rival=0.8, outcome=floor(0.8))),
    Row("95 targets", NULL, World(panel(95))),
    Row("110 targets, rivals correlated 0.8, rates", SUBSUMES, World(panel(110), rival=0.8, outcome=rate(160)), 0.4),
    Row("18 datasets in 8 unequal families", EFFECT, World(UNEQUAL, {"family": 0.6}), 0.65),
    Row(
        "32 datasets, 20 in one of 7 families, rates",
        EFFECT,
        World(families([20, 3, 3, 2, 2, 1, 1]), {"family": 0.4}, outcome=rate(160)),
        0.5,
    ),
    Row("30 families of 5, 50% zeros", NULL, World(families([5] * 30), {"family": 0.5}, outcome=floor(0.5))),
    Row("4 × 32, 70% zeros", EFFECT, World(crossed(4, 32), BOTH, outcome=floor(0.7))),
    Row("4 × 32, slopes differ by source", EFFECT, World(crossed(4, 32), {"target": 0.2}, slopes=0.5), 0.5),
    Row("6 × 23 × 3 behaviours, targets dominate", EFFECT, World(BEHAVIORS, {"target": 0.6, "pair": 0.2})),
    Row("6 × 24, targets in 8 families", EFFECT, World(TARGET_FAMILIES, {"source": 0.2, "family": 0.3, "target": 0.2})),
    Row("6 × 23", NULL, World(crossed(6, 23), {"source": 0.1, "target": 0.3})),
    Row("8 × 30, rivals correlated 0.8", SUBSUMES, World(crossed(8, 30), BOTH, rival=0.8), 0.5),
    Row("16 × 16", EFFECT, World(matrix(16), {"source": 0.3, "target": 0.3, "pair": 0.2})),
    Row("16 × 16, 90% zeros", NULL, World(matrix(16), {"context": 0.5}, outcome=floor(0.9))),
    Row(
        "20 contexts, each pair once, rivals",
        SUBSUMES,
        World(matrix(20, each_pair_once=True), {"context": 0.4}, rival=0.7),
        0.5,
    ),
    Row("16 × 16, asymmetry of single cells", EFFECT, World(matrix(16), {"pair": 0.5}, asymmetric=True)),
    Row("16 × 16, asymmetry of breadth and receptivity", EFFECT, World(matrix(16), BOTH, asymmetric=True)),
]
# The smallest designs that get a verdict at all, in worlds that are unkind to them.
EXTREMES = [
    Row("7 targets, a control", EFFECT, World(panel(7), rival=0.8), 0.8),
    Row("4 families of 3", EFFECT, World(families([3] * 4), {"family": 0.8}), 0.65),
    Row("2 × 30, slopes differ by source", EFFECT, World(crossed(2, 30), slopes=0.6), 0.65),
    Row("8 × 8, 80% between contexts", EFFECT, World(matrix(8), {"context": 0.8}), 0.5),
    Row("8 × 8, asymmetry 89% between contexts", EFFECT, World(matrix(8), {"direction": 0.8}, asymmetric=True), 0.5),
]
SEARCHES = [ROWS[0], ROWS[6], ROWS[9], ROWS[15]]


def claim_name(row: Row) -> str:
    return "asymmetry" if row.world.asymmetric else {EFFECT: "effect", NULL: "null", SUBSUMES: "subsumes"}[row.claim]


def table(rows: list[Row], count: int) -> Iterator[str]:
    yield (
        "| Study | Claim | False supported | False refuted | Coverage | Power | Plain method's power (false supported) "
        "| Stated power | Simulated as stated | Misses |"
    )
    yield "|---" * 10 + "|"
    for row in rows:
        r = calibrate(row, count)
        yield (
            f"| {row.name} | {claim_name(row)} | {r.false_supported:.1%} | {r.false_refuted:.1%} | {r.coverage:.1%} "
            f"| {r.power:.1%} | {r.plain_power:.1%} ({r.plain_false_supported:.1%}) | {r.stated_power:.1%} "
            f"| {r.power_as_assumed:.1%} | {', '.join(misses(row, r))} |"
        )


def search_table(rows: list[Row], count: int) -> Iterator[str]:
    yield "| Study | `p_best` | Smallest p | Bonferroni |"
    yield "|---" * 4 + "|"
    for row in rows:
        yield f"| {row.name} | " + " | ".join(f"{share:.1%}" for share in false_best(row, count)) + " |"


def main() -> None:
    tables = {"designs": (table, ROWS), "extremes": (table, EXTREMES), "search": (search_table, SEARCHES)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose name holds one of these")
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--table", choices=list(tables), default="designs")
    options = parser.parse_args()
    tabulate, rows = tables[options.table]
    chosen = [row for row in rows if not options.names or any(name in row.name for name in options.names)]
    if not chosen:
        sys.exit(f"no row's name holds any of {options.names}")
    for line in tabulate(chosen, options.studies):
        print(line, flush=True)


if __name__ == "__main__":
    main()
