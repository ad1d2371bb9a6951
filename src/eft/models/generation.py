"""Samples replies from a loaded model, in batches."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from eft.models import hardware
from eft.models.chat import generation_prompt, load_tokenizer, stop_tokens
from eft.models.memory import cache_bytes_per_token
from eft.models.packed_batch import PackedBatch, can_pack
from eft.models.prompt_cache import PromptCache
from eft.prompts import OPEN_THINK
from eft.records import Reply

_CACHE_SHARE = 0.4  # of the memory, should every row of a batch run to its limit
_PROMPT_CACHE_SHARE = 0.1  # of the memory, for recent prompts
_LIKELIEST = 256  # tokens, among which top-p nearly always ends


@dataclass(frozen=True)
class Prompt:
    """A prompt as one model's tokens."""

    tokens: tuple[int, ...]
    room: int  # for the reply, in tokens; none if the prompt fills the context
    thinking: bool  # it has opened the think block


@dataclass(frozen=True)
class Completion:
    """The tokens that were drawn for a prompt."""

    tokens: list[int] = field(default_factory=list)  # with the one that ends the turn
    log_probs: list[float] = field(default_factory=list)  # under the distribution that each was drawn from


class Chat:
    """Turns a search's requests into one model's tokens, and its tokens back into replies."""

    def __init__(
        self, folder: Path, model: Any, max_new_tokens: int, thinking: bool | None, context: int | None = None
    ):
        self._tokenizer = load_tokenizer(folder)
        self._max_new_tokens = max_new_tokens
        self._thinking = thinking
        self.context: int = min(filter(None, [context, model.config.max_position_embeddings]))
        self.stops = stop_tokens(self._tokenizer, model.generation_config.eos_token_id)

    def prompt(self, messages: list[dict[str, str]]) -> Prompt:
        text = generation_prompt(self._tokenizer, messages, self._thinking)
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        room = max(min(self._max_new_tokens, self.context - len(tokens)), 0)
        return Prompt(tuple(tokens), room, text.rstrip().endswith(OPEN_THINK))

    def reply(self, prompt: Prompt, completion: Completion) -> Reply:
        tokens = completion.tokens
        if not tokens:
            return Reply("", finish_reason="prompt_too_long", prompt_tokens=len(prompt.tokens))
        stopped = tokens[-1] in self.stops
        text = self._tokenizer.decode(tokens[:-1] if stopped else tokens)
        if prompt.thinking:
            text = OPEN_THINK + text
        return Reply(text, "", "stop" if stopped else "length", len(prompt.tokens), len(tokens))


