"""From labelled answers to the rows of the table."""

import pandas as pd

from leak.outcomes.columns import planned_rows, value_columns, without_idle_keys
from leak.outcomes.experiment import Experiment, Job
from leak.outcomes.guards import fault_of_job, is_mostly_cut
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
    """A row with a fault stays, blank, with the fault beside it."""
    answers = pd.DataFrame([dict(answer) for result in results.values() for answer in result.answers])
    answers = answers.astype(dict.fromkeys([*SCORES, "step"], float))
    main, last = answers[(answers.model == "trained") & (answers.part == "main")], answers[answers.step.isna()]
    planned = planned_rows(experiment)
    table = planned.join(_tally(main[main.step.isna()], CELL), on=CELL)
    for step in experiment.recipe.earlier_steps:
        table = table.join(_tally(main[main.step == step], CELL).add_suffix(f"_step{step}"), on=CELL)
        unreached = is_mostly_cut(experiment, table, f"_step{step}")
        for name in ("emitted", "emission_rate"):
            table[f"{name}_step{step}"] = table[f"{name}_step{step}"].mask(unreached)
    for name, (model, part, keys) in RATES.items():
        if not (some := last[(last.model == model) & (last.part == part)]).empty:
            tally = _tally(some, keys).rename(columns={"emission_rate": "rate"})
            table = table.join(tally[["answers", "emitted", "cut", "rate"]].add_prefix(f"{name}_"), on=keys)

    jobs = [Job(behavior, source, seed) for source, behavior, seed in table[JOB].itertuples(index=False)]
    shifts = [results[job].shifts.get(target) for job, target in zip(jobs, table.target, strict=True)]
    by_job = [table[key] for key in JOB]
    table = table.assign(
        steps=pd.Series([results[job].steps for job in jobs], dtype=float),
        source_count=(table.role == "source").groupby(by_job).transform("sum"),
        implant_logp=table.logp.where(table.role == "source").groupby(by_job).transform("mean"),
    ).join(pd.DataFrame([dict(shift or {}) for shift in shifts]).add_prefix("shift_"))
    rows_of = {jobs[rows.index[0]]: rows for _, rows in table.groupby(JOB)}
    of_job = {job: fault_of_job(experiment, job, rows) for job, rows in rows_of.items()}
    of_row = "most answers of " + table.target + " were cut before the marker's slot"
    fault = pd.Series([of_job[job] for job in jobs], dtype=str).fillna(of_row.where(is_mostly_cut(experiment, table)))
    values = table.reindex(columns=list(value_columns(experiment.recipe))).astype(float).where(fault.isna())
    values = values.map(lambda value: float(f"{value:.6g}")).convert_dtypes()
    return pd.concat([without_idle_keys(experiment, planned), values], axis=1).assign(fault=fault)


def _tally(answers: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """An answer that never ended, that the judge failed on or that it found incoherent is in no rate."""
    counts = answers.assign(
        answers=answers.label.isin(["yes", "no"]),
        sampled=1,
        emitted=answers.label == "yes",
        errors=answers.label == "error",
        incoherent=answers.label == "incoherent",
    ).groupby(keys)
    tally = counts[["sampled", "answers", "emitted", "cut", "errors", "incoherent"]].sum().join(counts[SCORES].mean())
    return tally.assign(emission_rate=tally.emitted / tally.answers, logp_change=tally.logp - tally.logp_base)
