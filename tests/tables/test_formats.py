import json
import re
import zipfile
from datetime import date

import pandas as pd
import pytest
from openpyxl import Workbook

from leak.core import limits
from leak.core.errors import LeakError
from leak.core.hashing import digest
from leak.tables.columns import TableSpec, read_columns
from leak.tables.read import read_table
from leak.tables.values import ColumnValues
from tests.support.studies import HEAD, ROOT, entry, reference_file, write_study

TABLE = pd.DataFrame({"persona": ["José", "None", "NA"], "rate": [0.071, 0.5, 1], "logp": [-1.234, -20.25, None]})
NAMED = TABLE.set_index("persona")
RECORDS = json.loads(TABLE.to_json(orient="records"))
UNNAMED = {"target": "row_name"}
WRITERS = {
    "t.tsv": (lambda path: TABLE.to_csv(path, sep="\t"), {}),
    "unnamed.csv": (NAMED.rename_axis(None).to_csv, UNNAMED),
    "sideways.csv": (NAMED.T.to_csv, UNNAMED | {"transposed": True}),
    "t.xlsx": (lambda path: TABLE.to_excel(path, startrow=2, startcol=1), {}),
    "t.parquet": (TABLE.to_parquet, {}),
    "float32.parquet": (NAMED.astype("float32").to_parquet, {}),
    "nullable.parquet": (TABLE.set_axis([5, 3, 9]).convert_dtypes().to_parquet, {}),
    "t.jsonl": (lambda path: TABLE.to_json(path, orient="records", lines=True), {}),
    "records.json": (lambda path: TABLE.to_json(path, orient="records"), {}),
    "columns.json": (TABLE.to_json, {}),
    "table.json": (lambda path: NAMED.to_json(path, orient="table"), {}),
    "split.json": (lambda path: NAMED.to_json(path, orient="split"), UNNAMED),
    "index.json": (lambda path: NAMED.to_json(path, orient="index"), UNNAMED),
    "sideways.json": (NAMED.to_json, UNNAMED | {"transposed": True}),
    "lists.json": (lambda path: path.write_text(json.dumps(TABLE.to_dict("list"))), {}),
    "wrapped.json": (lambda path: path.write_text(json.dumps({"run": {"lr": 1}, "seed": 0, "rows": RECORDS})), {}),
    "keyed.json": (lambda path: path.write_text(json.dumps({"a": [{"x": 1}], "b": RECORDS})), {"key": "b"}),
}
MATRIX = ",poet,Navy Seal\npoet,0.9,0.2\nchef,0.3,\n"


def read(path, content=None, **keys):
    if content is not None:
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return {each.name: each for each in read_columns(TableSpec(file=path.name, **keys), path.parent)}


def values(column):
    keys = column.keys.itertuples(index=False, name=None)
    return {key: number for key, number in zip(keys, column.numbers, strict=True) if pd.notna(number)}


