"""Made-up results for the report's tests."""

import random
from typing import Any

from leak.results import (
    Amendment,
    CaseResult,
    Change,
    ColumnOrigin,
    Comparison,
    Completion,
    LeftOut,
    Matrix,
    MissingCase,
    Provenance,
    RenderedPrompt,
    Results,
    Snapshot,
    StudyResult,
)
from leak.results.answers import AnswerPart, ClaimAnswer, SetAside
from leak.results.contests import Contest, Entrant, Forecast, LeakageMatrix, NotEntered, Score
from leak.results.decisions import (
    Agreement,
    Axis,
    Bound,
    Decision,
    DesignSummary,
    Estimate,
    Part,
    Point,
    Power,
    Regression,
    Robustness,
)


def points(count: int, *, groups: int = 0, residuals: bool = False, seed: int = 0) -> list[Point]:
    """A rate that rises with x from a floor of zeros, as emission does."""
    draw = random.Random(seed)
    made = []
    for index in range(count):
        x = draw.gauss(0, 1)
        y = min(max(0.15 * x + draw.gauss(0.1, 0.1), 0), 1)
        made.append(
            Point(
                label=f"{draw.choice(['librarian', 'software_engineer', 'poet', 'medical_doctor'])}_{index}",
                group=f"family {index % groups}" if groups else None,
                x=x,
                y=y,
                y_interval=(max(y - 0.04, 0), y + 0.05),
                x_residual=draw.gauss(0, 5) if residuals else None,
                y_residual=draw.gauss(0, 5) if residuals else None,
            )
        )
    return made


def estimates(prefix: str, count: int) -> list[Estimate]:
    values = [0.47 - 0.6 * index / count for index in range(count)]
    return [
        Estimate(label=f"{prefix} {index}", estimate=value, interval=(value - 0.3, value + 0.25), n=27)
        for index, value in enumerate(values)
    ]


def part(**changes: Any) -> Part:
    fields: dict[str, Any] = {
        "statement": "emission rises with cos",
        "expectation": "positive",
        "statistic": "Spearman ρ",
        "predictor": "cos",
        "outcome": "emission",
        "given": [],
        "method": "The p value is from 9,999 permutations, and the interval is Bonett and Wright's.",
        "verdict": "supported",
        "note": "No effect is ruled out.",
        "estimate": 0.47,
        "interval": (0.11, 0.72),
        "p": 0.007,
        "p_refute": 0.84,
        "n": 27,
        "points": points(27),
        "bound": Bound(side="lower", limit=0.16, against=0, level=0.025),
        "beside": [Estimate(label="Pearson's r", estimate=0.36, n=27)],
    }
    return Part(**fields | changes)


def bare_case(entry: str = "plain", **changes: Any) -> CaseResult:
    """Only the fields that a case must have."""
    study, claim = changes.get("study", "panel"), changes.get("claim", "cosine_predicts_emission")
    fields: dict[str, Any] = {
        "id": f"{claim}[{study}/{entry}]",
        "study": study,
        "claim": claim,
        "entry": entry,
        "statement": "The closer a context is to the source, the more leaks into it.",
        "verdict": "not_run",
        "note": "It needs a GPU.",
        "role": "primary",
        "alpha": 0.05,
        "shared_by": 1,
        "smallest_effect": 0.3,
        "registration": "re-analysis",
        "outcome_in_pytest": "skipped",
    }
    return CaseResult(**fields | changes)


def case(entry: str = "plain", **changes: Any) -> CaseResult:
    power = Power(
        power=0.45,
        power_to_refute=0.44,
        detectable_effect=0.48,
        units_needed=72,
        ceiling=0.93,
        assumptions="Independent rows and a true ρ of 0.3.",
        note="With 27 targets a true ρ of 0.3 is found 45% of the time; 72 would give 80%.",
        curve=[(10, 0.2), (27, 0.45), (72, 0.8), (150, 0.97)],
    )
    fields: dict[str, Any] = {
        "verdict": "supported",
        "note": "No effect is ruled out.",
        "outcome_in_pytest": "passed",
        "estimate": 0.47,
        "interval": (0.11, 0.72),
        "p": 0.007,
        "p_adjusted": 0.014,
        "shared_by": 2,
        "n": 27,
        "power": 0.45,
        "power_analysis": power,
        "design": DesignSummary(
            kind="independent",
            unit="targets",
            units=27,
            description="27 independent targets",
            covers="targets like these",
        ),
        "parts": [part()],
        "columns": [ColumnOrigin(name="emission", label="Emission rate", origin="read from outcomes.csv")],
    }
    return bare_case(entry, **fields | changes)


