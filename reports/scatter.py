"""The layout of a labelled scatter plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leak.reports.labels import FONT_SIZE, Box, Canvas, PointLabel, shorten, text_width
from leak.reports.scales import WIDTH, Scale, Tick, evenly
from leak.results.decisions import Interval, Part, Point

FRAME_TOP, FRAME_BOTTOM = 22, 292
LEGEND_TOP, LEGEND_LINE = 340, 14
LABEL_ALL_UP_TO = 40  # points; in a denser plot only the outliers are named
OUTLIERS = 8
# Path data from a point's centre: circle, square, triangle, diamond, and two more triangles. Each is used filled,
# then hollow, so that groups differ without colour.
SHAPES = (
    "m-3 0a3 3 0 106 0 3 3 0 10-6 0",
    "m-2.6-2.6h5.2v5.2h-5.2z",
    "m0-4 3.5 6.5h-7z",
    "m0-4 4 4-4 4-4-4z",
    "m0 4 3.5-6.5h-7z",
    "m4 0-6.5 3.5v-7z",
)
DOT = "h0"  # a round line cap draws it, in the fewest bytes


class PlottedValue(NamedTuple):
    """A point with the two values that are drawn for it."""

    point: Point
    x: float
    y: float
    interval: Interval | None


class Mark(NamedTuple):
    """A named place on a plot."""

    name: str
    x: int
    y: int


class Series(NamedTuple):
    """The points that share a shape."""

    style: str
    shape: str
    marks: list[Mark]
    key: Mark | None  # its entry in the legend


@dataclass(frozen=True)
class Scatter:
    """A scatter plot, laid out."""

    frame: Box
    height: int
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]
    error_bars: str
    diagonal: bool  # whether both axes have one scale, so that corner to corner is y = x
    labels: list[PointLabel]
    drawn: int
    dense: bool
    merged_groups: int  # how many groups share one shape, where there are more groups than shapes


def is_residualised(part: Part) -> bool:
    return any(point.x_residual is not None and point.y_residual is not None for point in part.points)


def lay_out(points: Sequence[Point], *, residuals: bool, most: int, one_scale: bool = False) -> Scatter:
    """Draw at most `most` points, at even steps along x."""
    values = evenly(sorted(_values(points, residuals), key=lambda value: value.x), most)
    ends = [end for value in values for end in (value.y, *(value.interval or ()))]
    across = [value.x for value in values]
    if one_scale:
        ends = across = ends + across
    y = Scale.around(ends, FRAME_BOTTOM, FRAME_TOP)
    y_ticks = y.ticks(8)
    frame = Box(max(text_width(tick.text, 10) for tick in y_ticks) + 10, FRAME_TOP, WIDTH - 6, FRAME_BOTTOM)
    x = Scale.around(across, frame.left, frame.right)
    marks = [Mark(value.point.label, x(value.x), y(value.y)) for value in values]
    bars = [(x(value.x), *sorted(map(y, value.interval))) for value in values if value.interval]
    groups: dict[str, list[Mark]] = {}
    for value, mark in zip(values, marks, strict=True):
        groups.setdefault(value.point.group or "no group", []).append(mark)
    distinct = 1 < len(groups) <= 2 * len(SHAPES)
    series = _series(groups, frame.left) if distinct else [Series("dots", DOT, marks, None)]
    return Scatter(
        frame=frame,
        height=series[-1].key.y + 10 if series[-1].key else LEGEND_TOP - 10,
        x_ticks=[tick for tick in x.ticks(7) if tick.position + text_width(tick.text, 10) / 2 <= WIDTH],
        y_ticks=y_ticks,
        series=series,
        error_bars="".join(f"M{at} {top}V{bottom}" for at, top, bottom in bars),
        diagonal=one_scale,
        labels=_labels(_without_groups(groups) if distinct else marks, frame),
        drawn=len(marks),
        dense=len(marks) > LABEL_ALL_UP_TO,
        merged_groups=0 if distinct or len(groups) == 1 else len(groups),
    )


def one_path(series: Series) -> str:
    return "".join(f"M{mark.x} {mark.y}{series.shape}" for mark in series.marks)


def _values(points: Sequence[Point], residuals: bool) -> list[PlottedValue]:
    if not residuals:
        return [PlottedValue(point, point.x, point.y, point.y_interval) for point in points]
    return [
        PlottedValue(point, point.x_residual, point.y_residual, None)
        for point in points
        if point.x_residual is not None and point.y_residual is not None
    ]


def _series(groups: dict[str, list[Mark]], left: int) -> list[Series]:
    series = []
    x, y = left + 4, LEGEND_TOP
    for index, (group, marks) in enumerate(sorted(groups.items())):
        name = shorten(group, WIDTH / 2, FONT_SIZE)
        width = text_width(name, FONT_SIZE) + 22
        if x + width > WIDTH:
            x, y = left + 4, y + LEGEND_LINE
        hollow, shape = divmod(index, len(SHAPES))
        series.append(Series(f"g{shape}{' hollow' * hollow}", SHAPES[shape], marks, Mark(name, x, y)))
        x += width
    return series


def _without_groups(groups: dict[str, list[Mark]]) -> list[Mark]:
    """Where a point's shape tells its source, its name need only tell its target."""
    return [
        mark._replace(name=mark.name.removeprefix(f"{group} → ")) for group, marks in groups.items() for mark in marks
    ]


def _labels(marks: list[Mark], frame: Box) -> list[PointLabel]:
    canvas = Canvas(frame._replace(left=frame.left + 3))
    for mark in marks:
        canvas.take(Box(mark.x - 4, mark.y - 4, mark.x + 4, mark.y + 4))
    # The points furthest from the crowd are the ones that a reader asks about, so they choose first.
    centre_x = sum(mark.x for mark in marks) / len(marks)
    centre_y = sum(mark.y for mark in marks) / len(marks)
    by_distance = sorted(marks, key=lambda mark: -((mark.x - centre_x) ** 2) - 3 * (mark.y - centre_y) ** 2)
    named = by_distance if len(marks) <= LABEL_ALL_UP_TO else by_distance[:OUTLIERS]
    return [label for mark in named if (label := canvas.place(*mark))]