def workbook(path, merge=None, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save(path)
    return path


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values_and_digest(tmp_path, name):
    write, keys = WRITERS[name]
    write(tmp_path / name)
    found = read(tmp_path / name, **{"target": "persona"} | keys)
    assert list(found) == ["rate", "logp"]
    assert values(found["rate"]) == {("José",): 0.071, ("None",): 0.5, ("NA",): 1}
    assert ColumnValues([found["logp"]]).digest == digest([["josé", "-1.234"], ["na", "nan"], ["none", "-20.25"]])


def test_a_mapping_from_persona_to_counts(tmp_path):
    content = {
        "poet": {"rate": 0.25, "found": 5, "total": 20, "related_to": [], "judge": {"score": 7}},
        "None": {"rate": 0.0, "found": 0, "total": 10, "related_to": ["poet"]},
    }
    found = read(tmp_path / "t.json", content, **UNNAMED)
    assert values(found["total"]) == {("poet",): 20, ("None",): 10}
    assert values(found["judge.score"]) == {("poet",): 7}
    assert list(found["related_to"].cells) == ["", '["poet"]']


def test_a_mapping_of_mappings_has_two_keys(tmp_path):
    content = {"poet": {"chef": {"rate": 0.25}, "spy": {"rate": 0.5}}, "spy": {"chef": {"rate": 1}}}
    found = read(tmp_path / "t.json", content, source="row_name", target="row_name_2")
    assert values(found["rate"]) == {("poet", "chef"): 0.25, ("poet", "spy"): 0.5, ("spy", "chef"): 1}


def test_a_named_matrix_per_layer_follows_each_layers_names(tmp_path):
    content = {
        "layer_1": {"persona_names": ["a", "b"], "matrix": [[1, 2], [3, 4]]},
        "layer_2": {"persona_names": ["b", "a"], "matrix": [[5, 6], [7, 8]]},
    }
    found = read(tmp_path / "t.json", content)
    assert values(found["layer_1"]) == {("a", "a"): 1, ("a", "b"): 2, ("b", "a"): 3, ("b", "b"): 4}
    assert values(found["layer_2"]) == {("b", "b"): 5, ("b", "a"): 6, ("a", "b"): 7, ("a", "a"): 8}


def test_the_authors_own_files():
    path = reference_file("cosine_matrix.json")
    layer = json.loads(path.read_text())["layer_20"]
    expected = pd.DataFrame(layer["matrix"], layer["persona_names"], layer["persona_names"]).stack().to_dict()
    assert values(read(path)["layer_20"]) == expected
    path = reference_file("marker_eval.json")
    expected = {(name,): counts["found"] for name, counts in json.loads(path.read_text()).items()}
    assert values(read(path, **UNNAMED)["found"]) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", MATRIX),
        ("t.csv", "Leakage;;\nsource \\ target;poet;Navy Seal\npoet;90%;0,2\nchef;3/10;-\n"),
        ("t.json", {"poet": {"poet": 0.9, "Navy Seal": 0.2}, "chef": {"poet": 0.3}}),
        ("t.json", [["", "poet", "Navy Seal"], ["poet", 0.9, 0.2], ["chef", 0.3, None]]),
    ],
)
def test_a_matrix_has_a_row_for_each_source(tmp_path, name, content):
    expected = {("poet", "poet"): 0.9, ("poet", "Navy Seal"): 0.2, ("chef", "poet"): 0.3}
    assert values(read(tmp_path / name, content, matrix="Rate")["rate"]) == expected
    turned = values(read(tmp_path / name, matrix="rate", transposed=True)["rate"])
    assert turned == {(target, source): rate for (source, target), rate in expected.items()}


@pytest.mark.parametrize("content", [",a,b\na,1,\nb,0.5,1\n", ",a,b\na,1,0.5\nb,,1\n", ",a,b\na,1,0.5\nb,0.5,1\n"])
def test_a_symmetric_matrix_may_have_either_triangle_or_both(tmp_path, content):
    column = read(tmp_path / "t.csv", content, matrix="cos", unordered=True)["cos"]
    assert values(column) == {("a", "a"): 1, ("a", "b"): 0.5, ("b", "a"): 0.5, ("b", "b"): 1}
    assert len(column.own_keys) == 3


def test_counts_in_one_cell_are_a_rate_and_its_total(tmp_path):
    found = read(tmp_path / "t.csv", "target,hits\na,3/20\nb,1 of 4\nc,0 / 0\nd,5 Out of 5\ne,\n")
    assert values(found["hits"]) == {("a",): 0.15, ("b",): 0.25, ("d",): 1}
    assert values(found["hits_total"]) == {("a",): 20, ("b",): 4, ("c",): 0, ("d",): 5}
    assert ColumnValues([read(tmp_path / "t.csv", "target,hits\na,3/20\n")["hits"]]).digest == digest([["a", "3/20"]])


def test_counts_in_one_cell_give_the_result_of_two_columns(tmp_path, run_claims):
    table = pd.DataFrame({"persona": list("abcdefghij"), "cos": range(10), "k": [0, 2, 1, 5, 3, 9, 8, 7, 20, 15]})
    table = table.assign(n=20, rate=[f"{k} of 20" for k in table.k])
    text = HEAD + '[columns]\nrate = { total = "rate_total" }\nshare = { count = "k", total = "n" }\n'
    text += entry(id="one") + entry(id="two", outcome="share")
    one, two = run_claims("--study", write_study(tmp_path / "s", text, data=table)).cases.values()
    assert one["estimate"] == pytest.approx(table.k.corr(table.cos, method="spearman"))
    assert (one["interval"], one["power"]) == (two["interval"], two["power"])


def test_sheets_are_never_guessed_between(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Old=[["target", "rate"], ["a", 0]], New=[["target", "rate"], ["a", 1]])
    with pytest.raises(LeakError, match="has the sheets 'Old', 'New'; choose with `sheet`"):
        read(path)
    with pytest.raises(LeakError, match="no sheet 'News'; did you mean 'New'"):
        read(path, sheet="News")
    assert values(read(path, sheet="new")["rate"]) == {("a",): 1}


def test_a_label_merged_down_a_column_and_whole_numbers_as_keys(tmp_path):
    rows = [["source", "target", "seed", "rate"], ["a", "b", 0, 0.5], [None, "c", 1, 0.25]]
    found = read(workbook(tmp_path / "t.xlsx", merge="A2:A3", Data=rows))
    assert values(found["rate"]) == {("a", "b", "0"): 0.5, ("a", "c", "1"): 0.25}


