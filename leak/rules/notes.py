"""What a contest says of its result, in sentences."""

from collections.abc import Iterator

import numpy as np

from leak.core.rows import ROW_KEYS
from leak.core.wording import listed
from leak.results.decisions import Compare
from leak.rules.cross_validation import Forecasts
from leak.stats.cells import Cells
from leak.stats.diagnostics import seed_agreement
from leak.stats.notes import fewer_seeds


def against_the_baseline(champion: Forecasts, baseline: Forecasts, rival: str, compare: Compare) -> Iterator[str]:
    ours, theirs = champion.rho(compare)[0], baseline.rho(compare)[0]
    name = "ρ within sources" if compare == "within" else "ρ"
    yield (
        f"Held out, {name} is {ours.mean():z.2f} against {theirs.mean():z.2f} for {rival}; "
        f"the plain pooled ρ is {champion.pooled_rho.mean():z.2f} against {baseline.pooled_rho.mean():z.2f}."
    )
    if min(ours.min(), theirs.min()) < 0:
        yield "The gain is not their difference, since a ρ below 0 counts as 0."
    if not np.isnan(share := champion.unexplained(baseline, range(champion.features.behaviors))):
        yield f"The best rule leaves {share:.0%} of the variance that the baseline leaves unexplained."


def seed_notes(cells: Cells, outcome: str) -> Iterator[str]:
    rows = cells.by_seed[np.isfinite(cells.by_seed[outcome])]
    rows = rows.assign(**{key: "" for key in ("behavior", "seed") if key not in rows})
    single = []
    for behavior, own in rows.groupby("behavior"):
        if (
            agreement := seed_agreement(Cells(own.filter([*ROW_KEYS, outcome]), compare=cells.compare), outcome)
        ) is None:
            single.append(str(behavior))
            continue
        how_well = "" if agreement.estimate is None else f", which agree at ρ {agreement.estimate:z.2f}"
        cell = f"cell of {behavior}" if behavior else "cell"
        yield f"Each {cell} is the mean of {own['seed'].nunique()} seeds{how_well}."
    if partial := fewer_seeds(cells.by_seed, [outcome]):
        yield partial
    if single:
        which = f" for {listed(single)}" if len(single) < rows["behavior"].nunique() else ""
        yield f"With one seed{which}, a source's breadth cannot be told from its training noise."


def how_to_read(behaviors: int, compare: Compare) -> Iterator[str]:
    if compare == "within":
        yield "ρ ranks the targets of each source, so telling which sources leak most earns a rule nothing."
    yield (
        "ρ ranks forecasts without their fold's mean, which moves against the held-out cells. "
        "The pooled ρ, R² and the plots include it, so compare the pooled ρ with cross-validation done elsewhere."
    )
    yield "In a gain, a ρ below 0 counts as 0."
    if behaviors > 1:
        yield "An unseen behaviour is given the others' mean and spread, so its R² can be far below 0."
