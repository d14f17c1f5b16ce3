import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from leak.columns.data import StudyData
from leak.columns.rows import Rows
from leak.columns.study_columns import StudyColumns
from leak.core.errors import LeakError
from leak.registration.registry import Registry
from leak.run.check import check_study
from leak.study.cases import cases_of
from leak.study.load import load_study
from tests.support.registration import register
from tests.support.studies import HEAD, entry, panel_table, write_study

NAMES = [f"p{row}" for row in range(20)]
# Exact in bfloat16, so that every format holds the same numbers.
POINTS, OTHERS = torch.randn(2, 20, 8, generator=torch.Generator().manual_seed(0)).add(1).bfloat16()
CENTRED = POINTS.double().numpy() - POINTS.double().numpy().mean(axis=0)
COSINES = 1 - cdist(CENTRED, CENTRED, "cosine")
NAMED = {"layer_20": POINTS, "layer_10": OTHERS, "persona_names": NAMES}
COS = 'cos = { measure = "cosine", layer = 20 }'


def study_with(folder, content=NAMED, file="c.pt", names=None, predictors=COS, source="P0"):
    text = f'{HEAD}[centroids]\nfile = "{file}"\n' + (f'names = "{names}"\n' if names else "")
    text += f'[panel]\nsource = "{source}"\ntrained = ["p0", "p1"]\n[predictors]\n{predictors}\n{entry()}'
    path = write_study(folder, text, data=panel_table(20)[["persona", "rate"]], names=pd.DataFrame({"name": NAMES}))
    (folder / "names.json").write_text(json.dumps({"persona_names": NAMES}))
    (folder / "list.json").write_text(json.dumps(NAMES))
    (folder / "names.txt").write_text("\r\n".join(NAMES) + "\r\n\r\n")
    if isinstance(content, bytes):
        (folder / file).write_bytes(content)
    elif file.endswith(".npz"):
        np.savez(
            folder / file, **{key: each.float() if torch.is_tensor(each) else each for key, each in content.items()}
        )
    elif file.endswith(".safetensors"):
        tensors = {key: each.clone() for key, each in content.items() if torch.is_tensor(each)}
        metadata = {key: json.dumps(each) for key, each in content.items() if key not in tensors}
        safetensors.torch.save_file(tensors, folder / file, metadata)
    else:
        torch.save(content, folder / file)
    return path


def column(path, name="cos"):
    data = StudyColumns(load_study(path))
    return Rows.of(data, "rate").numbers(name).to_numpy()


@pytest.mark.parametrize(
    ("file", "content", "names"),
    [
        ("c.pt", NAMED, None),
        ("c.pt", {"centroids": {10: OTHERS, 20: POINTS}, "persona_names": NAMES, "layers": [10, 20]}, None),
        ("c.pt", {"layer_20": POINTS.float().requires_grad_()}, "names.json"),
        ("c.pt", POINTS, "list.json"),
        ("c.pt", POINTS, "names.txt"),
        ("c.npz", NAMED, None),
        ("c.npz", {"arr_0": POINTS}, "names.csv"),
        ("c.safetensors", NAMED, None),
        ("c.safetensors", {"centroids": POINTS}, "names.csv"),
    ],
)
def test_every_shape_gives_the_same_cosines(tmp_path, file, content, names):
    np.testing.assert_allclose(column(study_with(tmp_path, content, file, names)), COSINES[0], atol=1e-10)


def test_midpoint_mean_and_raw_cosines(tmp_path):
    recipes = 'cos = {measure = "cosine", center = "none", layer = 10}\nmid.measure = "midpoint_cosine"'
    path = study_with(tmp_path, predictors=recipes + '\nmean.measure = "mean_cosine"')
    np.testing.assert_allclose(column(path), 1 - cdist(OTHERS[:1].double(), OTHERS.double(), "cosine")[0])
    np.testing.assert_allclose(column(path, "mid"), 1 - cdist([CENTRED[:2].mean(axis=0)], CENTRED, "cosine")[0])
    np.testing.assert_allclose(column(path, "mean"), COSINES[:2].mean(axis=0))


