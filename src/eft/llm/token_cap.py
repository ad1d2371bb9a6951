"""A cap on tokens that a search cannot pass."""

import asyncio

from eft.errors import UserError
from eft.llm.mutator import Mutator, Request
from eft.records import Reply

_CHAT_TEMPLATE_TOKENS = 32


def prompt_bound(system: str, user: str) -> int:
    """In tokens, of which none is shorter than a byte."""
    return len((system + user).encode(errors="replace")) + _CHAT_TEMPLATE_TOKENS


class Capped:
    """Sends a request only while the worst case of all those in flight stays within the cap."""

    def __init__(self, mutator: Mutator, cap: int, max_new_tokens: int) -> None:
        self._mutator, self._cap, self._max_new_tokens = mutator, cap, max_new_tokens
        self._spent = self._reserved = 0
        self._changed = asyncio.Condition()

    def charge(self, reply: Reply, prompt: int) -> None:
        """Where the server does not count, assume the worst. `prompt` is the prompt's bound."""
        counted = reply.prompt_tokens is not None and reply.completion_tokens is not None
        used = (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        self._spent += used if counted else prompt + self._max_new_tokens

    async def reply(self, request: Request) -> Reply:
        prompt = prompt_bound(request.system, request.user)
        worst = prompt + self._max_new_tokens
        async with self._changed:
            await self._changed.wait_for(
                lambda: not self._reserved or self._spent + self._reserved + worst <= self._cap
            )
        if self._spent + worst > self._cap:
            raise UserError(
                f"stopped at {self._spent:,} tokens, since one more reply could pass token_cap={self._cap}; "
                "raise it, and the same command resumes"
            )
        self._reserved += worst
        reply = await self._mutator.reply(request)
        async with self._changed:  # nothing is awaited from here until the reply is journalled
            self._reserved -= worst
            self.charge(reply, prompt)
            self._changed.notify_all()
        return reply
