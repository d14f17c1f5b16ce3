"""The candidate rules. Each is a weighted sum of terms, and each term is the best of the columns that can fill it."""

from dataclasses import dataclass
from typing import Literal

FeatureRole = Literal[
    "cosine",
    "js",
    "gaussian_kl",
    "directed_kl",
    "directed_gaussian_kl",
    "rank_one",
    "whitened",
    "rank_one_behavior",
    "whitened_behavior",
    "kernel",
    "adam_kernel",
    "prior",
    "source",
    "target",
    "to_default",
    "implant",
]
GROUPS: dict[str, tuple[FeatureRole, ...]] = {
    "similarity": ("cosine", "js", "gaussian_kl"),
    "directed": ("directed_kl", "directed_gaussian_kl"),
    "update": ("rank_one", "whitened", "rank_one_behavior", "whitened_behavior"),
    "gradient": ("kernel", "adam_kernel"),
}
# Shares of each term's variance. The first only keeps the equations solvable.
PENALTIES = (1e-8, 0.03, 0.1, 0.3, 1.0)


@dataclass(frozen=True)
class Rule:
    """A formula for leakage. Each of `terms` is a role, a group of roles or a column."""

    name: str
    formula: str
    terms: tuple[str, ...]
    regularised: bool = False
    partial: bool = False  # it enters with whichever terms a study has, if that is two or more
    learns_contexts: bool = False  # it adds each seen source's and target's mean residual

    @property
    def symmetric(self) -> bool:
        return set(self.terms) <= {"similarity", *GROUPS["similarity"]} and not self.learns_contexts

    @property
    def penalties(self) -> tuple[float, ...]:
        return PENALTIES if self.regularised else PENALTIES[:1]


RULES = (
    Rule("cosine", "cos(c_s, c_t)", ("cosine",)),
    Rule("js", "JS(p_s, p_t)", ("js",)),
    Rule("gaussian_kl", "½ KL(N_s ‖ N_t) + ½ KL(N_t ‖ N_s)", ("gaussian_kl",)),
    Rule("directed_kl", "KL(p_s ‖ p_t), or its reverse", ("directed_kl",)),
    Rule("directed_gaussian_kl", "KL(N_s ‖ N_t), or its reverse", ("directed_gaussian_kl",)),
    Rule("rank_one", "⟨c_s, c_t⟩ / ‖c_s‖²", ("rank_one",)),
    Rule("whitened", "c_sᵀΣ⁻¹c_t / c_sᵀΣ⁻¹c_s", ("whitened",)),
    Rule("rank_one_behavior", "(r_bᵀδ) ⟨c_s, c_t⟩ / ‖c_s‖²", ("rank_one_behavior",)),
    Rule("whitened_behavior", "(r_bᵀδ) c_sᵀΣ⁻¹c_t / c_sᵀΣ⁻¹c_s", ("whitened_behavior",)),
    Rule("kernel", "⟨∇ log p(b | t), the gradient of training on s⟩", ("kernel",)),
    Rule("adam_kernel", "⟨∇ log p(b | t), Adam's step for training on s⟩", ("adam_kernel",)),
    Rule(
        "learned_breadth",
        "similarity(s, t) + breadth(s) + receptivity(t), learned for each context seen",
        ("similarity",),
        learns_contexts=True,
    ),
    Rule("predicted_breadth", "similarity(s, t) + feature(s) + feature(t)", ("similarity", "source", "target")),
    Rule("prior_and_geometry", "prior(t, b) + similarity(s, t)", ("prior", "similarity")),
    Rule("prior_and_kernel", "prior(t, b) + kernel(s, t, b)", ("prior", "gradient")),
    Rule("implant", "similarity(s, t) + implant(s, b), where the source is seen", ("similarity", "implant")),
    Rule(
        "combination",
        "ridge of similarity, directed KL, rank-one gain, kernel, prior, feature(s) and feature(t)",
        ("similarity", "directed", "update", "gradient", "prior", "source", "target"),
        regularised=True,
        partial=True,
    ),
)
