"""What is kept in memory of a transition while data is prepared."""

import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from eft.data.noise import Scores
from eft.data.spill import Spilled
from eft.records import Label, Transition


@dataclass(slots=True)
class Entry:
    """One transition, apart from its text, which waits on disk."""

    key: str  # of the id, prompt and reply: copies of one transition share it
    content: str  # of the prompt and reply alone
    id: str
    id_scope: str
    parent_id: str | None
    iteration: int | None
    conversation: str | None  # the id of its first turn
    task: str
    run: str
    run_name: str  # for the rows; it does not depend on where the log lies
    domain: str
    scaffold: str
    source: str
    mode: str  # diff or rewrite
    label: Label
    outcome: str  # its label, or broken or cut_off
    dropped: str | None
    can_be_negative: bool  # it is dropped as a failure, and the failure is its reply's
    has_programs: bool
    parent_program: int | None  # a hash of the code
    child_program: int | None
    parent_score: float | None  # None unless the program works
    child_score: float | None
    is_repair: bool  # a working child of a broken parent
    scores: Scores | None
    text: Spilled  # as `sample_texts` orders it
    transition: Spilled | None  # pickled, and only where a later pass needs the programs
    on_best_lineage: bool = False
    quality: float | None = None  # the share of its task's working children that score no higher
    is_renamed: bool = False
    split: str = "train"

    @property
    def gain(self) -> float | None:
        """The change in score, relative to the parent's. Any change from 0 is infinite."""
        if self.parent_score is None or self.child_score is None:
            return None
        change = self.child_score - self.parent_score
        if self.parent_score == 0:
            return math.copysign(math.inf, change) if change else 0.0
        return change / abs(self.parent_score)

    @property
    def conversation_name(self) -> str | None:
        """Equal for the turns of one conversation, and for no others."""
        return None if self.conversation is None else f"{self.run_name}:{self.conversation}"

    @property
    def prompt_bytes(self) -> int:
        return sum(self.text.sizes[:-2])

    @property
    def reply_bytes(self) -> int:
        return sum(self.text.sizes[-2:])

    def read_transition(self) -> Transition:
        assert self.transition is not None
        transition: Transition = pickle.loads(self.transition.read()[0])  # this command's first pass wrote it
        return transition

    def in_time(self) -> tuple[int, str]:
        """A sort key for the order in which a run made its attempts."""
        return self.iteration or 0, self.key


def group[Key: Hashable](entries: Iterable[Entry], key: Callable[[Entry], Key]) -> dict[Key, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def by_conversation(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The turns of each conversation together, and each single turn alone."""
    return list(group(entries, lambda entry: entry.conversation_name or entry.key).values())
