"""Why a verdict is what it is, in sentences."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leak.core.rows import row_names
from leak.core.wording import left_out, listed, p_value, sentences
from leak.results.decisions import Estimate
from leak.stats.evidence import Evidence
from leak.stats.hypotheses import Tests
from leak.stats.inference import LOW_TIE_CEILING
from leak.stats.power import Thresholds, units_for
from leak.stats.precision import PowerModel


def reason(tests: Tests, bound: float, quantity: str = "correlation") -> str:
    null, verdict = tests.expectation == "negligible", tests.verdict
    real, small = p_value(tests.p_real), p_value(tests.p_small)
    large = (
        f"{bound:g} or more in size"
        if null
        else f"{bound:g} or more"
        if tests.expectation == "positive"
        else f"{-bound:g} or less"
    )
    effect = "not zero" if null else tests.expectation
    if verdict == "supported" and tests.p_refute <= tests.alpha:
        text = (
            f"The effect is both real and negligible: the {quantity} is {effect} ({real}), "
            f"and one of {large} is ruled out ({small})."
        )
    elif verdict == "inconclusive":
        text = f"The data rule out neither no effect ({real}) nor a {quantity} of {large} ({small})"
        level = tests.alpha_to_refute
        text += f" at α = {tests.alpha:.3g}" + (f" ({level:.3g} to refute one part)." if level < tests.alpha else ".")
    elif (verdict == "supported") == null:
        text = f"A {quantity} of {large} is ruled out ({small})."
    else:
        text = f"The {quantity} is {effect} ({real})" + (f", and may be {large}." if null else ".")
    if tests.tie_ceiling <= bound:
        return (
            f"{text} Ties cap the correlation at {tests.tie_ceiling:.2f}, so these data cannot show that it is small."
        )
    if tests.tie_ceiling < LOW_TIE_CEILING:
        return f"{text} Ties cap the correlation at {tests.tie_ceiling:.2f}."
    return text


def rests_on_one_unit(evidence: Evidence) -> str:
    inference = evidence.inference
    vital = [
        factor.labels[place]
        for factor, replicates in zip(inference.design.factors, inference.replicates, strict=True)
        for place in np.flatnonzero(np.isnan(replicates))
    ]
    which = listed(vital) if len(vital) == 1 else f"any one of {listed(vital)}"
    return f"Without {which} the correlation does not exist, so there is no telling how far it would hold for others."


def cautions(evidence: Evidence, per_source: list[Estimate], per_behavior: list[Estimate]) -> str:
    cells = evidence.cells
    notes = [left_out(evidence.blank), left_out(evidence.unpaired, "want of the reverse direction")]
    if len(cells.seeds) > 1:
        notes.append(fewer_seeds(cells.by_seed, evidence.columns))
    elif evidence.statistic.asymmetric and evidence.problem is None:
        notes.append("With one seed, a source's breadth cannot be told from its training noise.")
    for name, groups in (("source", per_source), ("behaviour", per_behavior)):
        within = [group.estimate for group in groups if group.estimate is not None]
        if evidence.estimate and len(within) > 1 and all(each * evidence.estimate < 0 for each in within):
            notes.append(f"Within every {name} the correlation has the opposite sign to the pooled one.")
    return sentences(*notes)


def fewer_seeds(by_seed: pd.DataFrame, columns: Sequence[str]) -> str:
    """Names the cells that have fewer seeds than others of their behaviour."""
    rows = by_seed.reindex(columns=["behavior"], fill_value="").assign(label=row_names(by_seed))
    seeds = rows[by_seed[list(columns)].notna().all(axis=1)].groupby(["behavior", "label"]).size()
    partial = sorted(seeds[seeds < seeds.groupby("behavior").transform("max")].index.get_level_values("label"))
    if not partial:
        return ""
    return f"Averaged over fewer seeds, as some are blank or absent ({len(partial)}): {listed(partial)}."


def what_would_decide(thresholds: Thresholds, model: PowerModel, spreads: list[tuple[float, float]]) -> str:
    """`spreads` holds the standard error and degrees of freedom of each part that is still open."""
    needed = units_for(lambda size: min(thresholds.to_support(size), thresholds.to_refute(size)), model)
    if needed is None:
        return "No practical size would decide it."
    if needed > model.units:
        return f"About {model.resized(needed).size} would decide it, with 80% power either way."
    # The plan promised enough, so go by the width of the interval, though still not by the observed effect.
    level = thresholds.alpha / len(thresholds.expectations) / (2 if "negligible" in thresholds.expectations else 1)
    width = max((-2 * stdtrit(df, level) * error for error, df in spreads), default=0)
    needed = math.ceil(model.units * (width / math.atanh(thresholds.smallest_effect)) ** 2)
    if needed <= model.units:
        return f"More {model.groupings[0].name} whose values differ would decide it."
    return f"At this level of noise, about {model.resized(needed).size} would decide it whatever the effect."
