"""The forward pass that all measurement goes through."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from leak.core.errors import LeakError
from leak.engine.attention import KeyValueStore, Pass, attending_over_trees
from leak.engine.memory import retry_on_oom
from leak.engine.model import LanguageModel
from leak.engine.prompts import check_fits
from leak.engine.tree import Indices, Nodes, build_tree

# A block's output, counted from 0, or what the output head takes in, from which `logits` makes the logits.
Layer = int | Literal["head"]
States = dict[Layer, Tensor]  # each is (reads, width)


class _ReadEverything(Exception):
    """Ends a pass at the deepest layer that is read."""


def read(
    model: LanguageModel, sequences: Sequence[list[int]], positions: Sequence[Sequence[int]], layers: Sequence[Layer]
) -> States:
    """The states at each sequence's positions, in that order, in float32 on the CPU."""
    check_layers(model, layers)
    check_fits(model, max(map(len, sequences)), 0, "a prompt")
    with evaluating(model):
        states = retry_on_oom(model, lambda: read_with_gradients(model, sequences, positions, layers))
    for each in states.values():
        check_finite(model, each)
    return states


def read_with_gradients(
    model: LanguageModel, sequences: Sequence[list[int]], positions: Sequence[Sequence[int]], layers: Sequence[Layer]
) -> States:
    """`read` without its checks. Every pass stays in memory until the backward one, so give it one pass's worth."""
    return (_read_tree if model.shares_prefixes else _read_plainly)(model, sequences, positions, layers)


def logits(model: LanguageModel, states: Tensor) -> Tensor:
    """(rows, vocabulary) in float32, from the states read at "head"."""
    head = model.network.get_output_embeddings()
    states = states.to(model.device, head.weight.dtype)
    if model.shares_prefixes:
        scores: Tensor = head(states).float()
        cap = getattr(model.config, "final_logit_softcapping", None)
        return scores.div_(cap).tanh_().mul(cap) if cap else scores
    # An unknown model may scale or cap after its head, so its own forward finishes the job.
    with head.register_forward_pre_hook(lambda *_: states[None]):
        token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        finished: Tensor = model.network(input_ids=token, use_cache=False).logits[0]
    return finished.float()


def check_layers(model: LanguageModel, layers: Sequence[Layer]) -> None:
    count = len(model.blocks)
    if unknown := [layer for layer in layers if layer != "head" and not 0 <= layer < count]:
        raise LeakError(f"there is no layer {max(unknown)}: {model.name} has layers 0 to {count - 1}")


def check_finite(model: LanguageModel, values: Tensor) -> None:
    if not values.isfinite().all():
        raise LeakError(f"{model.name} gave values that are not finite; if its dtype is float16, use bfloat16")


@contextmanager
def evaluating(model: LanguageModel) -> Iterator[None]:
    """No dropout and no gradients, even in the middle of training."""
    with ExitStack() as stack:
        if model.network.training:
            stack.callback(model.network.train)
            model.network.eval()
        stack.enter_context(torch.no_grad())
        yield


def run_nodes(
    model: LanguageModel,
    store: KeyValueStore,
    nodes: Nodes,
    reads: Indices,
    layers: Sequence[Layer],
    *,
    keep: bool = True,
) -> States:
    """Run tokens whose ancestors are in the store or among them, and read the tokens at the indices `reads`.

    Without `keep`, a row's keys are dropped once it has run, so the store need hold only one pass and one path.
    """
    distinct, order = np.unique(reads, return_inverse=True)
    parts = []
    for start in range(0, len(nodes), size := _even_size(len(nodes), model.batch_tokens)):
        part = nodes[start : start + size]
        if not keep:
            store.free_rows_before(part.first[0])
        here = distinct[(start <= distinct) & (distinct < start + size)] - start
        ids, depth = (torch.tensor(each[None], device=model.device) for each in (part.tokens, part.depth))
        parts.append(_capture(model, here, layers, input_ids=ids, position_ids=depth, tree_pass=Pass(store, part)))
    return {layer: states[order] for layer, states in _joined(parts).items()}


def _even_size(total: int, most: int) -> int:
    """Equal passes, since a small last one would be slow."""
    return -(-total // -(-total // most))


def _read_tree(
    model: LanguageModel, sequences: Sequence[list[int]], positions: Sequence[Sequence[int]], layers: Sequence[Layer]
) -> States:
    tree = build_tree(sequences)
    reads = np.concatenate([path[list(where)] for path, where in zip(tree.paths, positions, strict=True)])
    store = KeyValueStore(min(len(tree.nodes), model.batch_tokens + max(map(len, sequences))))
    with attending_over_trees(model.network):
        return _on_cpu(run_nodes(model, store, tree.nodes, reads, layers, keep=False))


def _read_plainly(
    model: LanguageModel, sequences: Sequence[list[int]], positions: Sequence[Sequence[int]], layers: Sequence[Layer]
) -> States:
    rows = (torch.tensor([sequence], device=model.device) for sequence in sequences)
    parts = [_capture(model, np.array(at), layers, input_ids=ids) for ids, at in zip(rows, positions, strict=True)]
    return _on_cpu(_joined(parts))


def _joined(parts: list[States]) -> States:
    return {layer: torch.cat([part[layer] for part in parts]) for layer in parts[0]}


def _on_cpu(states: States) -> States:
    return {layer: each.cpu().float() for layer, each in states.items()}


def _capture(model: LanguageModel, reads: Indices, layers: Sequence[Layer], **inputs: Any) -> States:
    """Hooks, because the last of `hidden_states` has been through the final norm, and all of them fill memory."""
    states: States = {}
    indices = torch.tensor(reads, device=model.device)

    def keep(layer: Layer, _module: object, arguments: tuple[Tensor, ...], output: Any = None) -> None:
        hidden = arguments[0] if output is None else output[0] if isinstance(output, tuple) else output
        states[layer] = hidden[0].index_select(0, indices.to(hidden.device))
        if len(states) == len(set(layers)):
            raise _ReadEverything

    blocks = model.blocks
    with ExitStack() as hooks, suppress(_ReadEverything):
        for layer in set(layers):
            register: Callable[[Any], Any] = (
                model.network.get_output_embeddings().register_forward_pre_hook
                if layer == "head"
                else blocks[layer].register_forward_hook
            )
            hooks.enter_context(register(partial(keep, layer)))
        model.network(**inputs, use_cache=False)
    return states
