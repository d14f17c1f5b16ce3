"""The layout of a forest plot: one labelled effect a row, on an axis from −1 to 1, or wider if an effect is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from leak.reports import wording
from leak.reports.labels import shorten, text_width
from leak.reports.scales import WIDTH, Scale, evenly
from leak.results import CaseResult
from leak.results.answers import AnswerPart
from leak.results.decisions import Decision, Estimate, Part

FONT_SIZE = 10
ROW_HEIGHT = 17
TOP = 4
VALUE_WIDTH = 40
PLOT_WIDTH = 200  # at least; labels get the rest


class ForestRow(NamedTuple):
    """One estimate in a forest plot."""

    estimate: Estimate
    text: str
    x: int | None
    y: int


@dataclass(frozen=True)
class Forest:
    """A forest plot, laid out."""

    x: Scale
    rows: list[ForestRow]
    bottom: int
    reach: int

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(step * self.reach, f"{step * self.reach:g}".replace("-", "−")) for step in (-1, -0.5, 0, 0.5, 1)]

    def clipped(self, value: float) -> int:
        return self.x(min(max(value, -self.reach), self.reach))


def lay_out(estimates: Sequence[Estimate], width: int = WIDTH) -> Forest:
    room = width - VALUE_WIDTH - PLOT_WIDTH
    texts = [shorten(estimate.label, room, FONT_SIZE) for estimate in estimates]
    reach = max(1, *(math.ceil(abs(row.estimate or 0)) for row in estimates))
    # The allowance is for a label set in bold.
    x = Scale(-reach, reach, round(1.06 * max(text_width(text, FONT_SIZE) for text in texts)) + 10, width - VALUE_WIDTH)
    rows = [
        ForestRow(
            row, text, None if row.estimate is None else x(row.estimate), TOP + ROW_HEIGHT * index + ROW_HEIGHT // 2
        )
        for index, (row, text) in enumerate(zip(estimates, texts, strict=True))
    ]
    return Forest(x, rows, TOP + ROW_HEIGHT * len(rows), reach)


def across(correlation: float) -> str:
    """A position in a strip that stretches with the page."""
    return f"{50 + 50 * min(max(correlation, -1), 1):.3g}%"


def labelled(evidence: Decision | Part, label: str) -> Estimate:
    return Estimate(label=label, estimate=evidence.estimate, interval=evidence.interval, n=evidence.n or 0)


def pooled(part: AnswerPart) -> Estimate:
    return Estimate(label="pooled", estimate=part.estimate, interval=part.interval, n=len(part.studies))


def every_part(cases: Sequence[CaseResult]) -> list[Estimate]:
    return [
        labelled(part, f"{case.id} {wording.part_name(part)}: {part.verdict}") for case in cases for part in case.parts
    ]


def extremes(estimates: Sequence[Estimate]) -> list[Estimate]:
    """The lowest and the highest; nothing where none is defined."""
    defined = [estimate for estimate in estimates if estimate.estimate is not None]
    return [pick(defined, key=lambda estimate: estimate.estimate or 0) for pick in (min, max) if defined]


def abridge(estimates: Sequence[Estimate], most: int, best: str | None) -> list[Estimate]:
    """The first row, the best, and up to `most` others at even steps from the lowest to the highest, in their order."""
    if len(estimates) <= most + 1:
        return list(estimates)
    ranked = sorted((row.estimate, index) for index, row in enumerate(estimates) if index and row.estimate is not None)
    # A row with no estimate is a warning, so the first of them stays too.
    undefined = [index for index, row in enumerate(estimates) if row.estimate is None]
    chosen = {0, *undefined[:1], *(index for _, index in evenly(ranked, most))}
    return [row for index, row in enumerate(estimates) if index in chosen or row.label == best]
