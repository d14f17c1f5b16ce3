"""What a contest says of its result, in sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from leak.rules.heats import Forecasts
from leak.stats.notes import fewer_seeds
from leak.stats.wording import listed
from leak.tables.columns import SIDES


def against_the_baseline(champion: Forecasts, baseline: Forecasts, rival: str) -> Iterator[str]:
    yield (
        f"Held out, ρ is {champion.rho[0].mean():z.2f} against {baseline.rho[0].mean():z.2f} for {rival}; "
        f"the plain pooled ρ is {champion.pooled_rho.mean():z.2f} against {baseline.pooled_rho.mean():z.2f}."
    )
    if min(champion.rho[0].min(), baseline.rho[0].min()) < 0:
        yield "The gain is not their difference, since a ρ below 0 counts as 0."
    if not np.isnan(share := champion.unexplained(baseline, range(champion.board.behaviors))):
        yield f"The best rule leaves {share:.0%} of the variance that the baseline leaves unexplained."


def seed_notes(by_seed: pd.DataFrame, outcome: str) -> Iterator[str]:
    rows = by_seed[np.isfinite(by_seed[outcome])]
    rows = rows.assign(**{key: "" for key in ("behavior", "seed") if key not in rows})
    single = []
    for behavior, own in rows.groupby("behavior"):
        seeds = own.pivot(index=list(SIDES), columns="seed", values=outcome)
        if (count := len(seeds.columns)) < 2:
            single.append(str(behavior))
            continue
        pairs = pd.Series(seeds.corr(method="spearman").to_numpy()[np.triu_indices(count, 1)]).dropna()
        agreement = f", which agree at ρ {pairs.mean():z.2f}" if len(pairs) else ""
        yield f"Each cell{f' of {behavior}' if behavior else ''} is the mean of {count} seeds{agreement}."
    if partial := fewer_seeds(by_seed, [outcome]):
        yield partial
    if single:
        which = f" for {listed(single)}" if len(single) < rows["behavior"].nunique() else ""
        yield f"With one seed{which}, a source's breadth cannot be told from its training noise."


def how_to_read(behaviors: int) -> Iterator[str]:
    yield (
        "ρ ranks forecasts without their fold's mean, which moves against the held-out cells. "
        "The pooled ρ, R² and the plots include it, so compare the pooled ρ with cross-validation done elsewhere."
    )
    yield "In a gain, a ρ below 0 counts as 0."
    if behaviors > 1:
        yield "An unseen behaviour is given the others' mean and spread, so its R² can be far below 0."