def test_the_claim_runs_with_no_model_and_no_contexts(tmp_path, run_claims, leak_command):
    path = study_with(tmp_path / "mine")
    (case,) = run_claims("--study", path).results["claims"]
    assert case["n"] == 19
    assert case["estimate"] == pytest.approx(spearmanr(COSINES[0, 1:], panel_table(20).rate[1:]).statistic)
    assert "saved in c.pt" in case["columns"][1]["origin"]
    assert leak_command("predictors", path, "--out", tmp_path / "out.csv").exit_code == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").cos, COSINES[0])


def test_other_centroids_amend_a_registration(tmp_path):
    def amendments(content):
        study = load_study(study_with(tmp_path, content))
        return [each.difference for each in Registry(StudyData(study)).status(cases_of(study)[0]).amendments]

    register(load_study(study_with(tmp_path)))
    assert amendments({"centroids": {20: POINTS.float()}, "persona_names": NAMES}) == []
    assert amendments(NAMED | {"layer_20": OTHERS}) == ["the values of cos changed"]
    assert amendments(NAMED | {"persona_names": NAMES[::-1]}) == ["the values of cos changed"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"content": POINTS}, "has no persona_names"),
        ({"content": POINTS, "names": "names.txt", "predictors": 'cos.measure = "cosine"'}, "of which layer"),
        ({"content": POINTS[None], "names": "names.txt"}, r"expected 20 rows.*\(1, 20, 8\)"),
        ({"content": NAMED | {"persona_names": NAMES[:-1]}}, "expected 19 rows"),
        ({"content": NAMED | {"persona_names": [*NAMES[:-1], "P0"]}}, "'p0' appears more than once"),
        ({"content": NAMED | {"persona_names": NAMES[::-1]}, "names": "names.txt"}, "another order"),
        ({"content": NAMED | {"layer_20": POINTS / 0}}, "'p0' is not finite"),
        ({"content": NAMED | {"layer_20": POINTS * 0}}, "'p0' is zero"),
        ({"content": {"a": POINTS, "b": POINTS, "names": NAMES}}, "its keys are a, b, names"),
        ({"content": NAMED | {"table": pd.DataFrame()}}, "pickled objects, which leak never loads"),
        ({"content": NAMED | {"persona_names": np.array(NAMES, dtype=object)}, "file": "c.npz"}, "pickled objects"),
        ({"content": b"not tensors", "file": "c.safetensors"}, "damaged"),
        ({"content": b"", "file": "c.pkl"}, r"expected \.pt"),
        ({"predictors": COS.replace("20", "5")}, "no layer 5; it has 20, 10"),
        ({"predictors": COS.replace("layer = 20", "probes = 5")}, "does not apply to saved centroids"),
        ({"predictors": COS + '\njs.measure = "js"'}, "model: missing"),
        ({"source": "pp0"}, "did you mean 'p0'"),
    ],
)
def test_refusals(tmp_path, keys, message):
    with pytest.raises(LeakError, match=message):
        check_study(Registry(StudyData(load_study(study_with(tmp_path, **keys)))))


def test_the_centroids_fixture_gives_the_vectors_behind_the_studys_column(pytester):
    study = study_with(pytester.path / "s")
    study.write_text('own_claims = ["mine"]\n' + study.read_text() + entry("mine"))
    pytester.makepyfile(
        test_mine="""
        from leak.stats import is_positive, spearman
        def test_mine(study, centroids, cells, decide):
            centroids(study, layer=20).to_csv("points.csv")
            decide(is_positive(spearman(cells, "cos", "rate")))
        """
    )
    pytester.runpytest_inprocess(f"--study={study}")
    assert pd.read_csv("points.csv", index_col=0).to_numpy() == pytest.approx(CENTRED)
