"""Replies from a checkpoint that is loaded in this process."""

import asyncio

import torch

from eft.config import SearchConfig
from eft.llm.mutator import Request, Sampling
from eft.models import hardware
from eft.models.generation import Chat, Generator
from eft.models.loading import load_model
from eft.models.thinking import resolve_thinking, template_of
from eft.models.weights import model_folder
from eft.records import Reply
from eft.sandbox.client import Sandbox

_POLL_SECONDS = 0.005
_QUIET_TURNS = 50  # of the event loop; a search needs a handful to get from one reply to its next request


class LocalMutator:
    """Generates replies in batches. It waits until every search is waiting, so that a seed's replies repeat."""

    def __init__(self, config: SearchConfig, weights: str, sandbox: Sandbox) -> None:
        hardware.require_usable_gpus()
        folder = model_folder(weights)
        dtype = torch.bfloat16 if hardware.has_fast_bf16() else torch.float32
        model = load_model(folder, dtype).to(hardware.device()).eval()
        self._chat = Chat(folder, model, config.max_new_tokens, config.thinking)
        self._sandbox = sandbox
        temperature = 1 if config.temperature is None else config.temperature
        self._generator = Generator(model, self._chat.stops, temperature, config.top_p or 1, config.generation_batch)
        thinking = resolve_thinking(template_of(weights) or "", config.thinking)
        self.sampling = Sampling(temperature, config.top_p or 1, thinking, context=self._chat.context)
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
        quiet = 0
        while quiet < _QUIET_TURNS:
            before = len(self._waiting)
            await asyncio.sleep(_POLL_SECONDS if self._sandbox.running else 0)
            quiet = 0 if self._sandbox.running or len(self._waiting) != before else quiet + 1
        waiting = sorted(self._waiting, key=lambda item: (len(item[0].text), item[0].seed))
        self._waiting = []
        prompts = [self._chat.prompt(request.messages) for request, _ in waiting]
        async with self._sandbox.quiet:
            async for row, completion in self._generator.complete(prompts, [request.seed for request, _ in waiting]):
                waiting[row][1].set_result(self._chat.reply(prompts[row], completion))
