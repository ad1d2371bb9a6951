"""Makes a search's attempts the turns of conversations."""

from collections.abc import Mapping
from dataclasses import dataclass

from openevolve.database import Program

from eft.conversation import Conversation
from eft.records import Transition

_TEMPLATE_TOKENS = 32  # at most, that a chat template puts around a turn


@dataclass(frozen=True)
class Thread:
    """A conversation that awaits its next turn."""

    id: str
    prompt: Conversation  # that the last transition answered
    last: Transition
    kept: bool
    program: Program  # as it stands now
    longest_reply: int  # in tokens

    def next_turn(self, notes: Mapping[str, str], most_turns: int) -> Conversation | None:
        """The next prompt, or None if it is time to start afresh.

        This rests on the journal alone, so a resumed search ends its conversations at the same turns.
        """
        following = self.prompt.after(self.last, self.kept, notes)
        if len(following.history) >= most_turns or self._context_is_full(following):
            return None
        return following

    def _context_is_full(self, following: Conversation) -> bool:
        """Whether there would be no room for a reply twice as long as the longest so far."""
        reply = self.last.reply
        if reply.refused:
            return True
        if reply.context is None or reply.prompt_tokens is None:
            return reply.finish_reason == "length"  # which may be the context's doing
        answer = following.history[-1].answer.encode(errors="replace")  # no token is shorter than a byte
        answer_tokens = min(len(answer), reply.completion_tokens or len(answer))
        result_tokens = len(following.user.encode(errors="replace")) + _TEMPLATE_TOKENS
        return reply.prompt_tokens + answer_tokens + result_tokens + 2 * self.longest_reply > reply.context
