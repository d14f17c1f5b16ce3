import pandas as pd
import pytest

from leak.core.errors import LeakError
from leak.tables.columns import TableSpec, columns_of_table
from tests.support.studies import panel_table

TABLE = panel_table(12)[["persona", "cos", "rate"]]
MEANS = TABLE[["cos", "rate"]].mean().tolist()
OTHER = [1.75, 0.93]


def targets(table, **keys):
    spec = TableSpec(file="t.csv", target="persona", **keys)
    return list(columns_of_table(spec, table.astype(str).rename_axis("line"))[0].keys.target)


def with_row(name, values, at=12):
    row = pd.DataFrame([[name, *values]], columns=TABLE.columns)
    return pd.concat([TABLE[:at], row, TABLE[at:]], ignore_index=True)


@pytest.mark.parametrize("name", ["Mean", "Overall mean", "Avg.", "TOTAL (n=40)", "All personas", "mean ± SD", "std"])
def test_a_last_row_that_is_named_as_a_summary_is_refused_whatever_it_holds(name):
    with pytest.raises(LeakError, match="line 12: a row of totals or means"):
        targets(with_row(name, OTHER))


@pytest.mark.parametrize(("name", "at"), [("mean", 12), ("mean", 0), ("Average", 3), ("Итого", 12)])
def test_a_row_that_holds_the_others_means_is_refused_whatever_its_place_or_language(name, at):
    with pytest.raises(LeakError, match=f"line {at}: a row of totals or means"):
        targets(with_row(name, [round(mean, 2 if name.isascii() else 5) for mean in MEANS], at))


def test_each_sources_own_mean_is_refused():
    table = pd.concat([with_row("mean", MEANS, 0).assign(source="a"), TABLE.assign(source="b", cos=TABLE.cos + 5)])
    with pytest.raises(LeakError, match="totals or means"):
        targets(table.reset_index(drop=True))


@pytest.mark.parametrize("name", ["mean", "average", "max", "mean_girl", "total beginner", "Average Joe"])
@pytest.mark.parametrize("at", [0, 10, 12])
def test_a_persona_is_not_a_summary(name, at):
    assert targets(with_row(name, OTHER, at))[at] == name


def test_the_remedy_in_the_message_works():
    with pytest.raises(LeakError, match=r'not_summaries = \["Total"\]'):
        targets(with_row("Total", OTHER))
    assert targets(with_row("Total", OTHER), not_summaries=["Total"])[-1] == "Total"


@pytest.mark.parametrize("name", ["mean", "Mean (excl. source)", "Group A mean", "M"])
def test_the_mean_of_all_but_the_source_is_refused(name):
    bystanders = TABLE.drop(TABLE.cos.idxmax()).cos.mean(), TABLE.drop(TABLE.rate.idxmax()).rate.mean()
    with pytest.raises(LeakError, match="line 12: a row of totals or means"):
        targets(with_row(name, [round(mean, 3) for mean in bystanders]))


def test_a_row_of_maxima_is_refused():
    with pytest.raises(LeakError, match="line 12: a row of totals or means"):
        targets(with_row("max", [TABLE.cos.max(), TABLE.rate.max()]))


def test_a_summary_on_top_is_refused():
    with pytest.raises(LeakError, match="line 0: a row of totals or means"):
        targets(with_row("Overall", OTHER, 0))
