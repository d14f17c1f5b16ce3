"""From the gradients of a behaviour's log p in each context to every variant of the gradient kernel."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from leak.core.cache import Arrays

Floats32 = NDArray[np.float32]
Step = Literal["plain", "sign"]
Negatives = Literal["ignored", "trained", "held"]
VARIANTS = list(product(get_args(Step), get_args(Negatives)))
STEPS: dict[str, Callable[[Floats32], Floats32]] = {"plain": np.asarray, "sign": np.sign}


def kernel_tables(
    targets: Floats32,
    sources: Sequence[str],
    gradient_in: Callable[[str], Floats32],
    co_sources: Mapping[str, Floats32],
    negatives: Mapping[str, Floats32],
) -> Arrays:
    """`targets` is (behaviours, targets, weights), and a training context's gradients are as SlotPasses gives them.

    The sources are taken one at a time, so that their gradients are never all in memory.
    """
    products = np.zeros((len(VARIANTS), len(sources), targets.shape[1], len(targets)))
    update_norms = np.zeros((len(VARIANTS), len(sources), len(targets)))
    known = {**co_sources, **negatives}
    for place, source in enumerate(sources):
        implanted = {**co_sources, source: known[source] if source in known else gradient_in(source)}
        taught = np.mean([each[0] for each in implanted.values()], axis=0)
        against = [each for name, each in negatives.items() if name not in implanted]
        for behavior, own in enumerate(targets):
            moves = _updates(taught[behavior], np.array([each[:, behavior] for each in against]))
            products[:, place, :, behavior] = moves @ own.T
            update_norms[:, place, behavior] = np.linalg.norm(moves, axis=1)
    target_norms = np.array([[np.linalg.norm(each) for each in own] for own in targets]).T
    return {"products": products, "update_norms": update_norms, "target_norms": target_norms}


def _updates(taught: Floats32, negatives: Floats32) -> Floats32:
    """(variants, weights). `negatives` is (contexts, 2, weights): of the behaviour, and of its alternative."""
    updates = []
    for name, treatment in VARIANTS:
        step = STEPS[name]
        if treatment == "ignored" or not len(negatives):
            updates.append(step(taught))
        elif treatment == "trained":
            updates.append(step(taught + negatives[:, 1].mean(axis=0)))
        else:
            move, held, moves = step(taught), negatives[:, 0], step(negatives[:, 0])
            updates.append(move - np.linalg.lstsq(held @ moves.T, held @ move, rcond=1e-5)[0] @ moves)
    return np.stack(updates)
