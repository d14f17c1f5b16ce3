import pytest

from leak.scaffold.quantities import candidates
from leak.tables.columns import TableSpec, read_columns


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ("cos", "similarity"),
        ("1-cos", "distance"),
        ("cos_dissimilarity", "distance"),
        ("js", "distance"),
        ("neg_js", "similarity"),
    ],
)
def test_a_name_says_which_way_a_predictor_runs(tmp_path, header, kind):
    (tmp_path / "data.csv").write_text(f"target,{header}\na,0.1\nb,0.2\n")
    (candidate,) = candidates(read_columns(TableSpec(file="data.csv"), tmp_path))
    assert candidate.kind == kind
