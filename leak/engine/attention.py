"""Attention over a prefix tree, plugged into a stock model through transformers' AttentionInterface.

The model sees one row of tokens with no padding, no mask and no cache. Keys and values are kept here instead, once
per token however many sequences share it, and each small block of queries attends to just its own ancestors.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from leak.core.errors import LeakError
from leak.engine.tree import Indices, Nodes

NAME = "leak_tree"
GATHER_COST = 32  # fetching one key costs about as much as attending to it from this many queries


class KeyValueStore:
    """The keys and values of past tokens. Each token that later ones will attend to has a seat."""

    def __init__(self, capacity: int) -> None:
        self.depth, self.first, self.stop = np.zeros((3, capacity), dtype=np.int64)  # a free seat has no rows
        self.layers: dict[torch.nn.Module, tuple[Tensor, Tensor]] = {}

    def admit(self, nodes: Nodes) -> Indices:
        seats = np.flatnonzero(self.stop == 0)[: len(nodes)]
        self.depth[seats], self.first[seats], self.stop[seats] = nodes.depth, nodes.first, nodes.stop
        return seats

    def free_rows_before(self, row: int) -> None:
        self.stop[self.stop <= row] = 0

    def ancestors(self, queries: Nodes) -> Indices:
        """The seats that any of these tokens attends to. Their rows must be in order."""
        rows = queries.first
        near = np.flatnonzero((self.first <= rows[-1]) & (self.stop > rows[0]) & (self.depth <= queries.depth.max()))
        return near[np.searchsorted(rows, self.stop[near]) > np.searchsorted(rows, self.first[near])]

    def write(self, layer: torch.nn.Module, seats: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """`key` and `value` are (tokens, key heads, head width)."""
        if layer not in self.layers:
            capacity = len(self.stop)
            self.layers[layer] = key.new_empty(capacity, *key.shape[1:]), value.new_empty(capacity, *value.shape[1:])
        keys, values = self.layers[layer]
        return keys.index_copy_(0, seats, key), values.index_copy_(0, seats, value)


@dataclass(frozen=True)
class Band:
    """Blocks of queries with about as many keys each, which one attention call serves."""

    queries: Tensor  # (blocks, block size), indices into the pass
    keys: Tensor  # (blocks, keys), seats
    mask: Tensor  # (blocks, 1, block size x query heads per key head, keys), additive


class Pass:
    """Who attends to whom in one forward pass, worked out once for all its layers."""

    def __init__(self, store: KeyValueStore, nodes: Nodes) -> None:
        self.store, self.nodes = store, nodes
        self.seats = store.admit(nodes)
        # Larger blocks fetch the shared keys less often, and waste more work on each other's private keys.
        private = len(store.ancestors(nodes)) / len(nodes)
        best = math.sqrt(GATHER_COST * (nodes.depth.mean() + 1) / private)
        self.size = min(2 ** max(0, round(math.log2(best))), len(nodes))
        self.keys = [store.ancestors(nodes[start : start + self.size]) for start in range(0, len(nodes), self.size)]
        self._plans: dict[object, tuple[Tensor, list[Band], Tensor]] = {}

    def plan(self, query: Tensor, group: int, window: int | None) -> tuple[Tensor, list[Band], Tensor]:
        """The pass's seats, its bands, and where each token lies in the bands' joined output."""
        kind = (query.device, query.dtype, group, window)
        if kind not in self._plans:
            order = sorted(range(len(self.keys)), key=lambda block: len(self.keys[block]))
            alike = groupby(order, key=lambda block: int(math.log(max(len(self.keys[block]), 64), 1.4)))
            bands = [self._band(list(blocks), query, group, window) for _, blocks in alike]
            places = (np.argsort(order)[:, None] * self.size + np.arange(self.size)).ravel()[: len(self.nodes)]
            self._plans[kind] = torch.tensor(self.seats).to(query.device), bands, torch.tensor(places).to(query.device)
        return self._plans[kind]

    def _band(self, blocks: list[int], like: Tensor, group: int, window: int | None) -> Band:
        # Both kinds of padding repeat a real entry: an unwritten seat may hold NaN, which no mask hides.
        queries = np.minimum(np.array(blocks)[:, None] * self.size + np.arange(self.size), len(self.nodes) - 1)
        counts = np.array([len(self.keys[block]) for block in blocks])
        width = -(-counts.max() // 16) * 16  # CUDA's fused attention wants aligned masks
        keys = np.stack([np.resize(self.keys[block], width) for block in blocks])
        stop = np.where(np.arange(width) < counts[:, None], self.store.stop[keys], 0)

        def on_device(array: Indices) -> Tensor:
            return torch.from_numpy(array).to(like.device)

        row, depth = on_device(self.nodes.first[queries])[..., None], on_device(self.nodes.depth[queries])[..., None]
        key_depth = on_device(self.store.depth[keys])[:, None]
        visible = (on_device(self.store.first[keys])[:, None] <= row) & (row < on_device(stop)[:, None])
        visible &= key_depth <= depth
        if window is not None:
            visible &= key_depth > depth - window
        mask = like.new_full(visible.shape, -math.inf).masked_fill_(visible, 0)
        return Band(on_device(queries), on_device(keys), mask.repeat_interleave(group, dim=1)[:, None])


def tree_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_pass: Pass,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """(1, heads, tokens, head width) in, and (1, tokens, heads, head width) out."""
    key_heads, group = key.shape[1], query.shape[1] // key.shape[1]
    seats, bands, places = tree_pass.plan(query, group, sliding_window)
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    keys, values = tree_pass.store.write(module, seats, key, value)

    outputs = []
    for band in bands:
        # The query heads of one key head become extra queries, so that keys are never repeated.
        q = _gather(query, band.queries).unflatten(2, (key_heads, group)).transpose(1, 2).flatten(2, 3)
        k, v = _gather(keys, band.keys).transpose(1, 2), _gather(values, band.keys).transpose(1, 2)
        if softcap is None:
            output = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=band.mask, scale=scaling)
        else:
            scores = torch.tanh(q @ k.mT * (scaling / softcap)) * softcap + band.mask
            output = scores.softmax(dim=-1, dtype=torch.float32).to(v.dtype) @ v
        outputs.append(output.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3).flatten(0, 1))
    return torch.cat(outputs).index_select(0, places)[None], None


def _gather(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.index_select(0, indices.flatten()).view(*indices.shape, *rows.shape[1:])


@contextmanager
def attending_over_trees(network: Any) -> Iterator[None]:
    """Outside this block the network is stock again, for training or for a user's own code."""
    AttentionInterface.register(NAME, tree_attention)
    before = network.config._attn_implementation
    network.set_attn_implementation(NAME)
    try:
        if network.config._attn_implementation != NAME:  # transformers only warns, and the rows would see each other
            raise LeakError(f"{type(network).__name__} does not take another attention function in this installation")
        yield
    finally:
        network.set_attn_implementation(before)
