"""Why a verdict is what it is, in sentences."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leak.core.rows import row_names
from leak.core.wording import left_out, listed, p_value, sentences
from leak.results.decisions import Estimate, Interim
from leak.stats.evidence import Evidence
from leak.stats.hypotheses import Tests, Thresholds, Untested
from leak.stats.inference import LOW_TIE_CEILING
from leak.stats.power import Outlook, analyse_power


def reason(tests: Tests, quantity: str) -> str:
    null, verdict, bound = tests.expectation == "negligible", tests.verdict, tests.smallest_effect
    real, small, thresholds = p_value(tests.p_real), p_value(tests.p_small), tests.thresholds
    stated = thresholds.smallest_effect
    directed = {"positive": f"{stated:g} or more", "negative": f"{-stated:g} or less"}
    large = directed.get(tests.expectation, f"{stated:g} or more in size")
    effect = tests.expectation if tests.expectation in directed else "not zero"
    one = f"{'an' if quantity[0] in 'aeiou' else 'a'} {quantity}"
    found = f"the {tests.sign_symbol or quantity} is {effect} ({real})"
    if verdict == "supported" and tests.p_refute <= thresholds.to_support:
        text = f"The effect is both real and negligible: {found}, and {one} of {large} is ruled out ({small})."
    elif verdict == "inconclusive":
        text = f"The data rule out neither no effect ({real}) nor {one} of {large} ({small})"
        level, to_refute = thresholds.to_support, thresholds.to_refute
        text += f" at α = {level:.3g}" + (f" ({to_refute:.3g} to refute one part)." if to_refute < level else ".")
    elif (verdict == "supported") == null:
        text = f"{one.capitalize()} of {large} is ruled out ({small})."
    else:
        text = f"T{found[1:]}" + (f", and may be {large}." if null else ".")
    if round(bound, 2) < round(stated, 2):
        text += f" Through the outcome's noise a true {stated:g} would show as {bound:.2f}, so that is the bound."
    if tests.tie_ceiling <= bound:
        return (
            f"{text} Ties cap the correlation at {tests.tie_ceiling:.2f}, so these data cannot show that it is small."
        )
    if tests.tie_ceiling < LOW_TIE_CEILING:
        return f"{text} Ties cap the correlation at {tests.tie_ceiling:.2f}."
    return text


def guarded(causes: Sequence[str]) -> str:
    if not causes:
        return ""
    return f"It is analysed again allowing for {listed(causes)}, and the larger p and the wider limit count."


def interim(progress: Interim, thresholds: Thresholds) -> str:
    return (
        f"This is an interim look, at {progress.size:,} of {progress.planned_size:,} planned cells, so it takes "
        f"p ≤ {thresholds.to_support:.2g} to decide. If no more will come, lower planned_size."
    )


def untested(evidence: Evidence) -> Untested | None:
    if evidence.problem is not None:
        return Untested("undefined", evidence.problem)
    return Untested("inconclusive", _rests_on_one_unit(evidence)) if evidence.uncertain is None else None


def _rests_on_one_unit(evidence: Evidence) -> str:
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


def what_would_decide(outlook: Outlook, still_open: Sequence[Tests | Untested]) -> str:
    thresholds, model = outlook.thresholds, outlook.first
    needed = analyse_power(outlook).units_to_decide
    if needed is None:
        return "No practical size would decide it."
    if needed > model.units:
        return f"About {model.resized(needed).size} would decide it, with 80% power either way."
    # The plan promised enough, so go by the width of the interval, though still not by the observed effect.
    level = thresholds.to_refute / (2 if "negligible" in thresholds.expectations else 1)
    tested = [(*each.effect.spread, each.smallest_effect) for each in still_open if isinstance(each, Tests)]
    widths = [
        -2 * stdtrit(df, level) * error / model.quantity.to_scale(bound)
        for error, df, bound in tested
        if math.isfinite(error) and bound
    ]
    needed = math.ceil(model.units * max(widths, default=0) ** 2)
    if needed <= model.units:
        return f"More {model.groupings[0].name} whose values differ would decide it."
    return f"At this level of noise, about {model.resized(needed).size} would decide it whatever the effect."
