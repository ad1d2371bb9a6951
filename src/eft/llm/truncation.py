"""Notices when a server has silently cut a prompt to fit its context, as Ollama does."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace

from eft.llm.mutator import Request

_MOST_BYTES_PER_TOKEN = 5  # with runs of white space as one byte, code and prose take about 3 to 4.5
_PADDING = "\n" + " ".join(map(str, range(100)))  # at least 100 tokens
_SMALL_CHANGE = 50  # tokens

CountTokens = Callable[[Request], Awaitable[int | None]]  # the server's count for a prompt, if it takes the prompt


class CutDetector:
    """A count of prompt tokens that looks too low is tested: does it grow when the prompt does?"""

    def __init__(self, count: CountTokens, trivial: Request, tell: Callable[[str], None]) -> None:
        self._count = count
        self._trivial = trivial
        self._tell = tell
        self._longest_whole = 0.0  # bytes of the longest prompt that passed the test
        self._sizes: dict[int, int] = {}  # the bytes of the first prompt that got each count
        self._cut_to: set[int] = set()
        self._testing = asyncio.Lock()

    async def was_cut(self, request: Request, counted: int | None) -> bool:
        if not counted:
            return False
        size = len(" ".join(request.text.split()).encode(errors="replace"))
        same_count_for_another_size = abs(self._sizes.setdefault(counted, size) - size) > size / 10
        if size < _MOST_BYTES_PER_TOKEN * counted and not same_count_for_another_size and counted not in self._cut_to:
            return False
        async with self._testing:
            if size > self._longest_whole and counted not in self._cut_to:
                await self._test(request, size, counted)
        return size > self._longest_whole and counted in self._cut_to

    async def _test(self, request: Request, size: int, counted: int) -> None:
        # A new beginning, since some servers leave what they have cached out of the count.
        longer = replace(request, system=f"{secrets.token_hex(4)} {request.system}", user=request.user + _PADDING)
        grown = await self._count(longer)
        if grown is None or grown > counted + _SMALL_CHANGE:
            self._longest_whole = size
        elif (await self._count(self._trivial) or grown) >= grown:
            self._tell(f"The server counts {grown} tokens for any prompt, so a prompt that it cuts would go unnoticed.")
            self._longest_whole = float("inf")
        else:
            self._cut_to.add(counted)
