import numpy as np
import pingouin
import pytest

from benchmarks.worlds import crossed, matrix, panel
from leak.stats import (
    Cells,
    decide,
    is_negligible,
    is_positive,
    noise_ceiling,
    partial_spearman,
    plan_power,
)
from tests.stats.tables import KEYS, cells_of, filled


@pytest.mark.parametrize(("rows", "effect"), [(20, 0.5), (27, 0.3), (80, 0.3)])
def test_independent_rows_match_pingouin(rows, effect):
    power = plan_power(Cells(panel(rows)), ["positive"], planned_effect=effect)
    assert power.power == pytest.approx(pingouin.power_corr(r=effect, n=rows, alternative="greater"), abs=0.04)
    # pingouin's figures are for Pearson's r, and ranking costs about a tenth of the rows.
    assert 1 <= power.units_needed / pingouin.power_corr(r=effect, power=0.8, alternative="greater") < 1.15


@pytest.mark.parametrize("kind", KEYS)
def test_the_plan_needs_only_keys_and_the_report_adds_the_noise_between_units(kind):
    cells = cells_of(filled(KEYS[kind]))
    criteria = [
        is_positive(partial_spearman(cells, "x", "y", given="z")),
        is_negligible(partial_spearman(cells, "z", "y", given="x")),
    ]
    options = {"shared_by": 2, "planned_effect": 0.5}
    planned = plan_power(cells_of(KEYS[kind]), ["positive", "negligible"], given=1, **options)
    reported = decide(cells, criteria, **options).power_analysis
    assert (reported == planned) == (kind == "independent") == ("as noisy as it is" not in reported.assumptions)


def test_an_asymmetry_is_planned_on_its_pairs():
    cells = Cells(filled(matrix(9)))
    planned = plan_power(Cells(matrix(9)), ["positive"], asymmetric=True)
    assert "90% lies between contexts" in planned.assumptions
    assert planned.power < plan_power(cells, ["positive"]).power


@pytest.mark.parametrize("keys", [panel, matrix, lambda units: crossed(units, max(units, 32))])
def test_the_size_needed_is_the_first_with_80_percent_power(keys):
    needed = plan_power(Cells(keys(5), sources="sampled"), ["negligible"]).units_needed
    short, enough = (
        plan_power(Cells(keys(units), sources="sampled"), ["negligible"]).power for units in (needed - 1, needed)
    )
    assert short < 0.8 <= enough


@pytest.mark.parametrize(("expectation", "option"), [("negative", "planned_effect"), ("negligible", "smallest_effect")])
def test_the_detectable_effect_has_80_percent_power(expectation, option):
    cells = Cells(crossed(6, 23))
    effect = plan_power(cells, [expectation]).detectable_effect
    assert plan_power(cells, [expectation], **{option: effect}).power == pytest.approx(0.8, abs=0.005)


def test_the_note_states_its_variance_shares():
    assert "20% lies between sources" in plan_power(Cells(crossed(4, 32), compare="pooled"), ["positive"]).assumptions


def test_too_few_rows_have_no_power():
    assert plan_power(Cells(panel(3)), ["positive"]).power is None


def test_the_ceiling_is_how_well_true_rates_correlate_with_sampled_ones():
    rng = np.random.default_rng(0)
    true = rng.beta(0.8, 7.2, 20_000)  # 0.1 ± 0.1
    sampled = rng.binomial(10, true) / 10
    expected = pytest.approx(np.corrcoef(true, sampled)[0, 1], abs=0.01)
    assert noise_ceiling(Cells(panel(20_000).assign(y=sampled, n=10), totals={"y": "n"}), "y") == expected
    assert plan_power(Cells(panel(30)), ["positive"], samples=10).ceiling == expected
