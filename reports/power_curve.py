"""The layout of a power curve, on a logarithmic axis of units."""

import math
from dataclasses import dataclass

from leak.reports.labels import Box
from leak.reports.scales import ROUND_NUMBERS, WIDTH, Scale, Tick
from leak.results.decisions import Decision, Power

FRAME = Box(36, 22, WIDTH - 14, 142)


@dataclass(frozen=True)
class PowerCurve:
    """A plot of power, laid out."""

    frame: Box
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    line: str
    target: int  # the height of 80%
    here: tuple[int, int] | None


def lay_out(decision: Decision, power: Power) -> PowerCurve:
    units = decision.design.units if decision.design else 0
    sizes = [max(size, 1) for size, _ in power.curve] + ([units] if units else [])
    x = Scale.around([math.log10(size) for size in sizes], FRAME.left, FRAME.right, margin=0.03)
    y = Scale(0, 1, FRAME.bottom, FRAME.top)
    candidates = [factor * 10**exponent for exponent in range(9) for factor in ROUND_NUMBERS]
    ticks = [size for size in candidates if x.low <= math.log10(size) <= x.high]
    if len(ticks) < 2:
        ticks = sorted({min(sizes), max(sizes)})
    return PowerCurve(
        frame=FRAME,
        x_ticks=[Tick(x(math.log10(size)), f"{size:,}") for size in ticks[:: 1 if len(ticks) < 10 else 3]],
        y_ticks=[Tick(y(share), f"{share:.0%}") for share in (0, 0.5, 0.8, 1)],
        line=" ".join(f"{x(math.log10(max(size, 1)))},{y(share)}" for size, share in sorted(power.curve)),
        target=y(0.8),
        here=(x(math.log10(units)), y(power.power)) if units and power.power is not None else None,
    )
