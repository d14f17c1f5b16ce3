"""A ranking as an SVG file of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from leak.reports import wording
from leak.reports.forest import FONT_SIZE, ROW_HEIGHT
from leak.reports.labels import shorten, text_width
from leak.reports.rendering import render
from leak.reports.scales import Scale
from leak.results.decisions import Interval

WIDTH = 640
MARGIN = 12
LONGEST_LABEL = 220


class RankingRow(NamedTuple):
    """One target in a ranking plot."""

    label: str
    value: str
    x: int
    y: int
    interval: tuple[int, int] | None


def ranking_svg(
    labels: Sequence[str],
    values: Sequence[float],
    intervals: Sequence[Interval | None] | None = None,
    *,
    axis_title: str,
    title: str = "",
) -> str:
    """A dot for each label, the highest value first. There is at least one value, and all are finite."""
    ranked = sorted(zip(labels, values, intervals or [None] * len(labels), strict=True), key=lambda row: -row[1])
    ends = [end for _, value, interval in ranked for end in (value, *(interval or ()))]
    names = [shorten(label, LONGEST_LABEL, FONT_SIZE) for label, _, _ in ranked]
    texts = [wording.measure(value, max(ends) - min(ends)) for _, value, _ in ranked]
    left, right = (max(text_width(text, FONT_SIZE) for text in side) + 2 * MARGIN for side in (names, texts))
    x = Scale.around(ends, left, WIDTH - right)
    top = MARGIN + (2 * ROW_HEIGHT if title else 0)
    rows = [
        RankingRow(name, text, x(value), top + ROW_HEIGHT * index + ROW_HEIGHT // 2, span and (x(span[0]), x(span[1])))
        for index, (name, text, (_, value, span)) in enumerate(zip(names, texts, ranked, strict=True))
    ]
    frame = {"width": WIDTH, "margin": MARGIN, "top": top, "bottom": top + ROW_HEIGHT * len(rows)}
    return render("figures/ranking.svg", rows=rows, x=x, axis_title=axis_title, title=title, **frame)
