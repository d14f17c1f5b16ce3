import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.worlds import matrix
from leak.stats import Cells, antisymmetric_share, asymmetry, decide, is_positive, spearman
from tests.stats.tables import filled


def square(frame, name):
    return frame.pivot(index="source", columns="target", values=name).to_numpy()


def symmetrised(frame, name):
    return frame.groupby(frame[["source", "target"]].apply(frozenset, axis=1), sort=False)[name].transform("mean")


def judged(cells):
    return decide(cells, [is_positive(asymmetry(cells, "x", "y"))])


def test_it_is_the_signed_rank_correlation_over_unordered_pairs():
    frame = filled(matrix(8))
    gaps = [(square(frame, name) - square(frame, name).T)[np.triu_indices(8, 1)] for name in "xy"]
    x, y = (np.sign(gap) * (stats.rankdata(np.abs(gap)) - 0.5) for gap in gaps)
    decision = judged(Cells(frame))
    assert decision.estimate == pytest.approx(x @ y / np.sqrt((x @ x) * (y @ y)))
    assert (decision.n, len(decision.parts[0].points), decision.design.units) == (28, 28, 8)
    assert "With one seed" in decision.note


def test_it_does_not_matter_which_side_is_called_a():
    frame = filled(matrix(8))
    swapped = frame.rename(columns={"source": "target", "target": "source"})
    assert judged(Cells(swapped)).interval == pytest.approx(judged(Cells(frame)).interval)


def test_a_symmetric_predictor_is_undefined_even_with_float32_noise():
    frame = filled(matrix(8))
    decision = judged(Cells(frame.assign(x=symmetrised(frame, "x") * (1 + 1e-7 * frame.z))))
    assert decision.verdict == "undefined"
    assert "x is symmetric" in decision.note


def test_a_symmetric_control_is_already_held_fixed():
    frame = filled(matrix(8))
    cells = Cells(frame.assign(z=symmetrised(frame, "z")), controls=["z"])
    assert judged(cells).estimate == pytest.approx(judged(Cells(frame)).estimate)


def test_equal_differences_tie_despite_rounding():
    counts = filled(matrix(8)).assign(y=lambda rows: (3 * rows.y).round())
    assert judged(Cells(counts.assign(y=counts.y / 10))).estimate == pytest.approx(judged(Cells(counts)).estimate)


def test_a_cell_without_its_reverse_is_named():
    decision = judged(Cells(filled(matrix(6)).iloc[1:]))
    assert (decision.n, decision.parts[0].left_out) == (14, ["c1 → c0"])


def test_antisymmetric_share_is_what_the_two_directions_do_not_share():
    frame = filled(matrix(8))
    y = square(frame, "y")
    off = ~np.eye(8, dtype=bool)
    assert antisymmetric_share(Cells(frame), "y") == pytest.approx((1 - np.corrcoef(y[off], y.T[off])[0, 1]) / 2)
    assert antisymmetric_share(Cells(frame.assign(y=1.0)), "y") is None


def test_two_seeds_are_compared_on_their_asymmetry_alone():
    shared = 10 * symmetrised(filled(matrix(12)), "y")
    runs = [filled(matrix(12), seed=seed).assign(seed=seed, y=lambda rows: rows.y + shared) for seed in (1, 2)]
    cells = Cells(pd.concat(runs))
    assert decide(cells, [is_positive(spearman(cells, "x", "y"))]).parts[0].seed_agreement.estimate > 0.9
    assert abs(judged(cells).parts[0].seed_agreement.estimate) < 0.3
    assert "one seed" not in judged(cells).note
