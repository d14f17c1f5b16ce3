"""JS and KL between the next-token distributions of contexts, over the whole vocabulary, in nats."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leak.engine.forward import evaluating, logits
from leak.engine.memory import shrinking
from leak.engine.model import LanguageModel

CELLS_PER_BATCH_TOKEN = 2**14  # logits held at once
LOG_FLOOR = -60.0  # probabilities under this count as this: it changes no float32 sum, and denormals are slow

PairSums = Callable[[Tensor, int], Tensor]


def mean_divergences(
    model: LanguageModel,
    states: Sequence[NDArray[np.float32]],
    lengths: Sequence[int],
    sources: int,
    progress: Callable[[int, int], None] | None = None,
) -> NDArray[np.float64]:
    """(3, answers, sources, contexts): JS, KL(source ‖ context) and KL(context ‖ source), each a mean over an answer.

    `states` holds a (positions, width) array per context, the sources first. Its positions are those of the answers
    one after another, which have these `lengths`. Logits exist for only a few positions at a time.
    """
    contexts, positions, vocabulary = len(states), sum(lengths), model.config.vocab_size
    answer_of = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.zeros((len(lengths), 3, sources, contexts))

    def some_from(start: int) -> Tensor:
        count = max(1, CELLS_PER_BATCH_TOKEN * model.batch_tokens // (contexts * vocabulary))
        some = torch.from_numpy(np.stack([each[start : start + count] for each in states], axis=1))
        return divergences(logits(model, some.flatten(0, 1)).unflatten(0, some.shape[:2]), sources).cpu()

    done = 0
    with evaluating(model):
        while done < positions:
            values = shrinking(model, lambda: some_from(done))  # noqa: B023 (called before `done` changes)
            np.add.at(totals, answer_of[done : done + len(values)], values.numpy())
            done += len(values)
            if progress:
                progress(done, positions)
    return (totals / np.reshape(lengths, (-1, 1, 1, 1))).swapaxes(0, 1)


def divergences(scores: Tensor, sources: int) -> Tensor:
    """(positions, 3, sources, contexts), from logits of shape (positions, contexts, vocabulary)."""
    log_p = scores.log_softmax(dim=-1).clamp_(min=-1e4)  # finite, so that 0 log 0 is 0
    p = log_p.clamp(min=LOG_FLOOR).exp_()

    # With s = p + q, JS is (Σ p log p + Σ q log q - Σ s log s) / 2 + log 2, and Σ s log s gives all three sums.
    sums = pair_sums(p, sources)
    own = (p * log_p).sum(dim=-1)
    js = (own[:, :sources, None] + own[:, None, :] - sums) / 2 + math.log(2)

    # KL is a matrix product. Taking a common term from every log p leaves it alone, and keeps the sums small.
    log_p -= log_p.mean(dim=1, keepdim=True)
    own = (p * log_p).sum(dim=-1)
    forward = own[:, :sources, None] - p[:, :sources] @ log_p.mT
    backward = forward.mT if sources == p.shape[1] else own[:, None, :] - log_p[:, :sources] @ p.mT

    result = torch.stack([js, forward, backward], dim=1).clamp_(min=0)
    result.diagonal(dim1=2, dim2=3).zero_()
    return result


def pair_sums(p: Tensor, sources: int) -> Tensor:
    """(positions, sources, contexts): Σ s log s with s = p + q, each pair computed once."""
    sums = p.new_zeros(len(p), sources, p.shape[1])
    for source in range(sources):
        s = p[:, source + 1 :] + p[:, source, None]
        sums[:, source, source + 1 :] = s.log().mul_(s).sum(dim=-1)
    sums[:, :, :sources] += sums[:, :, :sources].mT.clone()
    return sums