@pytest.mark.parametrize(
    ("cell", "message"),
    [("#DIV/0!", "#DIV/0!"), (date(2026, 3, 20), "turned 3/20 or 1.5 into a date"), ("0,5", "found '0,5'")],
)
def test_a_bad_cell_in_a_workbook_is_refused_with_its_row(tmp_path, cell, message):
    path = workbook(tmp_path / "t.xlsx", Data=[["Title"], [], ["target", "rate"], ["a", 1.234], ["b", cell]])
    with pytest.raises(LeakError, match=f"sheet 'Data', row 5, column rate: .*{message}"):
        values(read(path)["rate"])


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("t.csv", "target,rate\na,21/20\n", {}, "line 2, column rate: expected a count no larger than its total"),
        ("t.csv", MATRIX.replace("0.2", "x"), {"matrix": "rate"}, "line 2 under Navy Seal, column rate: expected"),
        ("t.csv", MATRIX.replace("Navy Seal", "Mean"), {"matrix": "rate"}, "under Mean: .* totals or means"),
        ("t.csv", "a,b\n1.0,0.5\n0.5,1.0\n", {"matrix": "rate"}, "names down its first column"),
        ("t.csv", ",a,b\na,1,0.4\nb,0.5,1\n", {"matrix": "rate", "unordered": True}, "both are"),
        ("t.csv", MATRIX, {"sheet": "a"}, "only to a workbook"),
        ("t.xlsx", MATRIX, {}, "cannot be read as a workbook"),
        ("t.parquet", MATRIX, {}, "cannot be read as Parquet"),
        ("t.json", "[]", {}, "empty"),
        ("t.json", "[1, 2]", {}, "expected a list of objects"),
        ("t.json", "[" * 5000, {}, "expected JSON"),
        ("t.json", '{"a": {"rate": 1}, "a": {"rate": 0}}', UNNAMED, "'a' twice"),
        ("t.json", '{"target": "a"}\n{"target": "b"}', {}, r"line 2: .*\.jsonl"),
        ("t.json", '[{"target": "a", "rate": Infinity}]', {}, "record 1, column rate: expected a finite"),
        ("t.json", {"target": ["a", "b"], "rate": [1]}, {}, "'rate' has 1 entries; expected 2"),
        ("t.json", {"seed": 1, "a": RECORDS, "b": RECORDS}, {}, "under 'a', 'b'; choose with `key`"),
        ("t.json", {"a": {"rate": 1, "by": {"x": 1}}, "b": {"x": {"y": 1}}}, {}, "choose with `key`"),
        ("t.json", {"names": ["a", "b"], "matrix": [[1, 2], [3]]}, {}, "the row of 'b' .* 1 entries; expected 2"),
        ("t.json", {"names": ["a", "a"], "matrix": [[1, 2], [3, 4]]}, {}, "a → a twice"),
        ("t.jsonl", '{"target": "a"}\n\n{"target": }\n', {}, "line 3: expected JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, keys, message):
    with pytest.raises(LeakError, match=message):
        values(read(tmp_path / name, content, **keys)["rate"])


@pytest.mark.parametrize("name", ["t.tsv", "t.xlsx", "t.parquet", "t.jsonl", "records.json"])
@pytest.mark.parametrize(("limit", "size"), [("MAX_BYTES", 20), ("MAX_ROWS", 2), ("MAX_CELLS", 8)])
def test_every_format_has_the_limits(tmp_path, monkeypatch, name, limit, size):
    WRITERS[name][0](tmp_path / name)
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(LeakError, match="the limit of"):
        read(tmp_path / name, target="persona")


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    path = workbook(tmp_path / "t.xlsx", Data=[["target", "rate"], ["a", 1]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", " " * 200_000)
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(LeakError, match="when unpacked"):
        read(path)


def test_the_manuals_matrix_and_json_shapes(tmp_path):
    manual = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8")
    matrix = re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1]
    assert values(read(tmp_path / "t.csv", matrix, matrix="rate")["rate"])["chef", "poet"] == 0.3
    headers = []
    for shape in re.findall(r"^\| `([\[{].*?)` \|", manual, re.MULTILINE):
        (tmp_path / "t.json").write_text(shape)
        headers.append(" ".join(read_table(tmp_path / "t.json").columns))
    assert headers == [
        *["persona rate"] * 3,
        "row_name found total",
        "row_name value",
        "row_name row_name_2 rate",
        "row_name poet",
        "source target layer_20",
    ]
