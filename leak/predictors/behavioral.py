"""Predictors that know the behaviour: its prior in the target, and the gradient kernel."""

import numpy as np

from leak.errors import LeakError
from leak.predictors.plan import Column, Plan, places, questions_of, triples
from leak.predictors.readings import Readings
from leak.predictors.recipes import BehaviorPrior, GradientKernel
from leak.predictors.training import Training
from leak.predictors.updates import VARIANTS
from leak.study.stimuli import Panel

UPDATES = {
    "ignored": "step(g_s)",
    "trained": "step(g_s + h), where h is the negatives' mean gradient for what they write in the slot instead",
    "held": "step(g_s) − Σ a_n step(g_n), with each negative's a_n solved so that its log p does not move",
}
STEPS = {"plain": "step(g) = g", "sign": "step(g) = sign(g), as in Adam's first step"}
SCALES = {"none": "⟨g_t, u⟩", "source": "⟨g_t, u⟩ as a share of the source's own", "cosine": "cos(g_t, u)"}


def slots_in_words(training: Training, cap: int) -> str:
    behaviors = training.behaviors.values()
    ending = f"; an answer is the first sentence of the context's own greedy one, within {cap} tokens"
    return ", ".join(map(str, behaviors)) + (ending if any(each.ends_answers for each in behaviors) else "")


def plan_behavior_prior(recipe: BehaviorPrior, panel: Panel, training: Training) -> Plan:
    probes = questions_of(recipe, panel)

    def compute(readings: Readings) -> Column:
        log_p = readings.slot_log_probs(panel.contexts, probes, training, recipe.max_new_tokens)
        words = (
            f"Log p(behaviour | target) on the base model, in nats, averaged over {len(probes)} probes "
            f"({slots_in_words(training, recipe.max_new_tokens)})."
        )
        return Column(triples(panel, training, log_p), words)

    return Plan([], compute)


def plan_gradient_kernel(recipe: GradientKernel, panel: Panel, training: Training) -> Plan:
    probes, questions = questions_of(recipe, panel), training.questions_for(recipe)
    if recipe.negatives != "ignored" and not training.negatives:
        raise LeakError(f'negatives = "{recipe.negatives}" needs outcomes.negatives')
    rank, variant = recipe.rank or training.rank, VARIANTS.index((recipe.step, recipe.negatives))

    def compute(readings: Readings) -> Column:
        tables = readings.kernels(panel, probes, questions, training, recipe.max_new_tokens, rank)
        values = tables["products"][variant]
        with np.errstate(invalid="ignore", divide="ignore"):
            if recipe.scale == "source":
                values = values / values[range(len(values)), places(panel, panel.source_names)][:, None]
            elif recipe.scale == "cosine":
                values = values / tables["update_norms"][variant][:, None] / tables["target_norms"]
        words = (
            f"{SCALES[recipe.scale]}. g_t is the gradient of the mean log p(behaviour | target) over {len(probes)} "
            f"probes, and g_s the same in the trained contexts over {len(questions)} training questions "
            f"({slots_in_words(training, recipe.max_new_tokens)}). u = {UPDATES[recipe.negatives]}; "
            f"{STEPS[recipe.step]}. Gradients are of the B matrices of an untrained LoRA adapter of rank {rank}, "
            f"seed {training.seed}."
        )
        return Column(triples(panel, training, values), words)

    return Plan([], compute)
