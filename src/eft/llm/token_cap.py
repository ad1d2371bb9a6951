"""A cap on tokens that a search cannot pass."""

import asyncio
import math
from dataclasses import replace
from functools import partial

from eft.config import MutatorConfig
from eft.errors import UserError
from eft.llm.mutator import Mutator, Request, Sampling
from eft.records import Reply, Transition, prompt_text
from eft.runs import append_line, recover_lines

_CHAT_TEMPLATE_TOKENS = 32
_WASTED = ".wasted_tokens.jsonl"  # a line for each request that gave no reply


def prompt_bound(prompt: Request | Transition) -> int:
    """The most tokens that a prompt can have: no token is shorter than a byte."""
    text = prompt_text(prompt.system, prompt.history, prompt.user)
    return len(text.encode(errors="replace")) + _CHAT_TEMPLATE_TOKENS * (1 + len(prompt.history))


def tokens_to_charge(reply: Reply, prompt: int, max_new_tokens: int) -> int:
    """A reply's tokens, or the worst case where the server does not count them. `prompt` is the prompt's bound."""
    if reply.prompt_tokens is None or reply.completion_tokens is None:
        return prompt + max_new_tokens
    return reply.prompt_tokens + reply.completion_tokens


class Capped:
    """Sends a request only while the worst case of all those in flight stays within the cap, if there is one."""

    def __init__(self, mutator: Mutator, config: MutatorConfig, spent: int = 0) -> None:
        self._mutator = mutator
        self._cap = config.token_cap or math.inf
        self._max_new_tokens = config.max_new_tokens
        self._wasted = config.out / _WASTED
        self._spent = spent + sum(recover_lines(self._wasted))
        self._reserved = 0
        self._changed = asyncio.Condition()

    @property
    def sampling(self) -> Sampling | None:
        return self._mutator.sampling

    def charge(self, reply: Reply, prompt: int) -> None:
        self._spent += tokens_to_charge(reply, prompt, self._max_new_tokens)

    async def reply(self, request: Request) -> Reply:
        prompt = prompt_bound(request)
        worst = prompt + self._max_new_tokens
        async with self._changed:
            await self._changed.wait_for(lambda: not self._reserved or self._has_room_for(worst))
        self._stop_without_room_for(worst)
        self._reserved += worst
        reply = await self._mutator.reply(replace(request, on_waste=partial(self._charge_waste, worst)))
        async with self._changed:  # nothing is awaited from here until the reply is journalled
            self._reserved -= worst
            self.charge(reply, prompt)
            self._changed.notify_all()
        return reply

    def _charge_waste(self, worst: int, tokens: int | None) -> None:
        """Count a request that gave no reply, and stop unless there is still room to send it again."""
        tokens = worst if tokens is None else tokens
        if tokens:
            self._spent += tokens
            append_line(self._wasted, str(tokens))
        self._stop_without_room_for(0)

    def _has_room_for(self, tokens: int) -> bool:
        return bool(self._spent + self._reserved + tokens <= self._cap)

    def _stop_without_room_for(self, tokens: int) -> None:
        if not self._has_room_for(tokens):
            raise UserError(
                f"stopped at {self._spent:,} tokens, since one more reply could pass token_cap={self._cap}; "
                "raise it, and the same command resumes"
            )
