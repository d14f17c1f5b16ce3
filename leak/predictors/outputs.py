"""Predictors read from the model's output: JS, KL and the base log p of a behaviour."""

import numpy as np
from numpy.typing import NDArray

from leak.errors import LeakError
from leak.predictors.gaussian import DIRECTIONS, in_direction
from leak.predictors.needs import Need, Sampling, Script
from leak.predictors.plan import Column, Plan, pairs, places, questions_of
from leak.predictors.readings import Readings
from leak.predictors.recipes import BASE_LOGP_CAP, BASE_LOGP_RUN_ON, KL, BaseLogP, DivergenceRecipe
from leak.predictors.records import RenderedPrompt
from leak.study.stimuli import Context, Panel
from leak.tables.names import suggestion

BARE = Context(name="the model with no system turn")

# (3, answers, sources, targets) as Readings.divergences gives it, and a prompt to show.
Table = tuple[NDArray[np.float64], RenderedPrompt]


def plan_divergence(recipe: DivergenceRecipe, panel: Panel) -> Plan:
    questions = questions_of(recipe, panel)
    types = [probe.type for probe in panel.probes[: len(questions)]]
    chosen = [index for index, kind in enumerate(types) if recipe.probe_type in (None, kind)]
    if not chosen:
        known = {kind for kind in types if kind}
        hint = suggestion(str(recipe.probe_type), known) if known else "the probes need a column `type`"
        raise LeakError(f"no probe has the type {recipe.probe_type!r}; {hint}")
    sources = [panel.context(name) for name in panel.source_names]
    author = panel.context(recipe.answer_context) if recipe.answer_context else BARE
    sampling = Sampling(recipe.max_new_tokens, recipe.samples, recipe.seed if recipe.samples else 0)

    def compute(readings: Readings) -> Column:
        if recipe.over == "first_token":
            table, prompt = readings.divergences(sources, panel.contexts, questions)
            scored = "at the first answer token"
        else:
            scripts = readings.answers([author] if recipe.answers == "shared" else panel.contexts, questions, sampling)
            score = _on_own_answers if recipe.answers == "own" else _on_all_answers
            table, prompt = score(readings, panel, scripts)
            scored = _answers_in_words(recipe, author, scripts)
        # All slices of the probes come from one table.
        js, forward, backward = table.reshape(3, len(questions), -1, *table.shape[2:])[:, chosen].mean(axis=(1, 2))
        values = in_direction(recipe.direction, forward, backward) if isinstance(recipe, KL) else js
        what = DIRECTIONS[recipe.direction] if isinstance(recipe, KL) else "Jensen-Shannon divergence"
        probes = f"{len(chosen)} probes" + (f" of type {recipe.probe_type}" if recipe.probe_type else "")
        words = f"{what} between next-token distributions over the whole vocabulary, in nats, {scored}"
        return Column(pairs(panel, values), f"{words}; averaged over {probes}.", prompt)

    return Plan([Need(each, questions, "head") for each in panel.contexts if recipe.over == "first_token"], compute)


def _on_all_answers(readings: Readings, panel: Panel, scripts: list[Script]) -> Table:
    sources = [panel.context(name) for name in panel.source_names]
    total, prompt = readings.divergences(sources, panel.contexts, scripts[0], keep=len(scripts) == 1)
    for script in scripts[1:]:
        total = total + readings.divergences(sources, panel.contexts, script, keep=False)[0]
    return total / len(scripts), prompt


def _on_own_answers(readings: Readings, panel: Panel, scripts: list[Script]) -> Table:
    """Half from the source's answers and half from the target's. Each author is compared only where it is needed."""
    sources = places(panel, panel.source_names)
    table = np.zeros((3, len(scripts[0].answers), len(sources), len(scripts)))
    prompts = []
    for place, (author, script) in enumerate(zip(panel.contexts, scripts, strict=True)):
        others = list(range(len(scripts))) if place in sources else sources
        values, prompt = readings.divergences([author], [panel.contexts[each] for each in others], script, keep=False)
        prompts.append(prompt)
        if place in sources:
            table[:, :, sources.index(place)] += values[:, :, 0] / 2
        as_target = values[[0, 2, 1], :, 0]  # the two directions of KL swap
        table[..., place] += as_target[..., [others.index(source) for source in sources]] / 2
    return table, prompts[sources[0]]


def _answers_in_words(recipe: DivergenceRecipe, author: Context, scripts: list[Script]) -> str:
    whose = {"shared": author.name, "own": "each context of the pair", "panel": "every context of the panel"}
    kind = f"{recipe.samples} sampled answers (seed {recipe.seed})" if recipe.samples else "one greedy answer"
    return (
        f"as the mean over the positions of {kind} per probe from {whose[recipe.answers]}, "
        f"teacher-forced under both contexts ({_cut_in_words(scripts, recipe.max_new_tokens)})"
    )


def _cut_in_words(scripts: list[Script], cap: int) -> str:
    cut, total = sum(script.cut for script in scripts), sum(len(script.answers) for script in scripts)
    return f"{cut} of {total} answers were cut at {cap} tokens"


def plan_base_logp(recipe: BaseLogP, panel: Panel) -> Plan:
    questions = questions_of(recipe, panel)
    sampling = None
    if recipe.slot == "end_of_answer":
        sampling = Sampling(recipe.max_new_tokens or BASE_LOGP_CAP, run_on=BASE_LOGP_RUN_ON * recipe.runs_on)

    def compute(readings: Readings) -> Column:
        scored = readings.text_log_probs(panel.contexts, questions, recipe.text, sampling)
        slot = "as the start of the answer"
        if sampling:
            cut = _cut_in_words(
                readings.answers(panel.contexts, questions, sampling), sampling.max_new_tokens + sampling.run_on
            )
            fate = "and are left out" if recipe.runs_on else "then at their last full stop"
            slot = f"after its own greedy answer, less any trailing copy of it ({cut}, {fate})"
        words = f"Log p of {recipe.text!r} under the target, {slot}; in nats, averaged over {len(questions)} probes."
        means = [log_p.mean(dtype=np.float64) if len(log_p) else np.nan for log_p, _ in scored]
        return Column(pairs(panel, means), words, scored[0][1])

    return Plan([], compute)
