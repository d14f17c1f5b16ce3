"""Small synthetic studies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
BUNDLED = ROOT / "claims" / "studies"
HEAD = 'title = "Test"\n[[table]]\nfile = "data.csv"\ntarget = "persona"\n'


def reference_file(name):
    path = ROOT.parent / "shared" / "data" / "reference" / name
    if not path.exists():
        pytest.skip(f"the authors' {name} is not part of the project, and there is no copy beside it")
    return path


def panel_table(rows=40):
    """`rate` rises with `cos`, falls with `js` and with `anti`, and has nothing to do with `noise`."""
    cos, first, second, noise = np.random.default_rng(0).normal(size=(4, rows))
    return pd.DataFrame(
        {
            "persona": [f"p{row}" for row in range(rows)],
            "cos": cos,
            "js": -cos + first,
            "anti": -cos,
            "noise": noise,
            "rate": 1 / (1 + np.exp(-cos - 0.4 * second)),
            "logp": second,
        }
    ).round(6)


def entry(claim="cosine_predicts_emission", extra="", **keys):
    keys = {"outcome": "rate", "predictor": "cos"} | keys
    return f"[[claims.{claim}]]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items()) + extra + "\n"


def write_study(folder, text, **tables):
    """Each table is a DataFrame or CSV text. With none, data.csv is `panel_table()`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (tables or {"data": panel_table()}).items():
        if table is not None:
            content = table if isinstance(table, str) else table.to_csv(index=False)
            (folder / f"{name}.csv").write_text(content, encoding="utf-8")
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return folder / "study.toml"
