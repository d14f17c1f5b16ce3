"""Numbers and lists as the notes write them."""

from collections.abc import Sequence

MOST_NAMED = 8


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
