"""Gradients of several log probabilities from one forward pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from leak.engine.forward import check_finite
from leak.engine.memory import shrinking
from leak.engine.model import LanguageModel
from leak.engine.scoring import log_p_with_gradients

Continuation = tuple[list[int], list[int]]  # a prompt, and the tokens after it whose log p is wanted


def mean_log_p_gradients(
    model: LanguageModel, weights: Sequence[Tensor], groups: Sequence[Sequence[Continuation]]
) -> Tensor:
    """(groups, all the weights): the gradient of each group's mean log p, in float32 on the CPU.

    The groups are equally long, and those continuations that have the same place in theirs run together.
    """
    count = len(groups[0])
    longest = max(len(prompt) + len(tokens) for group in groups for prompt, tokens in group)

    def work() -> Tensor:
        size = max(1, model.batch_tokens // longest)
        total = torch.zeros(len(groups), sum(weight.numel() for weight in weights))
        for start in range(0, count, size):
            total += _summed(model, weights, [group[start : start + size] for group in groups])
        return total / count

    with torch.enable_grad():
        gradients = shrinking(model, work)
    check_finite(model, gradients)
    return gradients


def _summed(model: LanguageModel, weights: Sequence[Tensor], groups: Sequence[Sequence[Continuation]]) -> Tensor:
    prompts, continuations = zip(*(each for group in groups for each in group), strict=True)
    log_p = log_p_with_gradients(model, prompts, continuations)
    rows = []
    for own in log_p.split([sum(len(tokens) for _, tokens in group) for group in groups]):
        parts = torch.autograd.grad(own.sum(), weights, retain_graph=True, materialize_grads=True)
        rows.append(torch.cat([part.flatten().cpu().float() for part in parts]))
    return torch.stack(rows)
