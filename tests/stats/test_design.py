import numpy as np
import pandas as pd
import pytest

from benchmarks.worlds import crossed, families, matrix, panel
from leak.core.errors import LeakError
from leak.stats import Cells, decide, is_positive, partial_spearman, spearman
from tests.stats.tables import cells_of, filled

BEHAVIORS = pd.DataFrame({"behavior": ["refusal", "sycophancy", "em"]})


def grouped(keys, side, count):
    return keys.assign(family=keys[side].str[1:].astype(int) % count)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (panel(9), ("independent", "targets", 9)),
        (panel(9).assign(source="s"), ("independent", "targets", 9)),
        (panel(9).rename(columns={"target": "source"}), ("independent", "sources", 9)),
        (panel(9).assign(source=lambda keys: keys.target), ("independent", "sources", 9)),
        (crossed(9, 1), ("independent", "sources", 9)),
        (pd.DataFrame(index=range(9)), ("independent", "rows", 9)),
        (families([1] * 9), ("independent", "families", 9)),
        (families([4, 3, 2]), ("families", "families", 3)),
        (panel(12).assign(source=list("abc") * 4), ("families", "sources", 3)),
        (panel(9).merge(BEHAVIORS, how="cross"), ("families", "targets", 9)),
        (crossed(4, 32), ("crossed", "sources", 4)),
        (crossed(32, 4), ("crossed", "targets", 4)),
        (crossed(6, 23).merge(BEHAVIORS, how="cross"), ("crossed", "sources", 6)),
        (matrix(11).query("source in ['c0', 'c1', 'c2']"), ("crossed", "sources", 3)),
        (grouped(crossed(6, 20), "target", 5), ("crossed", "families of targets", 5)),
        (grouped(crossed(6, 20), "source", 3), ("crossed", "families of sources", 3)),
        (grouped(crossed(6, 20), "source", 6), ("crossed", "sources", 6)),
        (panel(9).merge(BEHAVIORS, how="cross").assign(family=lambda keys: keys.behavior), ("crossed", "families", 3)),
        (matrix(8), ("matrix", "contexts", 8)),
        (matrix(8).iloc[::3], ("matrix", "contexts", 8)),
        (matrix(8, each_pair_once=True), ("matrix", "contexts", 8)),
        (grouped(matrix(8), "source", 4), ("matrix", "families of contexts", 4)),
        (grouped(matrix(8), "target", 4), ("matrix", "families of contexts", 4)),
    ],
)
def test_the_design_follows_the_keys(keys, expected):
    design = cells_of(keys, compare="pooled").design
    assert (design.kind, design.unit, design.units) == expected


def test_a_family_of_contexts_leaves_both_sides_of_a_matrix():
    cells = cells_of(filled(grouped(matrix(8), "target", 4)))
    part = decide(cells, [is_positive(spearman(cells, "x", "y"))]).parts[0]
    assert [each.n for each in part.leave_one_out] == [6 * 5] * 4


def test_copying_rows_to_more_behaviours_buys_no_precision():
    frame = filled(crossed(6, 12)).assign(y=lambda rows: rows.y + 2 * rows.x * (rows.source < "s3"))
    once, thrice = (spearman(Cells(each), "x", "y").interval for each in (frame, frame.merge(BEHAVIORS, how="cross")))
    assert np.diff(thrice) >= np.diff(once)


def test_seeds_are_averaged_and_never_add_to_n():
    frame = filled(panel(20))
    noise = np.random.default_rng(1).normal(size=20)
    seeded = Cells(pd.concat([frame.assign(seed=1, y=frame.y + noise), frame.assign(seed=2, y=frame.y - noise)]))
    once, twice = spearman(Cells(frame), "x", "y"), spearman(seeded, "x", "y")
    assert (twice.n, twice.interval) == (20, pytest.approx(once.interval))
    agreement = decide(seeded, [is_positive(twice)]).parts[0].seed_agreement
    assert agreement.estimate == pytest.approx((frame.y + noise).corr(frame.y - noise, method="spearman"))


def test_averaging_keeps_ties_sums_samples_and_keeps_tiny_values_apart():
    y = [0.1, 0.2, 0.15, 0.15, 0.3, 0.0, 1e-30, 1e-30, 2e-30, np.nan, -np.inf, 0]
    frame = pd.DataFrame({"target": np.repeat(list("abcdef"), 2), "seed": [0, 1] * 6, "y": y, "n": 10})
    averaged = Cells(frame, totals={"y": "n"}).frame
    assert list(averaged.y) == [0.15, 0.15, 0.15, 1e-30, 2e-30, -np.inf]
    assert list(averaged.n) == [20, 20, 20, 20, 10, 20]


def test_a_cell_with_a_blank_seed_is_named():
    frame = pd.concat([filled(panel(10), seed=seed).assign(seed=seed) for seed in range(3)], ignore_index=True)
    frame.loc[4, "y"] = np.nan
    decision = decide(cells := Cells(frame), [is_positive(spearman(cells, "x", "y"))])
    assert "fewer seeds, as some are blank or absent (1): t4" in decision.note
    assert "median of 3 pairs" in decision.parts[0].seed_agreement.label


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda frame: Cells(pd.concat([frame, frame])), "more than one row is t0"),
        (lambda frame: Cells(frame, cluster="kind"), "no column 'kind'"),
        (lambda frame: Cells(frame.assign(kind=None), cluster="kind"), "'kind' is blank in 8 of 8 rows"),
        (lambda frame: Cells(frame, estimator="pearson"), "no estimator is called 'pearson'"),
        (lambda frame: Cells(frame.rename(columns={"z": "x"})), "two columns are called 'x'"),
        (lambda frame: Cells(frame.assign(target="t", seed=range(8)), cluster="x"), "different labels in 'x'"),
        (lambda frame: spearman(Cells(frame), "x", "why"), "no column 'why'; the columns are target, x, y, z"),
        (lambda frame: partial_spearman(Cells(frame), "x", "y", given="target"), "'target' must hold numbers"),
    ],
)
def test_bad_input_names_its_cause(use, message):
    with pytest.raises(LeakError, match=message):
        use(filled(panel(8)))
