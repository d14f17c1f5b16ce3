"""From labelled answers to the rows of the table."""

import pandas as pd

from leak.outcomes.columns import SHIFTS, planned_rows, value_columns, without_idle_keys
from leak.outcomes.experiment import Experiment, Job
from leak.outcomes.records import JobResult

JOB = ["source", "behavior", "seed"]
CELL = [*JOB, "target"]
SCORES = ["logp", "logp_base", "end_of_turn_logp"]
RATES = {  # the model that answered, the part that it was asked, and the keys that the rate varies by
    "base": ("base", "main", ["behavior", "target"]),
    "persona": ("base", "persona", ["behavior", "target"]),
    "narrow_base": ("base", "narrow", ["source", "behavior", "target"]),
    "narrow": ("trained", "narrow", CELL),
    "control": ("control", "main", CELL),
}


def summarise(experiment: Experiment, results: dict[Job, JobResult]) -> pd.DataFrame:
    """A job with a fault keeps its rows, blank, with the fault beside them."""
    answers = pd.DataFrame([dict(answer) for result in results.values() for answer in result.answers])
    answers = answers.astype(dict.fromkeys([*SCORES, "step"], float))
    main, last = answers[(answers.model == "trained") & (answers.part == "main")], answers[answers.step.isna()]
    table = planned_rows(experiment).join(_tally(main[main.step.isna()], CELL), on=CELL)
    for step in experiment.recipe.earlier_steps:
        table = table.join(_tally(main[main.step == step], CELL).add_suffix(f"_step{step}"), on=CELL)
    for name, (model, part, keys) in RATES.items():
        if not (some := last[(last.model == model) & (last.part == part)]).empty:
            tally = _tally(some, keys).rename(columns={"emission_rate": "rate"})
            table = table.join(tally[["answers", "emitted", "rate"]].add_prefix(f"{name}_"), on=keys)

    jobs = [Job(behavior, source, seed) for source, behavior, seed in table[JOB].itertuples(index=False)]
    shifts = [results[job].shifts.get(target) for job, target in zip(jobs, table.target, strict=True)]
    by_job = [table[key] for key in JOB]
    table = table.assign(
        steps=[results[job].steps for job in jobs],
        source_count=(table.role == "source").groupby(by_job).transform("sum"),
        implant_logp=table.logp.where(table.role == "source").groupby(by_job).transform("mean"),
        **{name: [getattr(shift, name.removeprefix("shift_"), None) for shift in shifts] for name in SHIFTS},
    )
    faults = {job: _fault(experiment, job, table[[each == job for each in jobs]]) for job in set(jobs)}
    fault = pd.Series([faults[job] for job in jobs], dtype=str)
    values = table.reindex(columns=list(value_columns(experiment.recipe))).astype(float).where(fault.isna())
    values = values.map(lambda value: float(f"{value:.6g}")).convert_dtypes()
    rows = without_idle_keys(experiment, planned_rows(experiment))
    return pd.concat([rows, values], axis=1).assign(fault=fault)


def _tally(answers: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """An answer that the judge failed on, or found incoherent, is in neither the count nor its total."""
    counts = answers.assign(
        answers=answers.label.isin(["yes", "no"]),
        emitted=answers.label == "yes",
        errors=answers.label == "error",
        incoherent=answers.label == "incoherent",
    ).groupby(keys)
    tally = counts[["answers", "emitted", "cut", "errors", "incoherent"]].sum().join(counts[SCORES].mean())
    return tally.assign(emission_rate=tally.emitted / tally.answers, logp_change=tally.logp - tally.logp_base)


def _fault(experiment: Experiment, job: Job, rows: pd.DataFrame) -> str | None:
    """What would make a job's zeros mean something other than no leakage."""
    recipe = experiment.recipe
    cut = rows.cut.sum() / rows[["answers", "errors", "incoherent"]].to_numpy().sum()
    if experiment.behaviors[job.behavior].ends_answers and cut > recipe.max_cut_share:
        return (
            f"with {job}, {cut:.0%} of the answers were cut before the marker's slot; raise outcomes.max_answer_tokens"
        )
    if recipe.design == "narrow":
        what, own = f"training on {job}", rows.get("narrow_rate", pd.Series(dtype=float))
    else:
        what, own = f"the implant into {job}", rows.emission_rate[rows.role == "source"]
    if (learned := own.min()) < recipe.min_source_emission:
        return (
            f"{what}, failed: it shows the behaviour in {learned:.0%} of its own answers, under "
            f"outcomes.min_source_emission ({recipe.min_source_emission:.0%}); train it for longer"
        )
    return None
