"""What the search asks of whatever writes its children."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from eft.records import Reply, Turn, chat_messages, prompt_text

# Told of a request that gave no reply, with the tokens that it used, or None if that is not known.
OnWaste = Callable[[int | None], None]


def ignore_waste(tokens: int | None) -> None:
    pass


@dataclass(frozen=True)
class Request:
    """A prompt, and the seed to sample its reply with."""

    system: str
    user: str
    seed: int
    rewrite: bool = False
    on_waste: OnWaste = ignore_waste
    history: tuple[Turn, ...] = ()  # in a conversation, the turns between `system` and `user`

    @property
    def messages(self) -> list[dict[str, str]]:
        return chat_messages(self.system, self.history, self.user)

    @property
    def text(self) -> str:
        return prompt_text(self.system, self.history, self.user)


@dataclass(frozen=True)
class Sampling:
    """How a model's replies are drawn, with every default resolved. None stands for a server's own choice."""

    temperature: float | None
    top_p: float | None
    thinking: bool | None
    top_k: int | None = 0  # no limit
    min_p: float | None = 0
    presence_penalty: float | None = 0
    frequency_penalty: float | None = 0
    repetition_penalty: float | None = 1
    context: int | None = None  # tokens of prompt and reply together
    other_fields: dict[str, Any] = field(default_factory=dict)  # that the user added to each request
    answered_by: str | None = None  # the model, as a server names it in its replies


class Mutator(Protocol):
    """Whatever answers a search's prompts: a server, a loaded model or a script."""

    async def reply(self, request: Request) -> Reply: ...

    @property
    def sampling(self) -> Sampling | None:
        """How replies are drawn, or None if no model draws them."""
