"""Counts the free cores of the nodes. What runs when on a node is decided there."""

import asyncio
import heapq
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import count
from typing import Protocol

from eft.errors import UserError


class HasSlots(Protocol):
    slots: int
    has_gpu: bool


class NodePool[Node: HasSlots]:
    """A semaphore over the cores of nodes that come and go. The lowest rank is served first."""

    def __init__(self) -> None:
        self._taken: dict[Node, int] = {}
        self._homes: dict[str, Node] = {}  # of the tasks that keep to one node
        self._waiting: list[tuple[int, int, asyncio.Future[Node]]] = []
        self._order = count()
        self._failure: str | None = None

    @property
    def nodes(self) -> list[Node]:
        return list(self._taken)

    def add(self, node: Node) -> None:
        self._taken[node] = 0
        self._hand_out()

    def remove(self, node: Node) -> None:
        del self._taken[node]
        self._homes = {task: home for task, home in self._homes.items() if home is not node}

    def fail(self, reason: str) -> None:
        """No node will come, so nothing may wait for one."""
        self._failure = reason
        self._hand_out()

    @asynccontextmanager
    async def any_node(self, rank: int) -> AsyncIterator[Node]:
        """Hold a free core, on the node that is least busy."""
        granted: asyncio.Future[Node] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._order), granted))
        self._hand_out()
        try:
            yield await granted
        finally:
            if granted.done() and not granted.cancelled() and not granted.exception():
                self._give_back(granted.result())

    @asynccontextmanager
    async def home_of(self, task: str, needs_gpu: bool) -> AsyncIterator[Node]:
        """The node on which all of this task's jobs run while it lives. They queue there, and hold no core here."""
        while task not in self._homes:
            if self._taken:
                tasks = Counter(self._homes.values())
                self._homes[task] = min(_able(self._taken, needs_gpu), key=lambda node: tasks[node] / node.slots)
            else:
                async with self.any_node(rank=0):
                    pass
        yield self._homes[task]

    def _give_back(self, node: Node) -> None:
        if node in self._taken:
            self._taken[node] -= 1
            self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting:
            node = min(self._taken, key=lambda node: self._taken[node] / node.slots, default=None)
            if not self._failure and (node is None or self._taken[node] == node.slots):
                return
            granted = heapq.heappop(self._waiting)[2]
            if granted.cancelled():
                continue
            if self._failure or node is None:
                granted.set_exception(UserError(self._failure))
            else:
                self._taken[node] += 1
                granted.set_result(node)


def _able[Node: HasSlots](nodes: Iterable[Node], needs_gpu: bool) -> list[Node]:
    """With no GPU anywhere, such a job fails as it would on one machine."""
    return [node for node in nodes if needs_gpu and node.has_gpu] or list(nodes)
