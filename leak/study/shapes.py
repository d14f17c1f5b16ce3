"""What each claim is made of: its parts, the keys that its entries take, and so its power."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from leak.results.decisions import Expectation
from leak.study.entries import Entry

Presence = Literal["required", "optional", "never"]
ShapeName = Literal["correlation", "controlled", "partial", "subsumes", "explains", "null", "asymmetry", "contest"]


@dataclass(frozen=True)
class Shape:
    """The form of a claim. It is data, so that a study can be checked and sized without running any test."""

    parts: Callable[[Entry], list[Expectation]] = lambda entry: [entry.direction or "positive"]
    held_fixed: int = 0  # columns beyond the controls, in the part that has most
    of_differences: bool = False  # between A → B and B → A
    kind: Literal["similarity", "distance"] = "similarity"  # of a predictor that states none
    rival: Presence = "never"
    rival_is: str = "a column"
    contest: Presence = "never"
    positive_control: Presence = "never"

    def problem(self, entry: Entry) -> str | None:
        """The key of the entry that does not fit, and why."""
        if self.contest == "required" and not entry.contest:
            return "contest: missing; expected the name of a contest"
        if self.contest == "never" and entry.contest:
            return "contest: this claim takes none; expected a predictor"
        if self.rival == "required" and not entry.rival:
            return f"rival: missing; expected {self.rival_is}"
        if self.rival == "never" and entry.rival:
            return "rival: this claim has no rival; expected controls"
        if self.positive_control == "never" and entry.positive_control:
            return "positive_control: this claim takes none"
        return None


def _and_a_negligible_rival(entry: Entry) -> list[Expectation]:
    return [entry.direction or "positive", "negligible"]


SHAPES: dict[ShapeName, Shape] = {
    "correlation": Shape(),
    "controlled": Shape(positive_control="optional"),
    "partial": Shape(held_fixed=1, rival="required", rival_is="the column to hold fixed"),
    "subsumes": Shape(_and_a_negligible_rival, 1, kind="distance", rival="required", rival_is="the cosine's column"),
    "explains": Shape(_and_a_negligible_rival, 1, rival="required", rival_is="a column of distance from the source"),
    "null": Shape(lambda entry: ["negligible"] * len(entry.predictors), rival="optional"),
    "asymmetry": Shape(of_differences=True, contest="optional"),
    "contest": Shape(contest="required"),
}
# Of a claim of one's own that names none: it takes any keys, and is sized as one correlation.
UNSTATED = Shape(rival="optional", contest="optional", positive_control="optional")
CLAIMS: dict[str, ShapeName] = {
    "cosine_predicts_emission": "correlation",
    "js_subsumes_cosine": "subsumes",
    "logp_null_replicates": "null",
    "generalizes_beyond_em": "controlled",
    "rule_is_asymmetric": "asymmetry",
    "rule_depends_on_behavior": "contest",
    "instruction_breaks_geometry": "contest",
    "rank_one_update": "explains",
}
