import json
from pathlib import Path

import pandas as pd

from leak import stats
from leak.reports.page import write_report
from leak.reports.ranking import ranking_svg
from leak.results import Results
from leak.rules.contest import ContestSpec, Rule, fit_rule, run_contest
from leak.rules.forecast_rule import read_rule

table = pd.read_csv("matrix/results.csv").merge(pd.read_csv("predictors.csv"))
cells = stats.Cells(table[table.source != table.target], controls=["length"])
cos = stats.partial_spearman(cells, "cos", "rate", given="kl")
kl = stats.spearman(cells, "kl", "rate")
decision = stats.decide(cells, [stats.is_positive(cos), stats.is_negligible(kl)], alpha=0.05, smallest_effect=0.3)

spec = ContestSpec(features={"cosine": ["cos"], "directed_kl": ["kl"]})
contest = run_contest(table, "rate", spec, extra=[Rule("mine", "cos + kl", ("cosine", "directed_kl"))])

rule = read_rule(Path("rule.json"))
results = Results.model_validate_json(Path("report/results.json").read_bytes())
write_report(results, Path("redrawn"))

found = {
    "design": cells.design.description,
    "n": cos.n,
    "estimates": [cos.estimate, kl.estimate, stats.asymmetry(cells, "kl", "rate").estimate],
    "antisymmetric share": stats.antisymmetric_share(cells, "rate"),
    "parts": len(decision.parts),
    "rules": sorted(entrant.name for entrant in contest.leaderboard),
    "fitted": fit_rule(table, "rate", spec).predict(table)[:3].tolist(),
    "stored rule": rule.rule.predict(table)[:3].tolist(),
    "plot": ranking_svg(["a", "b"], [1, 2], [(0, 2), None], axis_title="Score")[:4],
}
print(json.dumps(found, indent=1))
