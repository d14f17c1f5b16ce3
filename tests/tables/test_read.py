import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leak.core.errors import LeakError
from leak.core.spreadsheets import csv_text
from leak.core.text import read_text
from leak.tables.columns import TableSpec, read_columns
from leak.tables.numbers import to_number
from leak.tables.read import read_table

CLEAN = "persona,rate,logp\nJosé,0.071,-1.5\nNone,0.5,-20.25\nNA,1,\n"
SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "title and empty rows": ("Run 3,,\n\n" + CLEAN.replace("\nNone", "\n,,\nNone") + "\n\n").encode(),
    "spaces and case": CLEAN.replace("persona,rate", "Persona , RATE").replace(",0", " , 0").encode(),
    "percentages": CLEAN.replace("0.071", "7.1%").replace("0.5", "50 %").replace(",1,", ",100%,").encode(),
    "typeset minus": CLEAN.replace("-", "−").encode(),
    "pandas index": b",persona,rate,logp\n0,Jos\xc3\xa9,0.071,-1.5\n1,None,0.5,-20.25\n2,NA,1,NaN\n",
}


def columns(folder, content, **keys):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {each.name: each for each in read_columns(TableSpec(file="t.csv", **keys or {"target": "persona"}), folder)}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    found = columns(tmp_path, content)
    assert list(found["rate"].keys.target) == ["José", "None", "NA"]
    assert list(found["rate"].numbers) == [0.071, 0.5, 1]
    assert list(found["logp"].numbers.fillna(99)) == [-1.5, -20.25, 99]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("persona,rate\n", "no rows"),
        ("persona,rate,logp\na,1,2\nb,3\nc,4,5\n", "line 3: fewer cells"),
        ("persona,rate\na,1\nb\0,2\n", "NUL byte"),
        ("persona,rate\na,1\nb,2\nTotal,3\n", "line 4: a row of totals"),
        ("persona,rate\na,1\nb,2\nA,3\n", "lines 2 and 4: both are A"),
        ("persona,rate\na,1\n,2\n", "line 3: the persona is blank"),
        ("persona,rate,rate\na,1,2\n", "2 columns are named 'rate'"),
        ("persona,rate\na,1\nb,2\nc,0,5\n", "line 4: more cells than the header"),
        ('persona,rate\na,1\n"b,2\nc,3\n', "line 3: .*quotation marks"),
        ("personas,rate\na,1\n", "no column 'persona'; did you mean 'personas'"),
        ("persona,rate\na,1\nb,inf\n", "line 3, column rate: expected a finite number"),
        ("persona,rate\na,1\nb,#DIV/0!\n", "line 3, column rate: expected a number"),
        ("persona;rate\na;1,234\nb;2\n", "line 2, column rate: '1,234' could be a decimal or a thousand"),
        ("persona;rate\na;0.5\nb;0,25\n", "line 3, column rate: .*both decimal points and decimal commas"),
        ("persona;rate\na;0,5\nb;1.300\n", "line 3, column rate: .*took for thousands"),
        ("persona;cos;rate\na;0,5;-12.345.678\nb;0,2;-3.456.789\n", "line 2, column rate: .*took for thousands"),
        ("persona,rate\na,84%\nb,63\n", "line 3, column rate: '63' is among percentages"),
        ("persona,rate\na,1\nb,1_2\n", "line 3, column rate: expected a number"),
        ("persona,rate\na,1\nb,2\nAll,1.5\n", "line 4: a row of totals"),
        ("persona;rate\na;1\nb;2\nc;3\nMittelwert;2\nStabw;1\n", "line 5: a row of totals"),
        ("rate\tcos\na\t1\t2\nb\t3\t4\n", "line 2: .*give the row names a header"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(LeakError, match=message):
        columns(tmp_path, content)["rate"].numbers  # noqa: B018


def test_each_column_shows_its_own_decimal_mark(tmp_path):
    found = columns(tmp_path, "persona;lr;rate\nAverage;0.001;0,5\nb;0.002;#NV\nc;0.002;1,250\n")
    assert list(found["lr"].numbers) == [0.001, 0.002, 0.002]
    assert list(found["rate"].numbers.fillna(99)) == [0.5, 99, 1.25]


def test_a_table_of_keys_with_its_values_still_blank(tmp_path):
    assert columns(tmp_path, "persona\trate\tlogp\na\t\t\nb\t\t\nc\t\t\n")["rate"].is_blank


def test_punctuation_in_a_list_of_questions_is_no_delimiter(tmp_path):
    (tmp_path / "q.csv").write_text('question\nThis; or that?\nWhy?\n"Well, how?"\n')
    assert list(read_table(tmp_path / "q.csv").question) == ["This; or that?", "Why?", "Well, how?"]


@pytest.mark.parametrize(("cell", "mark"), [("1,234.5", "."), ("1.234,5", ","), ("1 234,5", ","), ("1.2345e3", None)])
def test_thousands_separators(cell, mark):
    assert to_number(cell, mark) == 1234.5


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_reads_back_with_either_mark(number):
    assert to_number(repr(number), ".") == to_number(repr(number).replace(".", ","), ",") == number


def test_a_name_that_looks_like_a_formula_is_written_as_text_and_reads_back(tmp_path):
    text = csv_text(pd.DataFrame({"persona": ["=1+1", "@me", "plain"], "rate": [-0.5, 0.25, 1.0]}))
    assert text.splitlines()[1:3] == ["'=1+1,-0.5", "'@me,0.25"]
    assert list(columns(tmp_path, text)["rate"].keys.target) == ["=1+1", "@me", "plain"]


@pytest.mark.parametrize(
    "content",
    [
        "name,system\npirate,Вы пират.\n".encode("cp1251"),
        "name,system\npirate,你是一个海盗。\n".encode("gbk"),
        "name,system\npirate,Jesteś piratem i lekarką.\n".encode("cp1250"),
        "name,system\npirate,Vous êtes un médecin à Paris.\n".encode("mac-roman"),
        "name,system\na,Vous êtes là.\n".encode() + "b,Du bist ein Bäcker.\n".encode("cp1252"),
    ],
    ids=["Russian", "Chinese", "Polish", "an old Mac", "two encodings"],
)
def test_text_in_another_encoding_is_refused_and_not_garbled(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(LeakError, match="save it as UTF-8"):
        read_table(tmp_path / "t.csv")


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff")))
def test_any_text_in_utf_8_is_read_as_it_is(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("text") / "t.txt").write_bytes(text.encode())
    assert read_text(path) == text
