import pytest

from leak.core.code import UsedCode

FILES = {
    "test_it.py": """
import tools
from words import WORDS, UNUSED
from more import *
LIMITS = {}
LIMITS["low"] = 1
def other(): return 5
class TestIt:
    def test_it(self, fixed):
        from late import LATE
        return tools.size(WORDS) + LIMITS["low"] + STAR + LATE + fixed
if __name__ == "__main__":
    print(6)
""",
    "tools.py": "def size(words): return len(words) * 2",
    "words.py": "WORDS = ['a']\nWORDS.append('b')\nUNUSED = 7",
    "more.py": "STAR = 3",
    "late.py": "LATE = 8",
    "conftest.py": "def fixed(): return 4\ndef idle(): return 9",
}


def digest_of(folder, old="", new=""):
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return UsedCode(folder / "test_it.py", "test_it").digest


@pytest.mark.parametrize("old", ["= 1", "* 2", "= 3", "n 4", "= 8", "'a", "'b"])
def test_all_the_code_that_a_function_uses_counts(tmp_path, old):
    assert digest_of(tmp_path / "a") != digest_of(tmp_path / "b", old, old + "0")


@pytest.mark.parametrize(
    ("old", "new"), [("5", "0"), ("6", "0"), ("7", "0"), ("9", "0"), ("'", '"'), ("{}", "{ }  # none\n'''Text.'''")]
)
def test_other_code_layout_and_the_folder_do_not(tmp_path, old, new):
    assert digest_of(tmp_path / "a") == digest_of(tmp_path / "b", old, new)


@pytest.mark.parametrize(
    ("old", "counts"), [("'used'", True), ("'named'", True), ("'always'", True), ("'unused'", False)]
)
def test_fixtures_count_however_they_are_asked_for_and_a_module_only_as_far_as_it_is_used(tmp_path, old, counts):
    files = {
        "helpers.py": "def used(): return 'used'\ndef unused(): return 'unused'",
        "test_it.py": "import helpers, pytest\n@pytest.fixture(name='way')\ndef first(): return 'named'\n"
        "@pytest.fixture(autouse=True)\ndef second(): return 'always'\ndef test_it(way): helpers.used()",
    }

    def digest(new):
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace(old, new))
        return UsedCode(tmp_path / "test_it.py", "test_it").digest

    assert (digest(old) != digest("0")) == counts
