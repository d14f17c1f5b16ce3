import pytest
from hypothesis import given
from hypothesis import strategies as st

from leak.reports import forest, scatter, wording
from leak.reports.labels import shorten, text_width
from leak.reports.scales import Scale
from leak.results.decisions import Point
from tests.reports import records

numbers = st.floats(-1e100, 1e100)


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=20))
def test_any_values_are_drawn_inside_the_frame(values):
    plot = scatter.lay_out([Point(label="a", x=x, y=y) for x, y in values], residuals=False, most=100)
    (series,) = plot.series
    assert len(series.marks) == len(values)
    for _, x, y in series.marks:
        assert plot.frame.left <= x <= plot.frame.right
        assert plot.frame.top <= y <= plot.frame.bottom


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-0.2, 0.9], ["0.0", "0.5"]),
        ([0.9971, 0.9999], ["0.997", "0.998", "0.999", "1.000"]),
        ([-26, -3], ["−25", "−20", "−15", "−10", "−5"]),
    ],
)
def test_ticks_are_round_and_distinct(values, expected):
    assert [tick.text for tick in Scale.around(values, 0, 100).ticks(6)] == expected


def test_twelve_groups_differ_without_colour_and_more_are_said_to_be_merged():
    twelve, more = (scatter.lay_out(records.points(40, groups=count), residuals=False, most=40) for count in (12, 13))
    assert len({(series.shape, "hollow" in series.style) for series in twelve.series}) == 12
    assert (len(more.series), more.merged_groups) == (1, 13)


def test_a_residualised_plot_draws_the_residuals():
    points = [Point(label=name, x=x, y=x, x_residual=x, y_residual=-x) for x, name in enumerate("ab")]
    left, right = scatter.lay_out(points, residuals=True, most=40).series[0].marks
    assert left.x < right.x
    assert left.y < right.y  # it falls, as y grows downward


def test_a_name_drops_what_its_shape_already_says():
    points = [Point(label=f"{a} → {b}", group=a, x=x, y=x) for x, (a, b) in enumerate(["ab", "cd"])]
    assert {label.text for label in scatter.lay_out(points, residuals=False, most=40).labels} == {"b", "d"}


def test_an_abridged_forest_keeps_the_first_the_best_and_the_extremes():
    rows = records.estimates("layer", 100)
    shown = {row.label for row in forest.abridge([rows[50], *rows[:50], *rows[51:]], 5, "layer 7")}
    assert shown >= {"layer 50", "layer 7", "layer 0", "layer 99"}
    assert len(shown) == 7


def test_a_shortened_name_fits_and_keeps_both_ends():
    short = shorten("software_engineer → medical_doctor_2", 80, 9)
    assert text_width(short, 9) <= 80
    assert (short[:4], short[-2:]) == ("soft", "_2")


def test_rounding_never_misleads():
    assert wording.p_value(0.054) == "p = 0.054"
    assert wording.p_value(0.0) == "p < 0.001"
    assert wording.signed(-0.001) == "+0.00"
    assert wording.percent(0.998) == "over 99%"
