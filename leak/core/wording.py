"""Numbers and lists as the notes write them."""

from collections.abc import Sequence

MOST_NAMED = 8
MISSING = "–"


def listed(names: Sequence[str]) -> str:
    shown = [*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def left_out(names: Sequence[str], why: str = "a blank or infinite value") -> str:
    return f"Left out for {why} ({len(names)}): {listed(names)}." if names else ""


def p_value(p: float, name: str = "p") -> str:
    if p >= 0.995:
        return f"{name} > 0.99"
    # Three places near the usual thresholds, so that 0.054 never reads as 0.05.
    return f"{name} < 0.001" if p < 0.001 else f"{name} = {p:.{3 if p < 0.1 else 2}f}"


def percent(share: float) -> str:
    return "over 99%" if share >= 0.995 else "under 1%" if share < 0.005 else f"{share:.0%}"


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def signed(value: float | None, places: int = 2) -> str:
    return MISSING if value is None else f"{value:+z.{places}f}".replace("-", "−")


def bounds(interval: tuple[float, float] | None) -> str:
    return f"[{signed(interval[0])}, {signed(interval[1])}]" if interval else ""


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def with_interval(estimate: float | None, interval: tuple[float, float] | None) -> str:
    return f"{signed(estimate)} {bounds(interval)}".strip()
