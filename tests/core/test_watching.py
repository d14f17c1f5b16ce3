"""Which of the user's files their code is known to have read."""

import sqlite3
import sys
from contextlib import closing

import pandas as pd
import pytest

from leak.core.files import write_atomically
from leak.core.watching import changed_files
from leak.outcomes.scorers import OwnScorer

READS = {
    "shared/linked.py": "import linked",
    "shared/above.py": "sys.path.insert(0, str(HERE.parent / 'shared')); import above",
    "shared/words.txt": "(HERE.parent / 'shared' / 'words.txt').read_text()",
    "study/lists/new.txt": "[each.read_text() for each in HERE.glob('lists/*.txt')]",
    "study/words.parquet": "import pyarrow.parquet; pyarrow.parquet.read_table(str(HERE / 'words.parquet'))",
    "study/words.db": "import sqlite3; sqlite3.connect(HERE / 'words.db').close()",
}


@pytest.mark.parametrize("file", READS)
def test_a_change_shows_however_the_file_was_read(tmp_path, monkeypatch, file):
    monkeypatch.setattr("sys.path", list(sys.path))
    study = tmp_path / "study"
    for name in ("shared/linked.py", "shared/above.py", "shared/words.txt", "study/lists/old.txt"):
        write_atomically(tmp_path / name, "WORDS = 1")
    (study / "linked.py").symlink_to(tmp_path / "shared/linked.py")
    pd.DataFrame({"word": ["sea"]}).to_parquet(study / "words.parquet")
    with closing(sqlite3.connect(study / "words.db")) as database:
        database.execute("create table words (word)")
    code = "import sys, pathlib\nHERE = pathlib.Path(__file__).parent\n"
    code += f"def f(question, answer):\n    {READS[file]}\n    return True"
    (study / "score.py").write_text(code)

    scorer = OwnScorer("score.py:f", study)
    scorer([("Why?", "So.")], None)
    hashes = scorer.files
    (study / "notes.txt").write_text("Harmless.")
    assert changed_files(hashes, study) == []
    (tmp_path / file).write_text("WORDS = 2")
    assert len(changed_files(hashes, study)) == 1
