"""Generation on a CPU: no padding between prompts, one copy of each, and nothing computed again that is remembered.

Rounding depends on the shapes that a kernel is given. So that a reply does not depend on what was remembered, prompts
go through the model in passes of one size, and through attention in blocks that start at fixed positions.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from eft.models import internals
from eft.models.loading import causal_lm
from eft.models.placement import head_size, layer_types
from eft.models.prompt_cache import PromptCache

_ATTENTION = "eft_packed"
_PASS_TOKENS = 128
_BLOCK = 32  # tokens
_LEAST_ROWS = 4  # for fewer, MKL takes another kernel, which rounds differently
_PLAIN_MODELS = ("llama", "qwen2", "qwen3")  # their layers mix tokens in plain causal attention, and nowhere else
_ROPE_BY_LENGTH = ("dynamic", "longrope")  # these rotate a token's key by the length of the whole sequence

# Given a layer's number, its queries as (tokens, heads, size), and its keys and values as (2, heads, tokens, size).
Attend = Callable[[int, Tensor, Tensor], Tensor]


def can_pack(model: Any) -> bool:
    config = model.config
    return (
        model.device.type == "cpu"
        and config.model_type in _PLAIN_MODELS
        and set(layer_types(config)) == {"full_attention"}
        and config.rope_parameters["rope_type"] not in _ROPE_BY_LENGTH
    )


@dataclass(frozen=True)
class _Piece:
    """The part of a prompt that is in one pass."""

    tokens: tuple[int, ...]  # the whole prompt
    states: Tensor  # its keys and values, as (layers, 2, heads, tokens up to a whole block, size)
    start: int
    end: int


class PackedBatch:
    """Rows being generated. Those of one prompt read the same keys and values."""

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]], cache: PromptCache) -> None:
        self._model = causal_lm(model)
        self._prompts = list(prompts)  # by row
        self._states: dict[tuple[int, ...], Tensor] = {}  # by prompt
        self._reply_states: list[Tensor | None] = [None] * self._model.config.num_hidden_layers
        self._reply_length = 0
        last_hidden = {}
        for pieces in self._passes(cache):
            tokens = [token for piece in pieces for token in piece.tokens[piece.start : piece.end]]
            positions = [position for piece in pieces for position in range(piece.start, piece.end)]
            hidden = self._run(tokens, positions, _PASS_TOKENS, partial(_attend_in_prompts, pieces))
            for piece, part in zip(pieces, hidden.split([each.end - each.start for each in pieces]), strict=True):
                if piece.end == len(piece.tokens):
                    last_hidden[piece.tokens] = part[-1]
                    self._states[piece.tokens] = piece.states[..., : piece.end, :]
                    cache.remember(piece.tokens, self._states[piece.tokens])
        distinct = list(last_hidden)
        self.logits = self._head(torch.stack(list(last_hidden.values())))[[distinct.index(each) for each in prompts]]

    def advance(self, tokens: list[int], going: list[int]) -> None:
        """Keep the rows that are `going`, and give each its token."""
        if len(going) < len(tokens):
            self._prompts = [self._prompts[place] for place in going]
            self._reply_states = [each if each is None else each[:, going] for each in self._reply_states]
        positions = [len(prompt) + self._reply_length for prompt in self._prompts]
        self._reply_length += 1
        groups = [(self._states[prompt], len(list(rows))) for prompt, rows in groupby(self._prompts)]
        attend = partial(self._attend_in_replies, groups)
        self.logits = self._head(self._run([tokens[place] for place in going], positions, _LEAST_ROWS, attend))

    def _passes(self, cache: PromptCache) -> Iterator[list[_Piece]]:
        """The tokens that are not remembered. A prompt is looked up only after the passes before its own have run."""
        config = self._model.config
        pieces = []
        room = _PASS_TOKENS
        for tokens in dict.fromkeys(self._prompts):
            length = len(tokens) + -len(tokens) % _BLOCK
            shape = (config.num_hidden_layers, 2, config.num_key_value_heads, length, head_size(config))
            states = torch.zeros(shape, dtype=self._model.dtype)
            start = cache.recall(tokens[:-1], into=states)  # the last token is needed for its logits
            while start < len(tokens):
                end = min(start + room, len(tokens))
                pieces.append(_Piece(tokens, states, start, end))
                room -= end - start
                start = end
                if not room:
                    yield pieces
                    pieces = []
                    room = _PASS_TOKENS
        if pieces:
            yield pieces

    def _attend_in_replies(
        self, groups: Sequence[tuple[Tensor, int]], layer: int, queries: Tensor, new: Tensor
    ) -> Tensor:
        """Each row's one token attends to its prompt and to its reply apart, and the two are weighed together."""
        new = new.transpose(1, 2)[:, :, :, None]  # as (2, rows, heads, 1, size)
        before = self._reply_states[layer]
        replies = new if before is None else torch.cat([before, new], dim=3)
        self._reply_states[layer] = replies
        # The heads that share keys go where a kernel expects tokens.
        grouped = queries.unflatten(1, (new.shape[2], -1))
        parts = [
            _attend_to_one_prompt(part, states[layer])
            for (states, _), part in zip(groups, grouped.split([rows for _, rows in groups]), strict=True)
        ]
        of_prompt, prompt_weight = (torch.cat(each) for each in zip(*parts, strict=True))
        of_reply, reply_weight = internals.attention_and_weight(grouped, *replies)
        weights = torch.stack([prompt_weight, reply_weight], dim=-1).softmax(-1)
        attended: Tensor = of_prompt * weights[..., :1] + of_reply * weights[..., 1:]
        return attended.to(queries.dtype).flatten(1, 2)

    @torch.no_grad()
    def _run(self, tokens: list[int], positions: list[int], least: int, attend: Attend) -> Tensor:
        """The tokens' last hidden states, from one pass that is padded to `least` tokens."""
        padding = [0] * (least - len(tokens))
        config = self._model.config
        usual = internals.attention_of(config)
        internals.set_attention(config, _ATTENTION)
        try:
            output = self._model.base_model(
                input_ids=torch.tensor([tokens + padding]),
                position_ids=torch.tensor([positions + padding]),
                use_cache=False,
                attend=attend,
                count=len(tokens),
            )
        finally:
            internals.set_attention(config, usual)
        hidden: Tensor = output.last_hidden_state[0, : len(tokens)]
        return hidden

    @torch.no_grad()
    def _head(self, hidden: Tensor) -> Tensor:
        padded = functional.pad(hidden, (0, 0, 0, max(_LEAST_ROWS - len(hidden), 0)))
        logits: Tensor = self._model.get_output_embeddings()(padded)[: len(hidden)]
        return logits


