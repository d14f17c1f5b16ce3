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