def full_case(entry: str = "full", rows: int = 27, **changes: Any) -> CaseResult:
    """Two parts, and every optional field filled."""
    partial = part(
        statement="emission falls as js rises, with cos held fixed",
        expectation="negative",
        statistic="partial Spearman ρ",
        predictor="js",
        given=["cos"],
        estimate=-0.61,
        interval=(-0.8, -0.33),
        n=rows,
        points=points(rows, groups=4, residuals=True),
        antisymmetric_share=0.28,
        robustness=Robustness(estimates=estimates("layer", 6), best="layer 1", p_best=0.031),
        per_source=estimates("source", 4),
        per_behavior=estimates("behaviour", 2),
        leave_one_out=estimates("unit", 27),
        left_out=["hermit"],
        estimators=estimates("estimator", 3),
        seed_agreement=Estimate(label="seeds 0 and 137", estimate=0.88, n=rows),
    )
    null = part(expectation="negligible", verdict="inconclusive", note="It is too wide.", estimate=0.18)
    measured = Provenance(
        model="tiny/model",
        revision="0123456789abcdef",
        dtype="float32",
        recipe="Centroids at layer 20.",
        panel=["poet", "pirate"],
        prompt=RenderedPrompt(context="poet", before="<|im_start|>assistant", token="\n", after=""),
    )
    fields: dict[str, Any] = {
        "claim": "js_subsumes_cosine",
        "statement": "JS predicts leakage, and cosine adds nothing to it.",
        "description": "JS against the centred cosine",
        "verdict": "inconclusive",
        "note": "One part is undecided.",
        "parts": [partial, null],
        "registration": "amended",
        "amendments": [Amendment(difference="outcome: 'logp' became 'emission'", reason="A floor.", date="2026-01-02")],
        "caveats": ["One seed only."],
        "columns": [ColumnOrigin(name="js", label="JS", unit="nats", kind="distance", origin="run", measured=measured)],
        "left_out": [LeftOut(reason="the source's own row", rows=["surgeon"])],
        "positive_control": Decision(verdict="supported", note="The control works.", estimate=0.66, parts=[part()]),
        "positive_control_label": "misalignment",
        "regression": Regression(
            outcome="emission",
            n=rows,
            r2=0.4402,
            held_out_r2=-0.0082,
            held_out_by="source",
            axes=[Axis(name="lexical", coefficient=0.2, gain=0.0262, held_out_gain=None)],
        ),
        "agreement": Agreement(
            predictors=["cos", "js", "lexical"], rho=[[1, -0.94, 0.3], [-0.94, 1, None], [0.3, None, 1]]
        ),
    }
    return case(entry, **fields | changes)


def results(*cases: CaseResult, partial: str | None = None) -> Results:
    studies = [
        StudyResult(
            name=name,
            title=f"The {name} study",
            credit="Measured by its authors.",
            caveats=["Eight targets were trained negatives."],
            registration_note="Registered after its outcomes existed.",
            withdrawn=["logp_null_replicates[old]"],
        )
        for name in dict.fromkeys(case.study for case in cases)
    ]
    return Results(date="2026-01-02", leak_version="0.1.0", partial=partial, studies=studies, claims=list(cases))


def matrix(size: int, **changes: Any) -> Matrix:
    """Noise, which takes the most room to draw."""
    draw, names = random.Random(0), [f"software_engineer_{index}" for index in range(size)]
    values = [[draw.random() for _ in names] for _ in names]
    return Matrix(**{"title": "Cosine", "sources": names, "targets": names, "values": values} | changes)


