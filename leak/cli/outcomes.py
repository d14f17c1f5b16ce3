"""`leak outcomes`."""

from leak.cli.progress import progress_bars
from leak.outcomes.experiment import experiment_of
from leak.outcomes.pipeline import make_outcomes
from leak.outcomes.samples import outcome_notes
from leak.outcomes.table import refuse_stale_table
from leak.study.load import load_study


def write_outcomes(name: str, *, overwrite: bool, ray: str | None = None) -> None:
    experiment = experiment_of(load_study(name))
    if experiment.table_path.exists() and not overwrite:
        refuse_stale_table(experiment)
        print(f"{experiment.table_path} is up to date.")
        return
    with progress_bars() as progress:
        table = make_outcomes(experiment, progress, ray=ray)
    for role, rows in table[table.fault.isna()].groupby("role", sort=False):
        print(f"{role}: emission {rows.emission_rate.min():.2f} to {rows.emission_rate.max():.2f} in {len(rows)} rows")
    print(*outcome_notes(experiment), f"Wrote {experiment.table_path}.", sep="\n")
