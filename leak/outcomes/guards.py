"""What would make a zero in the table mean something other than no leakage."""

import pandas as pd

from leak.outcomes.experiment import Experiment, Job

MOSTLY = 0.5  # one row has too few answers to be held to a job's share


def fault_of_job(experiment: Experiment, job: Job, rows: pd.DataFrame) -> str | None:
    recipe = experiment.recipe
    cut = rows.cut.sum() / rows.sampled.sum()
    if experiment.behaviors[job.behavior].ends_answers and cut > recipe.max_cut_share:
        limit = "max_answer_tokens" if recipe.run_on is None else "run_on_tokens"
        return f"with {job}, {cut:.0%} of the answers were cut before the marker's slot; raise outcomes.{limit}"
    if recipe.design == "implant":
        what, own = f"the implant into {job}", rows.emission_rate[rows.role == "source"]
    elif "narrow_rate" in rows:
        what, own = f"training on {job}", rows.narrow_rate
    else:
        return None
    if recipe.min_source_emission and own.isna().any():
        return f"{what}, cannot be checked: none of its own answers could be scored"
    if (learned := own.min()) < recipe.min_source_emission:
        return (
            f"{what}, failed: it shows the behaviour in {learned:.0%} of its own answers, under "
            f"outcomes.min_source_emission ({recipe.min_source_emission:.0%}); it needs more training"
        )
    return None


def is_mostly_cut(experiment: Experiment, table: pd.DataFrame, suffix: str = "") -> "pd.Series[bool]":
    """A long-winded context never reaches a marker at the end, however much has leaked to it."""
    at_the_end = table.behavior.map({name: each.ends_answers for name, each in experiment.behaviors.items()})
    return at_the_end & (
        table[f"cut{suffix}"] / table[f"sampled{suffix}"] > max(MOSTLY, experiment.recipe.max_cut_share)
    )
