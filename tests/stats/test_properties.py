import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leak.core.rows import every_row
from leak.stats import (
    agreement,
    asymmetry,
    decide,
    is_negative,
    is_negligible,
    is_positive,
    partial_spearman,
    regress,
    spearman,
)
from leak.stats.advantage import beats_baseline
from leak.stats.arms import arms_differ
from leak.stats.cells import Cells
from tests.stats.tables import KEYS, cells_of, tied

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=12)
seeds = st.integers(0, 10**6)
tables = st.builds(tied, st.sampled_from(list(KEYS.values())), slope=st.floats(-1, 1), seed=seeds)


def findings(frame, *, directional=True):
    """Every figure that a verdict rests on, or that is reported as a p."""
    cells = cells_of(frame)
    criteria = [is_positive(spearman(cells, "x", "y")), is_negligible(partial_spearman(cells, "x", "y", given="z"))]
    if directional and cells.design.kind == "matrix":
        criteria.append(is_negative(asymmetry(cells, "x", "y")))
    decision = decide(cells, criteria, alternatives={"other": cells_of(frame.rename(columns={"x": "z", "z": "x"}))})
    figures = [decision.verdict, decision.power]
    for part in decision.parts:
        figures += [part.verdict, part.estimate, *(part.interval or ()), part.p, part.p_refute, part.robustness.p_best]
    return figures


@seeded
@given(tables, seeds)
def test_row_order_and_labels_change_nothing(frame, seed):
    labels = frame.select_dtypes(exclude="number")
    names = np.unique(labels.to_numpy(str))
    renamed = dict(zip(names, np.random.default_rng(seed).permutation(names), strict=True))
    changed = frame.assign(**labels.map(renamed.get)).sample(frac=1, random_state=seed)
    assert findings(changed) == pytest.approx(findings(frame))


@seeded
@given(tables)
def test_monotone_transforms_change_nothing(frame):
    changed = frame.assign(x=np.exp(frame.x), y=1e-12 * frame.y**3, z=1e9 + frame.z)
    assert findings(changed, directional=False) == findings(frame, directional=False)


@seeded
@given(tables)
def test_a_distance_is_the_mirror_of_its_similarity(frame):
    cells = cells_of(frame.assign(distance=1 - frame.x))
    near = decide(cells, [is_positive(spearman(cells, "x", "y"))])
    far = decide(cells, [is_negative(spearman(cells, "distance", "y"))])
    assert (far.verdict, far.p, far.parts[0].p_refute) == pytest.approx((near.verdict, near.p, near.parts[0].p_refute))


@st.composite
def awkward_tables(draw):
    keys = draw(st.sampled_from(list(KEYS.values())))
    rng = np.random.default_rng(draw(seeds))
    keys = keys.sample(draw(st.integers(0, len(keys))), random_state=rng)
    values = st.lists(st.floats(-1e100, 1e100) | st.sampled_from([np.nan, np.inf, 0, 1, 2]), min_size=1, max_size=8)
    return keys.assign(**{name: rng.choice(np.array(draw(values), dtype=float), len(keys)) for name in "xyz"})


@settings(seeded, max_examples=80)
@given(
    awkward_tables(),
    st.sampled_from([spearman, asymmetry]),
    st.sampled_from([is_positive, is_negligible]),
    st.sampled_from([(), ("z",)]),
    st.sampled_from(["textbook", "reranked_residuals", "residuals_then_ranks"]),
)
def test_no_input_gives_nan_a_verdict(frame, statistic, criterion, controls, estimator):
    cells = cells_of(frame, controls=controls, estimator=estimator)
    # A record refuses NaN and infinity, so that these return at all is half of the test.
    decision = decide(cells, [criterion(statistic(cells, "x", "y"))], alternatives={"half": cells_of(frame[::2])})
    regress(cells, "y", ["x"])
    agreement(cells, ["x", "z"])
    part = decision.parts[0]
    assert part.n * (2 if statistic is asymmetry else 1) + len(part.left_out) == len(frame)
    if decision.verdict in ("supported", "refuted"):
        assert -1 <= decision.interval[0] <= decision.estimate <= decision.interval[1] <= 1
        assert min(part.p, part.p_refute) <= 0.05
    if decision.estimate is None:
        assert decision.verdict == "undefined"


@given(st.data())
def test_no_small_ragged_table_breaks_any_claim(data):
    """Each gives a verdict that can be stored, so with no NaN in it."""
    keys = every_row(
        **{
            key: list("abcdefghi"[: data.draw(st.integers(1, most))])
            for key, most in (("source", 9), ("target", 9), ("behavior", 2), ("seed", 2))
        },
        arm=["one", "two"],
    )
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    keys = keys[rng.random(len(keys)) < data.draw(st.sampled_from([0.3, 0.9, 1]))]
    values = rng.integers(0, data.draw(st.sampled_from([1, 2, 8])) + 1, (4, len(keys))) / 8
    frame = keys.assign(
        **dict(zip("wxyz", values, strict=True)), n=8, family=keys.target > data.draw(st.sampled_from("abz"))
    )
    options = {
        "compare": data.draw(st.sampled_from(["within", "pooled"])),
        "sources": data.draw(st.sampled_from([None, "fixed", "sampled"])),
    }
    cells = Cells(frame, totals={"y": "n"}, controls=data.draw(st.sampled_from([[], ["z"]])), **options)
    for criterion in (
        is_negligible(spearman(cells, "x", "y")),
        is_positive(asymmetry(cells, "x", "y")),
        beats_baseline(cells, ["x"], "y", rival="w"),
        arms_differ(cells, "y", ["one", "two"]),
    ):
        decision = decide(cells, criterion, planned_size=data.draw(st.sampled_from([None, 100])))
        assert (decision.p is None) == (decision.interval is None)
