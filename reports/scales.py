"""Mapping values to positions in a figure, with round ticks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

# Every figure is this wide, so that text is one size in all of them and still legible on a phone.
WIDTH = 440
ROUND_NUMBERS = (1, 2, 5)

Item = TypeVar("Item")


class Tick(NamedTuple):
    """A labelled place on an axis."""

    position: int
    text: str


@dataclass(frozen=True)
class Scale:
    """A mapping from values to places on an axis."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Collection[float], start: float, end: float, margin: float = 0.06) -> "Scale":
        low, high = min(values), max(values)
        constant = math.isclose(low, high, rel_tol=1e-12, abs_tol=1e-300)
        pad = (abs(low) / 10 or 1) if constant else (high - low) * margin
        return cls(low - pad, high + pad, start, end)

    def __call__(self, value: float) -> int:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start))

    def ticks(self, most: int) -> list[Tick]:
        least_step = (self.high - self.low) / most
        power = math.floor(math.log10(least_step))
        step = next(step for factor in (*ROUND_NUMBERS, 10) if (step := factor * 10.0**power) >= least_step)
        values = [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        style = f"z,.{max(0, -math.floor(math.log10(step)))}f" if -7 < power < 6 else "z.6g"
        return [Tick(self(value), format(value, style).replace("-", "−")) for value in values]


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` items at even steps, the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // (most - 1)] for step in range(most)]
