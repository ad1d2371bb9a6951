"""Replies from a checkpoint that is loaded in this process."""

import asyncio
import math
from dataclasses import dataclass, field

import torch

from eft.config import MutatorConfig
from eft.llm.mutator import Request, Sampling
from eft.models import hardware
from eft.models.generation import Chat, Generator
from eft.models.loading import load_model
from eft.models.thinking import resolve_thinking, template_of
from eft.models.weights import model_folder
from eft.records import Reply
from eft.sandbox import position
from eft.sandbox.client import Sandbox

_POLL_SECONDS = 0.005
_QUIET_TURNS = 50  # of the event loop; a search needs a handful to get from one reply to its next request


@dataclass
class _Group:
    """Searches whose prompts are generated together."""

    searches: list[str] = field(default_factory=list)
    waiting: list[tuple[Request, asyncio.Future[Reply]]] = field(default_factory=list)
    round: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_begun: bool = False


class LocalMutator:
    """Generates replies in batches, for one group of searches while the candidates of the others run.

    A batch's rounding depends on what is in it. So a group waits until each of its searches is waiting: its batches
    then do not depend on how long anything took, and a seed's replies repeat.
    """

    starts_together = True  # the searches must, or the groups would depend on which came first

    def __init__(self, config: MutatorConfig, weights: str, sandbox: Sandbox) -> None:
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
        # A cap on tokens holds requests back until any other has its reply, which would tie groups to the clock.
        self._group_size = math.inf if config.token_cap else config.generation_batch  # in requests
        self._groups: dict[str, _Group] = {}  # by search
        self._newest = _Group()
        self._model_in_use = asyncio.Lock()

    async def reply(self, request: Request) -> Reply:
        group = self._group_of(position.current().search)
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        group.waiting.append((request, future))
        if len(group.waiting) == 1:  # the first to wait serves the next round
            async with group.round:
                await self._wait_for_every_search(group)
                await self._serve_round(group)
        return await future

    def _group_of(self, search: str) -> _Group:
        """Searches make their first requests one after another, and join a group while it fits one batch."""
        if search not in self._groups:
            members = len(self._newest.searches)
            is_full = len(self._newest.waiting) * (members + 1) > self._group_size * max(members, 1)
            if is_full or (self._newest.has_begun and self._group_size < math.inf):
                self._newest = _Group()
            self._newest.searches.append(search)
            self._groups[search] = self._newest
        return self._groups[search]

    async def _wait_for_every_search(self, group: _Group) -> None:
        def is_scoring() -> bool:
            return any(self._sandbox.running[search] for search in group.searches)

        quiet = 0
        while quiet < _QUIET_TURNS:
            before = len(group.waiting)
            await asyncio.sleep(_POLL_SECONDS if is_scoring() else 0)
            quiet = 0 if is_scoring() or len(group.waiting) != before else quiet + 1

    async def _serve_round(self, group: _Group) -> None:
        waiting = sorted(group.waiting, key=lambda item: (len(item[0].text), item[0].seed))
        group.waiting = []
        group.has_begun = True
        async with self._model_in_use, self._sandbox.generating(on_cpu=hardware.device().type == "cpu"):
            prompts = [self._chat.prompt(request.messages) for request, _ in waiting]
            async for row, completion in self._generator.complete(prompts, [request.seed for request, _ in waiting]):
                waiting[row][1].set_result(self._chat.reply(prompts[row], completion))
