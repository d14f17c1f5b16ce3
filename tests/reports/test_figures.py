import re
from xml.etree import ElementTree

import pytest

from leak.reports import contest, heat_map
from leak.reports.ranking import ranking_svg
from leak.results.contests import LeakageMatrix
from tests.reports import records

SVG = "{http://www.w3.org/2000/svg}"


def cells_of(path):
    cells, x, y = set(), 0, 0
    for across, down, length in (map(int, step) for step in re.findall(r"m(-?\d+) (-?\d+)h(\d+)", path)):
        x, y = x + across + length, y + down
        cells |= {(y, column) for column in range(x - length, x)}
    return cells


def test_every_cell_is_drawn_once_and_a_higher_value_is_never_paler():
    matrix = records.matrix(20)
    drawn = [(cell, shade.opacity) for shade in heat_map.lay_out(matrix, 400).shades for cell in cells_of(shade.cells)]
    assert sorted(cell for cell, _ in drawn) == [(row, column) for row in range(20) for column in range(20)]
    by_value = [opacity for _, opacity in sorted(drawn, key=lambda each: matrix.values[each[0][0]][each[0][1]])]
    assert by_value == sorted(by_value)
    assert len(set(by_value)) == heat_map.SHADES


def test_sign_and_blanks_show_without_colour_and_the_diagonal_sets_no_scale():
    plot = heat_map.lay_out(records.matrix(2, values=[[None, -2], [1, 50]], diverging=True), 400)
    assert (cells_of(plot.blanks), cells_of(plot.minus_signs)) == ({(0, 0)}, {(0, 1)})
    assert plot.ends == ("−2.00", "≥ 2.00")


@pytest.mark.parametrize("value", [None, 0, 1e300])
def test_a_flat_or_empty_matrix_is_drawn(value):
    plot = heat_map.lay_out(records.matrix(3, values=[[value] * 3] * 3), 400)
    assert len(cells_of(plot.blanks + "".join(shade.cells for shade in plot.shades))) == 9


def test_the_antisymmetric_part_is_half_the_difference_over_contexts_on_both_sides():
    leakage = LeakageMatrix(
        behavior=None, sources=["a", "b"], targets=["a", "b", "c"], values=[[None, 5, 9], [1, 7, 9]]
    )
    whole, part = contest.heat_maps(leakage, "Leakage", "nats")
    assert whole.values == leakage.values
    assert (part.targets, part.values, part.diverging) == (["a", "b"], [[None, 2], [-2, 0]], True)


def test_a_ranking_is_an_svg_file_with_the_highest_first_and_names_as_text():
    svg = ElementTree.fromstring(
        ranking_svg(["low", "<b>&\x0b", "mid"], [-1, 3, 1], [(-2, 0), None, (0, 2)], axis_title="log p", title="a<b")
    )
    texts = [text.text for text in svg.iter(f"{SVG}text")]
    assert texts[:8] == ["a<b", "<b>&\ufffd", "3.00", "mid", "1.00", "low", "−1.00", "log p →"]
    paths = {path.get("class"): path.get("d") for path in svg.iter(f"{SVG}path")}
    high, middle, low = map(int, re.findall(r"M(\d+)", paths["dots"]))
    assert high - middle == pytest.approx(middle - low, abs=1)
    assert high > low
    assert paths["intervals"].count("H") == 2
