"""Numbers and lists as the notes write them."""

from collections.abc import Sequence

MOST_NAMED = 8


def listed(names: Sequence[str]) -> str:
    shown = [*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def left_out(names: Sequence[str], why: str = "a blank or infinite value") -> str:
    return f"Left out for {why} ({len(names)}): {listed(names)}." if names else ""


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 1e-4 else f"p = {p:.3g}" if 0.01 < p < 0.1 else f"p = {p:.2g}"


def percent(share: float) -> str:
    return "over 99%" if share > 0.995 else "under 1%" if share < 0.005 else f"{share:.0%}"


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))