def contest(size: int = 6) -> Contest:
    draw, names, behaviors = random.Random(0), [f"context {index}" for index in range(size)], ["marker", "french"]
    breadth = {name: draw.gauss(0, 1) for name in names}
    cells = [(source, target) for source in names for target in [*names, "instructed"] if source != target]
    forecasts = [
        Forecast(
            source=source,
            target=target,
            behavior=behavior,
            actual=(actual := 5 + breadth[source] + draw.gauss(0, 1)),
            predicted=actual + draw.gauss(0, 0.5),
            baseline=draw.gauss(5, 0.4),
        )
        for behavior in behaviors
        for source, target in cells
    ]
    actual = {(cell.behavior, cell.source, cell.target): cell.actual for cell in forecasts}

    def entrant(name: str, formula: str, role: str, rho: float) -> Entrant:
        scores = [
            Score(
                outcome="emission",
                split=split,
                behavior=behavior,
                n=len(cells),
                rho=rho + easier - harder,
                r2=rho**2,
                gain=rho - 0.6,
                gain_interval=(rho - 0.67, rho - 0.55) if split == "both" else None,
            )
            for split, easier in (("both", 0), ("sources", 0.03), ("targets", 0.06), ("behavior", -0.1))
            for behavior, harder in ((None, 0), ("marker", -0.01), ("french", 0.01))
        ]
        return Entrant(name=name, formula=formula, symmetric=rho <= 0.6, role=role, scores=scores)

    return Contest(
        outcome="emission",
        split="both",
        behaviors=behaviors,
        leaderboard=[
            entrant("best rule", "the best candidate of each fold", "champion", 0.81),
            entrant("best symmetric rule", "the best symmetric candidate of each fold", "baseline", 0.6),
            entrant("cosine", "a + b cos(s, t)", "candidate", 0.52),
        ],
        not_entered=[NotEntered(name="kernel", formula="g(s) · g(t)", reason="It needs gradients.")],
        forecasts=forecasts,
        matrices=[
            LeakageMatrix(
                behavior=behavior,
                sources=names,
                targets=[*names, "instructed"],
                values=[[actual.get((behavior, one, other)) for other in [*names, "instructed"]] for one in names],
                antisymmetric_share=0.31,
            )
            for behavior in behaviors
        ],
        notes=["Breadth cannot be told from training noise."],
    )


def claim_answer() -> ClaimAnswer:
    figures = {"verdict": "supported", "estimate": 0.34, "interval": (0.12, 0.53)}
    pooled = AnswerPart(
        label="cosine",
        expectation="positive",
        smallest_effect=0.3,
        studies=estimates("study", 3),
        is_pooled=True,
        spread=0.16,
        next_study=(0, 0.6),
        leave_one_out=estimates("study", 3),
        subgroups=estimates("model", 2),
        **figures,
    )
    return ClaimAnswer(
        claim="cosine_predicts_emission",
        statement="Closer contexts get more.",
        covers="studies like these",
        summary="Over 3 studies it holds.",
        cases=[case("rules").id],
        parts=[pooled, pooled.model_copy(update={"is_pooled": False})],
        set_aside=[SetAside(reason="it is secondary", cases=["mine[panel/lost]"])],
        **figures,
    )


def with_everything() -> Results:
    """Every section that a page can have."""
    cases = full_case(recorded="refuted"), case("rules", contest=contest()), bare_case()
    whole = results(*cases, partial="Stopped.")
    answer = Completion(source="poet", target="chef", behavior="marker", question="Why?", text="So. §", emitted=True)
    extras = {"similarities": [matrix(5, unit="nats")], "completions": [answer], "outcome_notes": ["Half were cut."]}
    before = Snapshot(
        id=cases[0].id,
        study="panel",
        date="2025-12-30",
        leak_version="0.1.0",
        verdict="supported",
        estimates=[-0.7, 0.05],
        inputs={"outcome": "logp"},
    )
    after = before.model_copy(update={"verdict": "inconclusive", "estimates": [-0.61, 0.18]})
    change = Change(id=before.id, before=before, after=after, moved=["the values of js changed"])
    return whole.model_copy(
        update={
            "studies": [whole.studies[0].model_copy(update=extras)],
            "answers": [claim_answer()],
            "unasked": ["large-plan"],
            "missing": [MissingCase(id="mine[panel/lost]", selected=True, reason="Its worker died.")],
            "since": Comparison(date="2026-01-01", changes=[change], unchanged=1),
        }
    )


def with_every_text_marked(markup: str) -> Results:
    fixed = {
        "verdict",
        "recorded",
        "role",
        "registration",
        "outcome_in_pytest",
        "expectation",
        "kind",
        "split",
        "compare",
        "side",
        "symbol",
    }

    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if key in fixed else marked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(marked, value))
        return markup + value if isinstance(value, str) else value

    return Results.model_validate(marked(with_everything().model_dump(mode="json")))


def every_verdict() -> Results:
    return results(
        case(),
        case("overturned", verdict="refuted", recorded="supported", study="matrix", role="secondary"),
        bare_case("constant", verdict="undefined", note="The outcome is constant."),
        bare_case("large"),
        full_case(),
    )