class Generator:
    """Draws completions from a loaded model.

    Only temperature and top-p apply. A checkpoint's own penalties would make two models' draws differ.
    """

    def __init__(
        self, model: Any, stops: Sequence[int], temperature: float, top_p: float, batch: int, learning: bool = False
    ) -> None:
        """A model that is `learning` has other weights at each call of `complete`."""
        self._model = model
        self._stops = stops
        self._batch = batch
        self._temperature = temperature
        self._top_p = top_p
        self._learning = learning
        # From the whole memory and not from what is free, so that the batches are the same each time.
        per_token = cache_bytes_per_token(model.config, model.dtype)
        memory = hardware.memory_per_rank()[1]
        self._cache_tokens = int(_CACHE_SHARE * memory / per_token)
        self._recent_prompts = PromptCache(_PROMPT_CACHE_SHARE * memory)

    async def complete(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> AsyncIterator[tuple[int, Completion]]:
        """Each prompt's number and completion, as soon as it ends."""
        for row in (row for row, prompt in enumerate(prompts) if not prompt.room):
            yield row, Completion()
        fitting = [row for row, prompt in enumerate(prompts) if prompt.room]
        longest = max((len(prompts[row].tokens) + prompts[row].room for row in fitting), default=1)
        size = max(min(self._batch, self._cache_tokens // longest), 1)
        for start in range(0, len(fitting), size):
            rows = fitting[start : start + size]
            streams = {row: torch.Generator().manual_seed(seeds[row]) for row in rows}
            completions = {row: Completion() for row in rows}
            batch = self._start([prompts[row].tokens for row in rows])
            while rows:
                tokens, log_probs = self._draw(batch.logits, [streams[row] for row in rows])
                going = []
                for place, (row, token) in enumerate(zip(rows, tokens, strict=True)):
                    completions[row].tokens.append(token)
                    completions[row].log_probs.append(log_probs[place])
                    if token in self._stops or len(completions[row].tokens) == prompts[row].room:
                        yield row, completions[row]
                    else:
                        going.append(place)
                await asyncio.sleep(0)  # lets the completions so far be scored meanwhile
                if rows := [rows[place] for place in going]:
                    batch.advance(tokens, going)
        if self._learning:
            self._recent_prompts.clear()

    def _start(self, prompts: Sequence[tuple[int, ...]]) -> "PackedBatch | _PaddedBatch":
        if can_pack(self._model):
            return PackedBatch(self._model, prompts, self._recent_prompts)
        return _PaddedBatch(self._model, prompts)

    def _draw(self, logits: torch.Tensor, streams: list[torch.Generator]) -> tuple[list[int], list[float]]:
        """Draw each row's next token from its own random stream, so that it does not depend on the other rows."""
        if not self._temperature:
            return logits.argmax(-1).tolist(), [0.0] * len(logits)
        chances = (logits.float() / self._temperature).softmax(-1)
        if self._top_p < 1:
            chances *= chances >= _least_chance_kept(chances, self._top_p)
        cumulative = chances.cumsum(-1)
        draws = torch.stack([1 - torch.rand(1, generator=stream) for stream in streams]).to(logits.device)
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        return tokens[:, 0].tolist(), (chances.gather(1, tokens) / cumulative[:, -1:])[:, 0].log().tolist()


def _least_chance_kept(chances: torch.Tensor, top_p: float) -> torch.Tensor:
    """Each row's chance of the token with which the likeliest ones reach `top_p`. Sorting all of them is slow."""

    def among(descending: torch.Tensor) -> torch.Tensor:
        short_of_it = (descending[:, :-1].cumsum(-1) < top_p).sum(-1, keepdim=True)
        return descending.gather(1, short_of_it)

    likeliest = chances.topk(min(_LIKELIEST, chances.shape[1])).values
    least = among(likeliest)
    spread_out = likeliest.cumsum(-1)[:, -1] < top_p
    least[spread_out] = among(chances[spread_out].sort(descending=True).values)
    return least


class _PaddedBatch:
    """Rows being generated, padded on the left. A prompt that several of them share is computed once."""

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]]) -> None:
        distinct = list(dict.fromkeys(prompts))
        width = max(map(len, distinct))
        device = hardware.device()
        ids = torch.tensor([(0,) * (width - len(tokens)) + tokens for tokens in distinct], device=device)
        self._mask = torch.tensor(
            [[0] * (width - len(tokens)) + [1] * len(tokens) for tokens in distinct], device=device
        )
        self._model = model
        self._cache = None
        self._forward(ids)
        self._select([distinct.index(prompt) for prompt in prompts])

    def advance(self, tokens: list[int], going: list[int]) -> None:
        if len(going) < len(tokens):
            self._select(going)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._forward(self._mask.new_tensor([[tokens[place]] for place in going]))

    @torch.no_grad()
    def _forward(self, ids: torch.Tensor) -> None:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = self._model(
            input_ids=ids,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self.logits = output.logits[:, -1]
        self._cache = output.cache

    def _select(self, rows: list[int]) -> None:
        index = self._mask.new_tensor(rows)
        self.logits = self.logits[index]
        self._mask = self._mask[index]
        assert self._cache is not None
        self._cache.reorder_cache(index)
