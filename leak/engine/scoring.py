"""Teacher forcing: what the model makes of continuations that it is given."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leak.engine.forward import evaluating, logits, read, read_with_gradients
from leak.engine.memory import shrinking
from leak.engine.model import LanguageModel
from leak.errors import LeakError


def predicting_states(model: LanguageModel, prompts: Sequence[list[int]], continuations: Sequence[list[int]]) -> Tensor:
    """(tokens of all continuations, width): the state from which the head predicts each token."""
    return read(model, *forced(prompts, continuations), ["head"])["head"]


def forced(prompts: Sequence[list[int]], continuations: Sequence[list[int]]) -> tuple[list[list[int]], list[range]]:
    """The sequences to run, and the positions in each that predict its continuation."""
    if not all(prompts) or not all(continuations):
        raise LeakError("cannot score an empty continuation, or one that follows an empty prompt")
    sequences = [prompt + continuation[:-1] for prompt, continuation in zip(prompts, continuations, strict=True)]
    positions = [range(len(prompt) - 1, len(sequence)) for prompt, sequence in zip(prompts, sequences, strict=True)]
    return sequences, positions


def log_p_with_gradients(
    model: LanguageModel, prompts: Sequence[list[int]], continuations: Sequence[list[int]]
) -> Tensor:
    """The log p of each token of all the continuations. Shared prefixes run once, forwards and backwards."""
    scores = logits(model, read_with_gradients(model, *forced(prompts, continuations), ["head"])["head"])
    targets = torch.tensor([token for continuation in continuations for token in continuation], device=scores.device)
    return -torch.nn.functional.cross_entropy(scores, targets, reduction="none")


def log_probs(
    model: LanguageModel, prompts: Sequence[list[int]], continuations: Sequence[list[int]]
) -> list[NDArray[np.float32]]:
    """The log p of each token of each continuation after its prompt. Whatever they share is run once."""
    if not prompts:
        return []
    states = predicting_states(model, prompts, continuations)
    targets = torch.tensor([token for continuation in continuations for token in continuation])[:, None]
    scores = token_log_probs(model, states, targets)[:, 0]
    return [each.numpy() for each in scores.split([len(continuation) for continuation in continuations])]


def token_log_probs(model: LanguageModel, states: Tensor, targets: Tensor) -> Tensor:
    """(rows, tokens): the log p of each row's `targets`, from the states read at "head"."""

    def score() -> Tensor:
        rows, parts = model.batch_tokens // 8, []
        for some_states, some_targets in zip(states.split(rows), targets.split(rows), strict=True):
            log_p = logits(model, some_states).log_softmax(dim=-1)
            parts.append(log_p.gather(1, some_targets.to(log_p.device)))
        return torch.cat(parts).cpu()

    with evaluating(model):
        return shrinking(model, score)
