"""What the search asks of whatever writes its children."""

from dataclasses import dataclass
from typing import Protocol

from eft.records import Reply


@dataclass(frozen=True)
class Request:
    system: str
    user: str
    seed: int
    rewrite: bool

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system}, {"role": "user", "content": self.user}]


class Mutator(Protocol):
    async def reply(self, request: Request) -> Reply: ...
