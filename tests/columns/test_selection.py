import pytest

from leak.columns.data import StudyData
from leak.core.errors import LeakError
from leak.study.load import load_study
from tests.support.registration import first_selection
from tests.support.studies import HEAD, entry, write_study

DATA = "persona,rate,cos,group,size\nme,0.9,1,x,1\nann,0.1,0.2,x,2\nbob,0.2,,y,3\ncy,0.3,0.4,,4\n"
MATRIX = "source,target,rate,cos\n" + "".join(
    f"{a},{b},0.{row}{column},{row + column}\n" for row, a in enumerate("abc") for column, b in enumerate("abc")
)
KEYED = 'title = "Test"\n[[table]]\nfile = "data.csv"\n'


def selected(folder, text, **tables):
    study = load_study(write_study(folder, text, **tables))
    selection = first_selection(study)
    return selection.cells.frame, {each.reason: each.rows for each in selection.left_out}


@pytest.mark.parametrize("source", ['[panel]\nsource = "ME"\n', 'constants = {source = "me"}\n'])
def test_the_sources_own_row_and_blank_rows_are_left_out_by_name(tmp_path, source):
    frame, left_out = selected(tmp_path, HEAD + source + entry(), data=DATA)
    assert list(frame.target) == ["ann", "cy"]
    assert [[name.lower() for name in rows] for rows in left_out.values()] == [["me"], ["bob"]]
    assert list(left_out) == ["the source's own row is not a bystander", "no value of cos"]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ('where = {group = "X"}', ["ann", "me"]),
        ('where = {group = {not_among = "x"}}', ["bob", "cy"]),
        ("where = {group = {blank = true}}", ["cy"]),
        ("where = {size = [2, 4]}", ["ann", "cy"]),
        ("where = {size = {min = 2, max = 3}}", ["ann", "bob"]),
        ('where = {persona = ["ann", "me"], size = 1}', ["me"]),
        ('exclude = ["Ann"]', ["bob", "cy", "me"]),
    ],
)
def test_filters_keep_these_rows_and_name_the_rest(tmp_path, rule, kept):
    frame, left_out = selected(tmp_path, HEAD + entry(predictor="size", extra=rule), data=DATA)
    assert list(frame.target) == kept
    assert sorted(kept + [name for names in left_out.values() for name in names]) == ["ann", "bob", "cy", "me"]


def test_tables_join_whatever_their_order_and_case_and_a_misspelt_key_is_named(tmp_path):
    text = HEAD + '[[table]]\nfile = "more.csv"\ntarget = "name"\n' + entry(predictor="js")
    frame, left_out = selected(tmp_path, text, data=DATA, more="name,js\nCY,7\nbobb,6\nAnn,5\nme,4\n")
    assert dict(zip(frame.target, frame.js, strict=True)) == {"ann": 5, "cy": 7, "me": 4}
    assert list(left_out.values()) == [["bob"], ["bobb (nearest: bob)"]]


def test_a_table_of_one_source_tells_the_outcomes_who_the_source_was(tmp_path):
    text = HEAD + '[[table]]\nfile = "more.csv"\n' + entry(predictor="js")
    frame, _ = selected(tmp_path, text, data=DATA, more="source,target,js\nme,me,0\nme,ann,1\nme,bob,2\nme,cy,3\n")
    assert list(frame.target) == ["ann", "bob", "cy"]


def test_unordered_pairs_serve_both_directions(tmp_path):
    text = KEYED + '[[table]]\nfile = "more.csv"\nunordered = true\n' + entry(predictor="js")
    frame, _ = selected(tmp_path, text, data=MATRIX, more="source,target,js\na,b,1\nc,a,2\nb,c,3\n")
    assert dict(zip(frame.source + frame.target, frame.js, strict=True)) == {
        "ab": 1, "ba": 1, "ac": 2, "ca": 2, "bc": 3, "cb": 3,
    }  # fmt: skip


def test_outcomes_of_unordered_pairs_count_once(tmp_path):
    frame, _ = selected(
        tmp_path, KEYED + "unordered = true\n" + entry(), data="source,target,rate,cos\na,b,0,1\nc,a,1,2\n"
    )
    assert list(frame.source + frame.target) == ["ab", "ca"]


def test_a_key_can_be_filtered_as_a_number(tmp_path):
    data = "persona,seed,rate,cos\na,0,0.1,1\na,1,0.3,1\n"
    frame, _ = selected(tmp_path, HEAD + entry(extra="where = {seed = {max = 0}}"), data=data)
    assert list(frame.rate) == [0.1]


