"""Attention for a CPU with bf16 instructions, as plain matrix products over blocks of queries.

PyTorch's own CPU kernel barely uses those instructions, and then takes nearly a third of a small model's training step.
As in that kernel, the attention weights are not kept but computed again in the backward pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from eft.models import internals

_BLOCK = 128  # queries


def blocked_attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, scale: float) -> Tensor:
    """Causal attention, or that of the boolean mask `visible`. Tensors are (samples, heads, tokens, size).

    Several query heads may share one head of keys and values.
    """
    query = (query * scale).to(value.dtype)
    attended: Tensor = _BlockedAttention.apply(query, key.to(value.dtype), value, visible)
    return attended


@dataclass(frozen=True)
class _Block:
    """Some queries, what they can see, and their attention weights."""

    rows: slice  # of all the queries
    queries: Tensor  # the heads that share keys follow each other along the tokens
    keys: Tensor
    values: Tensor
    weights: Tensor


def _blocks(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> Iterator[_Block]:
    hidden = torch.finfo(query.dtype).min  # not infinity, which would turn a row of padding into NaN
    for start in range(0, query.shape[2], _BLOCK):
        rows = slice(start, start + _BLOCK)
        count = query[:, :, rows].shape[2]
        seen = start + count if visible is None else key.shape[2]
        queries = _by_key_head(query[:, :, rows], key)
        keys = key[:, :, :seen].contiguous()
        scores = queries @ keys.mT
        by_head = scores.unflatten(2, (-1, count))
        if visible is None:
            by_head[..., start:] += scores.new_full((count, count), hidden).triu(1)
        else:
            by_head.masked_fill_(~visible[:, :, None, rows], hidden)
        yield _Block(rows, queries, keys, value[:, :, :seen].contiguous(), scores.softmax(-1))


def _by_key_head(by_query_head: Tensor, key: Tensor) -> Tensor:
    return by_query_head.reshape(*key.shape[:2], -1, by_query_head.shape[-1])


class _BlockedAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None) -> Tensor:
        context.save_for_backward(query, key, value, visible)
        attended = torch.empty_like(query)
        for block in _blocks(query, key, value, visible):
            attended[:, :, block.rows] = (block.weights @ block.values).view_as(query[:, :, block.rows])
        return attended

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, visible = context.saved_tensors
        of_query = torch.empty_like(query)
        of_key = torch.zeros(key.shape)  # these two are sums over the blocks, so they are in fp32
        of_value = torch.zeros(value.shape)
        for block in _blocks(query, key, value, visible):
            seen = block.keys.shape[2]
            of_output = _by_key_head(gradient[:, :, block.rows], key)
            of_value[:, :, :seen] += block.weights.mT @ of_output
            of_scores = internals.softmax_gradient(of_output @ block.values.mT, block.weights)
            of_query[:, :, block.rows] = (of_scores @ block.keys).view_as(query[:, :, block.rows])
            of_key[:, :, :seen] += of_scores.mT @ block.queries
        return of_query, of_key.to(key.dtype), of_value.to(value.dtype), None
