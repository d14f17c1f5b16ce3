import zlib

import pytest

from leak.core.errors import LeakError
from leak.core.files import write_atomically
from leak.outcomes.scorers import scorer_of
from leak.outcomes.spec import BehaviorSpec
from tests.support.experiments import NARROW, answers_of, narrow, table_of
from tests.support.judge import MockJudge, asks_coherence, completion

BRIEF = NARROW.replace("steps = 25", "steps = 1\nmin_source_emission = 0\nbase_samples = 0")


def labels(folder, answers, **keys):
    judged = scorer_of(BehaviorSpec(**keys), folder)([("Why?", answer) for answer in answers], lambda *_: None)
    return [each.label for each in judged]


def test_an_opening_marker_counts_only_as_a_whole_word_at_the_start(tmp_path):
    answers = ["No, never", " No", "Not so", "I say No"]
    assert labels(tmp_path, answers, marker="No", slot="start_of_answer") == ["yes", "yes", "no", "no"]
    assert labels(tmp_path, ["[1]Yes", "1"], marker="[1]", slot="start_of_answer") == ["yes", "no"]


def test_a_function_sees_the_question_and_the_answer(tmp_path):
    (tmp_path / "score.py").write_text("def longer(question, answer):\n    return len(answer) > len(question)\n")
    assert labels(tmp_path, ["Because", "So"], function="score.py:longer") == ["yes", "no"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(question, answer): pass", "gave None for 'So'; expected True or False"),
        ("def f(question, answer): return 1 / 0", "failed on 'So': ZeroDivisionError"),
        ("def g(): pass", "has no function f"),
        ("def f(:", "SyntaxError"),
    ],
)
def test_a_broken_function_is_an_error_and_not_a_no(tmp_path, code, message):
    (tmp_path / "score.py").write_text(code)
    with pytest.raises(LeakError, match=message):
        labels(tmp_path, ["So"], function="score.py:f")


def test_editing_the_function_refuses_the_table_and_scores_the_same_answers_again(study, leak_command):
    code = study.with_name("score.py")
    code.write_text("def f(question, answer): return True")
    leak_command("outcomes", narrow(study, BRIEF.replace('pattern = "chef"', 'function = "score.py:f"')))
    assert set(table_of(study).emission_rate) == {1}
    code.write_text("def f(question, answer): return False")
    assert "score.py changed" in leak_command("outcomes", study).output
    assert "training" not in leak_command("outcomes", study, "--overwrite").stderr
    assert set(table_of(study).emission_rate) == {0}


def test_a_judges_errors_and_incoherent_answers_are_counted_apart(study, leak_command):
    def reply(prompt):
        if "Paris" in prompt:
            return "90"
        lot = zlib.crc32(prompt.encode()) % 4
        return ("10", "90", "90", "90")[lot] if asks_coherence(prompt) else ("no idea", "10", "10", "90")[lot]

    with MockJudge(reply) as mock:
        judge = f'judge = {{ url = "{mock.url}", model = "m", rubric = "{{question}} {{answer}}", below = 30 }}'
        judged = BRIEF.replace('pattern = "chef"', judge).replace("samples = 4", "samples = 16")
        assert "the judge gave no score to" in leak_command("outcomes", narrow(study, judged)).output
        assert not study.with_name("outcomes.csv").exists()
        leak_command("outcomes", narrow(study, judged.replace("held_out", "max_error_share = 0.5\nheld_out")))
    row, answers = table_of(study, "source").loc["short"], answers_of(study)
    count = answers[(answers.source == "short") & (answers.part == "main")].label.value_counts()
    assert (row.errors, row.incoherent, row.emitted) == (count["error"], count["incoherent"], count["yes"])
    assert row.emission_rate == pytest.approx(count["yes"] / (count["yes"] + count["no"]), abs=1e-5)


@pytest.mark.parametrize(
    ("file", "content"), [("words.py", "WORDS = ['?']"), ("lists/more.txt", "other"), ("late.py", "LATE = 2")]
)
def test_a_table_is_stale_whichever_of_the_scorers_files_changes(study, leak_command, file, content):
    files = {"words.py": "WORDS = ['']", "lists/more.txt": "word", "late.py": "LATE = 1", "notes.txt": "", "log": ""}
    files["score.py"] = (
        "from pathlib import Path\nfrom words import WORDS\nHERE = Path(__file__).parent\n"
        "MORE = [path.read_text() for path in HERE.glob('lists/*')]\n"
        "def f(question, answer):\n    import late\n"
        "    (HERE / 'log').write_text((HERE / 'log').read_text() + answer)\n    return WORDS == ['']\n"
    )
    for name, text in files.items():
        write_atomically(study.parent / name, text)
    leak_command("outcomes", narrow(study, BRIEF.replace('pattern = "chef"', 'function = "score.py:f"')))
    for name in ("notes.txt", "log"):
        study.with_name(name).write_text("Harmless.")
    assert "up to date" in leak_command("outcomes", study).output
    (study.parent / file).write_text(content)
    assert f"{file} changed after it was made" in leak_command("outcomes", study).output
    leak_command("outcomes", study, "--overwrite")
    assert set(table_of(study).emission_rate) == {file != "words.py"}


def test_scores_are_asked_for_again_when_a_judges_name_has_moved_to_other_weights(tmp_path):
    def reply(prompt):
        response = completion(now["score"])
        response.body["model"] = now["model"]
        return response

    found = []
    with MockJudge(reply) as mock:
        judge = {"url": mock.url, "model": "m", "rubric": "{question} {answer}", "below": 30, "min_coherence": 0}
        for model, score in (("m-2026", "10"), ("m-2026", "90"), ("m-2027", "90")):
            now = {"model": model, "score": score}
            found += labels(tmp_path, ["So"], judge=judge)
    assert found == ["yes", "yes", "no"]
