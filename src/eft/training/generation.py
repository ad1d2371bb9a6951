"""Replies from a checkpoint in this process, generated in batches."""

import asyncio
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, TopPLogitsWarper

from eft.config import Searching
from eft.prompts import OPEN_THINK
from eft.records import Reply
from eft.sandbox.client import Sandbox
from eft.search.mutator import Request
from eft.training import hardware
from eft.training.chat import generation_prompt, load_tokenizer, stop_tokens
from eft.training.models import load_model, model_folder

_QUIET_SECONDS = 0.02


class Generator:
    def __init__(
        self, weights: str, temperature: float, top_p: float, max_new_tokens: int, thinking: bool | None
    ) -> None:
        folder = model_folder(weights)
        self._temperature, self._top_p = temperature, TopPLogitsWarper(top_p)
        self._max_new_tokens, self._thinking = max_new_tokens, thinking
        self._tokenizer = load_tokenizer(folder)
        dtype = torch.bfloat16 if hardware.has_fast_bf16() else torch.float32
        self._model = load_model(folder, dtype).to(hardware.device()).eval()
        self._stops = stop_tokens(self._tokenizer, self._model.generation_config.eos_token_id)
        # The checkpoint's own penalties and top-k would make two models' sampling differ.
        self._model.generation_config = GenerationConfig(eos_token_id=self._stops, pad_token_id=self._stops[0])

    def replies(self, requests: list[Request]) -> list[Reply]:
        texts = [generation_prompt(self._tokenizer, request.messages, self._thinking) for request in requests]
        prompts = self._tokenizer(texts, add_special_tokens=False)["input_ids"]
        context = self._model.config.max_position_embeddings
        fitting = [row for row, prompt in enumerate(prompts) if len(prompt) < context]
        replies = [Reply("", finish_reason="prompt_too_long", prompt_tokens=len(prompt)) for prompt in prompts]
        if fitting:
            room = min(self._max_new_tokens, context - max(len(prompts[row]) for row in fitting))
            outputs = self._generate([prompts[row] for row in fitting], [requests[row].seed for row in fitting], room)
            for row, tokens in zip(fitting, outputs, strict=True):
                replies[row] = self._reply(texts[row], len(prompts[row]), tokens)
        return replies

    def _generate(self, prompts: list[list[int]], seeds: list[int], max_new_tokens: int) -> list[list[int]]:
        width, device = max(map(len, prompts)), hardware.device()
        ids = torch.tensor([[self._stops[0]] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
        streams = [torch.Generator().manual_seed(seed) for seed in seeds]

        def sample(previous: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Draw each row's token from its own stream, and leave only that for the greedy search to take."""
            cumulative = self._top_p(previous, scores / self._temperature).softmax(-1).cumsum(-1)
            draws = torch.stack([1 - torch.rand(1, generator=stream) for stream in streams]).to(device)
            tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
            return torch.zeros_like(scores).scatter_(1, tokens, 1.0)

        processors = LogitsProcessorList([sample] if self._temperature else [])
        output: Any = self._model.generate(
            ids, attention_mask=mask, max_new_tokens=max_new_tokens, logits_processor=processors, use_cache=True
        )
        return list(output[:, width:].tolist())

    def _reply(self, prompt: str, prompt_tokens: int, tokens: list[int]) -> Reply:
        end = next((place for place, token in enumerate(tokens) if token in self._stops), None)
        # With thinking on, the prompt has already opened the think block.
        text = OPEN_THINK * prompt.rstrip().endswith(OPEN_THINK) + self._tokenizer.decode(tokens[:end])
        reason, used = ("length", len(tokens)) if end is None else ("stop", end + 1)
        return Reply(text, finish_reason=reason, prompt_tokens=prompt_tokens, completion_tokens=used)


class LocalMutator:
    """Waits until every search is waiting for it, so that the batches, and with them a seed's replies, repeat."""

    def __init__(self, config: Searching, weights: str, sandbox: Sandbox) -> None:
        self._generator = Generator(weights, config.temperature, config.top_p, config.max_new_tokens, config.thinking)
        self._batch, self._sandbox = config.generation_batch, sandbox
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._round = asyncio.Lock()

    async def reply(self, request: Request) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if len(self._waiting) == 1:  # the first to wait serves the next round
            async with self._round:
                await self._serve_round()
        return await future

    async def _serve_round(self) -> None:
        seen = -1
        while self._sandbox.running or len(self._waiting) != seen:
            seen = -1 if self._sandbox.running else len(self._waiting)
            await asyncio.sleep(_QUIET_SECONDS)
        waiting = sorted(self._waiting, key=lambda item: (len(item[0].system + item[0].user), item[0].seed))
        self._waiting = []
        for start in range(0, len(waiting), self._batch):
            requests, futures = zip(*waiting[start : start + self._batch], strict=True)
            replies = await asyncio.to_thread(self._generator.replies, list(requests))
            for future, reply in zip(futures, replies, strict=True):
                future.set_result(reply)