def _attend_in_prompts(pieces: Sequence[_Piece], layer: int, queries: Tensor, new: Tensor) -> Tensor:
    """Store the pieces' keys and values, and attend block by block. Where a block's tokens are absent, it has zeros."""
    sizes = [piece.end - piece.start for piece in pieces]
    attended = []
    for piece, own_queries, own_new in zip(pieces, queries.split(sizes), new.split(sizes, dim=2), strict=True):
        states = piece.states[layer]
        states[:, :, piece.start : piece.end] = own_new
        before = piece.start % _BLOCK
        blocks = functional.pad(own_queries, (0, 0, 0, 0, before, -piece.end % _BLOCK)).split(_BLOCK)
        outputs = []
        for number, block in enumerate(blocks, 1):
            end = piece.start - before + number * _BLOCK
            visible = torch.ones(_BLOCK, end, dtype=torch.bool).tril(end - _BLOCK)
            keys, values = states[:, None, :, :end]
            output = functional.scaled_dot_product_attention(
                block.transpose(0, 1)[None], keys, values, visible, enable_gqa=True
            )
            outputs.append(output[0].transpose(0, 1))
        attended.append(torch.cat(outputs)[before : before + len(own_queries)])
    return torch.cat(attended)


def _attend_to_one_prompt(queries: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """All the rows' queries, given as (rows, heads, queries, size), in one product with the prompt's keys."""
    rows, _, each, _ = queries.shape
    together = functional.pad(queries.transpose(0, 1).flatten(1, 2), (0, 0, 0, -(rows * each) % _LEAST_ROWS))
    outputs = internals.attention_and_weight(together[None], *states[:, None])
    attended, weight = (part[0, :, : rows * each].unflatten(1, (rows, each)).transpose(0, 1) for part in outputs)
    return attended, weight


def _packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: None, *, attend: Attend, count: int, **__: Any
) -> tuple[Tensor, None]:
    """What transformers calls in each layer. Only the first `count` tokens are real."""
    attended = attend(module.layer_idx, query[0, :, :count].transpose(0, 1), torch.cat([key, value])[:, :, :count])
    return functional.pad(attended, (0, 0, 0, 0, 0, query.shape[2] - count))[None], None


AttentionInterface.register(_ATTENTION, _packed_attention)