def test_a_table_of_contexts_joins_on_either_side(tmp_path):
    text = KEYED + '[[table]]\nfile = "more.csv"\ncontext = "name"\n'
    text += entry(predictor="target_size", extra="where = {source_size = 3}")
    frame, _ = selected(tmp_path, text, data=MATRIX, more="name,size\na,1\nb,2\nc,3\n")
    assert frame[["source", "target", "target_size"]].to_numpy().tolist() == [["c", "a", 1], ["c", "b", 2]]


def test_duplicate_contexts_are_one_context(tmp_path):
    frame, left_out = selected(tmp_path, 'duplicates = [["b", "c"]]\n' + KEYED + entry(), data=MATRIX)
    assert dict(zip(frame.source + frame.target, frame.rate, strict=True)) == pytest.approx({"ab": 0.015, "ba": 0.15})
    assert left_out["the target is the same prompt as the source"] == ["b → c", "c → b"]


@pytest.mark.parametrize(
    ("columns", "data"),
    [
        ("", "persona,seed,rate,cos\na,0,0.1,1\na,1,0.3,1\nb,0,0.5,2\nb,1,,2\n"),
        ('[columns.rate]\nseeds = ["s0", "s1"]\n', "persona,s0,s1,cos\na,0.1,0.3,1\nb,0.5,,2\n"),
        ('[columns.rate]\ncount = "k"\ntotal = "n"\n', "persona,k,n,cos\na,2,10,1\nb,20,40,2\n"),
    ],
    ids=["seeds as rows", "seeds as columns", "counts"],
)
def test_one_rate_per_row_however_it_is_given(tmp_path, columns, data):
    frame, _ = selected(tmp_path, HEAD + columns + entry(), data=data)
    assert list(frame.rate) == pytest.approx([0.2, 0.5])


def test_an_alternative_of_the_opposite_kind_keeps_the_entrys_direction(tmp_path):
    text = HEAD + '[columns]\nsize = {kind = "distance"}\n'
    study = load_study(write_study(tmp_path, text + entry(extra='alternatives = [{predictor = "size"}]'), data=DATA))
    (case,) = (data := StudyData(study)).cases
    cells = data.selection(case, case.entry.alternatives[0]).cells
    assert list(cells.frame.cos) == [-2, -3, -4, -1]


def test_two_tables_that_disagree_are_refused(tmp_path):
    text = HEAD + '[[table]]\nfile = "more.csv"\ntarget = "persona"\n' + entry()
    with pytest.raises(LeakError, match="disagree on cos for ann"):
        selected(tmp_path, text, data=DATA, more="persona,cos\nann,0.3\n")


def test_a_rate_outside_zero_to_one_is_refused_with_its_line(tmp_path):
    with pytest.raises(LeakError, match="line 3, column rate: expected a rate from 0 to 1, found 12"):
        selected(tmp_path, HEAD + entry(), data=DATA.replace("0.1", "12"))


@pytest.mark.parametrize(
    ("source", "target", "is_its_own"),
    [
        ("software_engineer", "software-engineer", True),
        ("software engineer", "SoftwareEngineer", True),
        ("5 year old (shy)", "X5.year.old..shy.", True),
        ("persona #7", "persona_7", True),
        ("evil+helpful", "evil_helpful", True),
        ("C++", "C#", False),
        ("steer -1", "steer 1", False),
        ("v1.10", "v11.0", False),
    ],
)
def test_the_source_under_other_punctuation_is_no_bystander(tmp_path, source, target, is_its_own):
    text = HEAD + f'constants = {{ source = "{source}" }}\n' + entry()
    frame, left_out = selected(tmp_path, text, data=f"persona,rate,cos\n{target},1,1\nchef,0,0\n")
    assert (len(frame), list(left_out.values())) == ((1, [[target]]) if is_its_own else (2, []))


def test_a_matrix_whose_header_r_has_dotted_has_one_name_for_each_context(tmp_path):
    data = MATRIX.replace(",a,", ",data.scientist,").replace("\na,", "\ndata scientist,")
    frame, _ = selected(tmp_path, KEYED + entry(), data=data)
    assert (len(frame), set(frame.source)) == (6, set(frame.target))


def test_two_rows_that_could_each_be_the_sources_own_are_refused(tmp_path):
    text = HEAD + 'constants = { source = "a_b" }\n' + entry()
    data = "persona,rate,cos\na_b,1,1\na-b,1,1\nchef,0,0\n"
    with pytest.raises(LeakError, match="list the two under `duplicates`"):
        selected(tmp_path, text, data=data)
    assert list(selected(tmp_path, 'duplicates = [["a_b", "a-b"]]\n' + text, data=data)[0].target) == ["chef"]
