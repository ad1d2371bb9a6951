"""A search's record on disk. A reply is saved as it arrives, and its transition when its turn comes."""

import json
from contextlib import suppress
from pathlib import Path

from eft.errors import UserError
from eft.llm.token_cap import prompt_bound
from eft.records import Reply, Transition
from eft.runs import append_line, recover_lines

TRANSITIONS = "transitions.jsonl"


class Journal:
    """The replies and transitions of one task and seed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / TRANSITIONS
        self._pending = folder / "pending.jsonl"
        try:
            rows = recover_lines(self.path)
            self.done = {row["iteration"]: Transition.from_dict(row) for row in rows}
            self.in_format_1 = sum(row["eft_transition"] == 1 for row in rows)  # they come first
            waiting = [row for row in recover_lines(self._pending) if row["attempt"] not in self.done]
            self.replies = {row["attempt"]: Reply(**row["reply"]) for row in waiting}
            # The replies that earlier runs of this command received, each with the bound on its prompt's tokens.
            self.paid = [(done.reply, prompt_bound(done)) for done in self.done.values()]
            self.paid += [(self.replies[row["attempt"]], row["prompt_bound"]) for row in waiting]
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"cannot resume from the journal in {folder}: {error!r}") from None
        self.replayed = len(self.done)

    def save_reply(self, iteration: int, reply: Reply, bound: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        append_line(self._pending, json.dumps({"attempt": iteration, "reply": vars(reply), "prompt_bound": bound}))

    def save(self, transition: Transition) -> None:
        append_line(self.path, transition.to_json())

    def close(self) -> None:
        self._pending.unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove the journal, and its task's and seed's folders if nothing else is in them."""
        self.path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.parent.rmdir()
            self.path.parent.parent.rmdir()
