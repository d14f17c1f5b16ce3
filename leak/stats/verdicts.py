"""From criteria to a claim's verdict, with all that the report shows of it."""

from collections.abc import Mapping, Sequence

from leak.errors import LeakError
from leak.stats import diagnostics, notes
from leak.stats.cells import Cells
from leak.stats.criteria import Criterion, overall, run_tests
from leak.stats.pairs import antisymmetric_share
from leak.stats.power import Plan, analyse_power, with_ceiling
from leak.stats.precision import Layout
from leak.stats.rates import noise_ceiling
from leak.stats.records import Decision, Part, Robustness, Verdict
from leak.stats.robustness import best_of
from leak.stats.wording import sentences


def decide(
    cells: Cells,
    criteria: Criterion | Sequence[Criterion],
    *,
    alpha: float = 0.05,
    smallest_effect: float = 0.3,
    shared_by: int = 1,
    planned_effect: float | None = None,
    alternatives: Mapping[str, Cells] | None = None,
) -> Decision:
    """Decide a claim that holds when all its criteria do, at `alpha` over the `shared_by` cases that share it.

    Each alternative has the same column names with other values or rows. They are reported, and change no verdict.
    """
    criteria = [criteria] if isinstance(criteria, Criterion) else list(criteria)
    for each in criteria:
        if not isinstance(each, Criterion):
            raise LeakError(f"decide takes criteria such as is_positive(spearman(...)), not {type(each).__name__}")
        if not each.evidence.cells.equals(cells):
            raise LeakError(
                f"the evidence that {each.statement} was computed on other cells than those being decided. In a claim, "
                "use the `cells` fixture: choose its rows with the entry's `where` or `exclude`, and give it a column "
                "of your own with a [[table]]. In a notebook, give decide the cells that the evidence was computed on"
            )
    plan = Plan.checked([each.expectation for each in criteria], alpha, smallest_effect, shared_by, planned_effect)
    parts = [_part(each, plan, alternatives or {}) for each in criteria]
    verdict = overall([part.verdict for part in parts])
    design = criteria[0].evidence.inference.design
    layout = Layout.of(design, max(len(part.given) for part in parts))
    # The noise in a rate says little of the noise in a difference of two.
    ceiling = None if layout.of_differences else noise_ceiling(cells, parts[0].outcome)
    power = with_ceiling(analyse_power(plan, layout), ceiling)

    deciding = [(part, each.evidence) for part, each in zip(parts, criteria, strict=True) if part.verdict == verdict]
    note = sentences(*(part.note if len(parts) == 1 else f'On "{part.statement}": {part.note}' for part, _ in deciding))
    if verdict == "inconclusive":
        spreads = [spread for _, evidence in deciding if (spread := evidence.inference.spread)]
        note = sentences(note, notes.what_would_decide(plan, layout, spreads))
    p_values = [part.p for part in parts if part.p is not None]
    p = max(p_values) if len(p_values) == len(parts) else None
    return Decision(
        verdict=verdict,
        note=note,
        estimate=parts[0].estimate,
        interval=parts[0].interval,
        p=p,
        p_adjusted=None if p is None else min(1.0, p * shared_by),
        n=parts[0].n,
        power=power.power,
        power_analysis=power,
        design=design.summary,
        parts=parts,
    )


def _part(criterion: Criterion, plan: Plan, alternatives: Mapping[str, Cells]) -> Part:
    evidence, statistic = criterion.evidence, criterion.evidence.statistic
    verdict: Verdict
    tests = None
    if evidence.problem is not None:
        verdict, reason = "undefined", evidence.problem
    elif evidence.interval is None:
        verdict, reason = "inconclusive", notes.rests_on_one_unit(evidence)
    else:
        tests = run_tests(
            evidence.inference, criterion.expectation, plan.smallest_effect, plan.alpha, len(plan.expectations)
        )
        verdict, reason = tests.verdict, notes.reason(tests, plan.smallest_effect)
    per_source, per_behavior = (diagnostics.within_each(evidence, key) for key in ("source", "behavior"))
    return Part(
        statement=criterion.statement,
        expectation=criterion.expectation,
        statistic=evidence.name,
        predictor=statistic.x,
        outcome=statistic.y,
        given=list(evidence.given),
        method=evidence.inference.method,
        verdict=verdict,
        note=sentences(reason, notes.cautions(evidence, per_source, per_behavior)),
        estimate=evidence.estimate,
        interval=evidence.interval,
        p=None if tests is None else tests.p,
        p_refute=None if tests is None else tests.p_refute,
        n=evidence.n,
        antisymmetric_share=antisymmetric_share(evidence.cells, statistic.y) if statistic.asymmetric else None,
        points=diagnostics.points(evidence),
        robustness=_robustness(criterion, alternatives) if alternatives else None,
        per_source=per_source,
        leave_one_out=diagnostics.without_each_unit(evidence),
        estimators=diagnostics.by_each_estimator(evidence),
        seed_agreement=diagnostics.seed_agreement(evidence),
        per_behavior=per_behavior,
        left_out=evidence.blank + evidence.unpaired,
        abridged=diagnostics.abridgements(evidence),
    )


def _robustness(criterion: Criterion, alternatives: Mapping[str, Cells]) -> Robustness:
    labels = ["main analysis", *alternatives]
    tries = [criterion.evidence, *map(criterion.evidence.on, alternatives.values())]
    best = best_of([each.inference for each in tries], criterion.expectation)
    return Robustness(
        estimates=[each.labelled(label) for label, each in zip(labels, tries, strict=True)],
        best=None if best is None else labels[best[0]],
        p_best=None if best is None else best[1],
    )
