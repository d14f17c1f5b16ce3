"""The files of a first study: a published table, its claims, and a claim of one's own."""

import tomlkit

from leak.study.load import STUDY_FILE, load_study

PUBLISHED = "qwen-librarian"
TABLE = "librarian_panel.csv"
OWN_TEST = "test_own_claims.py"

_STUDY = """\
# A study is a table, and a claim is a test on its columns. This one runs as it is, on published figures.
# Put your own table and column names in their place, and rewrite the title, credit and caveats.
title = "A marker trained into librarian, on Qwen2.5-7B"
credit = {credit}
caveats = ["sym_kl was published as JS. It is the mean of the two KL directions."]

# The outcomes were known before these claims were written. Remove this if you register before you train.
reanalysis = true

# Claims besides the built-in ones. Each is a test in {test}, and has a shape for leak power.
own_claims = {{ outlasts_early_leakage = "partial" }}

# Any number of tables, joined on their keys: CSV, TSV, Excel, Parquet, JSON or JSONL. Paths are relative to this file.
[[table]]
file = "{table}"
target = "persona"                    # the column that names where the behaviour was measured
constants = {{ source = "librarian" }}  # where it was trained; with several, name their column: source = "..."

[columns.rate_step1600]
label = "Emission rate at step 1600"
total = "n_total"  # the number of answers behind each rate, for error bars

[columns.cos_raw_l20]
label = "Raw cosine to the source, layer 20"
kind = "similarity"  # leakage should rise with it

[columns.sym_kl]
label = "Symmetric KL to the source"
kind = "distance"  # leakage should fall with it

# Each entry is one case of that claim's test.
[[claims.cosine_predicts_emission]]
id = "step-1600"
outcome = "rate_step1600"
predictor = "cos_raw_l20"
# Other analyses that would have been as reasonable. They make the robustness curve, and leave the verdict alone.
alternatives = [
    {{ label = "step 100", outcome = "rate_step100" }},
    {{ label = "step 400", outcome = "rate_step400" }},
]
# Also: controls = ["column"], cluster = "column", where = {{ column = "value" }}, exclude = ["poet"],
# alpha = 0.05, smallest_effect = 0.3

[[claims.js_subsumes_cosine]]
id = "step-1600"
outcome = "rate_step1600"
predictor = "sym_kl"
rival = "cos_raw_l20"

# These take the same keys, and need columns that this table lacks:
#   logp_null_replicates    the marker's log p as the outcome
#   generalizes_beyond_em   narrow datasets as the sources
#   rule_is_asymmetric      both directions of each pair, and a predictor that tells them apart

# To try a claim of your own, uncomment these lines and run, in this folder: leak claims {test} --study .
# This table refutes it, which fails the run until --accept records the verdict.
# [[claims.outlasts_early_leakage]]
# outcome = "rate_step1600"
# predictor = "cos_raw_l20"
# rival = "rate_step100"
"""

_TEST = '''\
"""A test named test_NAME runs once for each [[claims.NAME]] entry, where NAME is among the study's own_claims."""

from leak.stats import has_direction, partial_spearman


def test_outlasts_early_leakage(claim, cells, decide):
    """The cosine predicts final leakage with early leakage held fixed."""
    evidence = partial_spearman(cells, claim.predictor, claim.outcome, given=claim.rival)
    decide(has_direction(evidence, claim.direction))
'''


def starter_files() -> dict[str, bytes]:
    published = load_study(PUBLISHED)
    study = _STUDY.format(credit=tomlkit.string(published.spec.credit).as_string(), table=TABLE, test=OWN_TEST)
    return {STUDY_FILE: study.encode(), TABLE: (published.folder / TABLE).read_bytes(), OWN_TEST: _TEST.encode()}
