"""Fixed prompts, drawn by seed from finished searches across their tasks and stages of progress."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from openevolve.database import Program

from eft.config import SearchSettings
from eft.errors import UserError
from eft.identity import digest
from eft.interleaving import in_turn
from eft.records import Transition, chat_messages, is_broken, score
from eft.search.attempt import Proposal
from eft.search.journal import read_at
from eft.search.past_searches import PastSearches
from eft.search.per_task import asks_for_a_rewrite, edit_mode
from eft.search.population import INITIAL_ID
from eft.tasks.task import Task

STAGES = ("early", "middle", "late")  # the thirds of a search
# Without these floors, a parent that is the best program, or searches that hardly moved, would magnify every gain.
_LEAST_ROOM = 0.1  # of the searches' progress
_LEAST_PROGRESS = 0.01  # of the start's score


@dataclass(frozen=True)
class ScoreSpan:
    """Where the searches of a task started, and the best score that any of them reached."""

    start: float
    best: float
    typical_gain: float | None  # the median rise in score of their Imp children, if they had any

    def room_above(self, parent: float) -> float:
        progress = max(self.best - self.start, _LEAST_PROGRESS * abs(self.start)) or 1.0
        return max(self.best - parent, _LEAST_ROOM * progress)


@dataclass(frozen=True)
class PromptPlace:
    """Where a prompt is in a journal."""

    id: str  # a hash of its task, text and parent
    task: str
    stage: str
    searches: PastSearches
    journal: Path
    offset: int  # in bytes
    parent_range: tuple[float, float] | None  # of the parent's scores, if they were noisy


@dataclass(frozen=True)
class FixedPrompt:
    """A prompt that a search once asked, with all that is needed to score another reply to it."""

    id: str
    task: Task
    stage: str
    proposal: Proposal  # the text, and the parent's code and metrics
    settings: SearchSettings
    room: float  # the way from the parent's score to the best that the searches reached

    @property
    def messages(self) -> list[dict[str, str]]:
        return chat_messages(self.proposal.system, self.proposal.history, self.proposal.user)


def scaled_gain(transition: Transition, room: float) -> float:
    """A child's gain over its parent, on a scale that tasks share. Any child but an Imp gains 0.

    It is log(1 + rise in score / `room`): a small gain is the share of the prompt's room that it took, and a very
    large one does not outweigh all other tasks.
    """
    if transition.outcome != "imp":
        return 0.0
    return math.log1p(max(transition.delta or 0.0, 0.0) / room)


class DrawnPrompts:
    """Prompts in a seeded order that takes the tasks in turn, and each task's stages in turn.

    A prompt counts once however often it was asked, and only if its parent works. A task's prompts depend on the
    seed and on its own journals' content alone, and a larger `per_task` only adds to them. Their text stays on disk.
    """

    def __init__(
        self, searches: Sequence[PastSearches], tasks: Iterable[Task], seed: int, per_task: int | None = None
    ) -> None:
        self.tasks = {task.name: task for task in tasks}
        self.spans: dict[str, ScoreSpan] = {}
        self.sources: dict[str, str] = {}  # for each task, a hash of all that its prompts and their scores come from
        by_task = []
        for name in sorted(self.tasks):
            places, self.spans[name] = _read_task(searches, name)
            staged = sorted((place.id, place.stage) for place in places)
            self.sources[name] = digest(self.tasks[name].version, vars(self.spans[name]), staged)
            by_stage = defaultdict(list)
            for place in sorted(places, key=lambda place: digest(seed, place.id)):
                by_stage[place.stage].append(place)
            by_task.append(in_turn(by_stage[stage] for stage in STAGES)[:per_task])
        self.places = in_turn(by_task)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[FixedPrompt]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> FixedPrompt:
        place = self.places[index]
        task = self.tasks[place.task]
        asked = read_at(place.journal, place.offset)
        assert asked.parent_code is not None
        assert asked.iteration is not None
        parent_id = asked.parent_id or INITIAL_ID
        parent = Program(parent_id, asked.parent_code, language=task.language, metrics=dict(asked.parent_metrics))
        proposal = Proposal(
            iteration=asked.iteration,
            parent=parent,
            parent_id=parent_id,
            rewrite=asked_for_a_rewrite(asked, place.searches, task),
            system=asked.system,
            user=asked.user,
            parent_range=place.parent_range,
            history=asked.history,
        )
        room = self.spans[place.task].room_above(proposal.parent_evaluation.score)
        return FixedPrompt(place.id, task, place.stage, proposal, place.searches.search, room)

    @property
    def digest(self) -> str:
        """A hash of the prompts in their order, and of how replies to them are scored."""
        return digest([place.id for place in self.places], self.sources)


def _read_task(searches: Sequence[PastSearches], task: str) -> tuple[list[PromptPlace], ScoreSpan]:
    """The task's distinct prompts, each at the earliest stage that asked it, and the span of its scores."""
    places: dict[str, PromptPlace] = {}
    starts = []
    rises = []
    best = -math.inf
    for each in searches:
        for journal, attempts in each.journals(task):
            ranges: dict[str, tuple[float, float] | None] = {}  # by attempt
            for number, (offset, asked) in enumerate(_lines(journal, attempts)):
                ranges[asked.id] = asked.score_range
                parent_score = score(asked.parent_metrics)
                if parent_score is None or is_broken(asked.parent_metrics):
                    continue
                if number == 0:
                    starts.append(parent_score)
                best = max(best, parent_score)
                if asked.outcome == "imp" and asked.delta:
                    rises.append(asked.delta)
                    best = max(best, parent_score + asked.delta)
                key = digest(task, asked.messages, asked.parent_code)[:16]
                stage = STAGES[number * len(STAGES) // attempts]
                if key not in places or STAGES.index(stage) < STAGES.index(places[key].stage):
                    places[key] = PromptPlace(
                        key, task, stage, each, journal, offset, ranges.get(asked.parent_id or "")
                    )
    return list(places.values()), ScoreSpan(min(starts), best, median(rises) if rises else None)


def _lines(journal: Path, attempts: int) -> Iterator[tuple[int, Transition]]:
    """A finished search's transitions one by one, each with its offset."""
    if not journal.is_file():
        raise UserError(f"{journal} is missing, so its prompts cannot be drawn")
    with journal.open("rb") as file:
        for number in range(1, attempts + 1):
            offset = file.tell()
            try:
                transition = Transition.from_dict(json.loads(file.readline()))
            except (KeyError, TypeError, ValueError):
                raise UserError(f"{journal}, line {number} is missing or damaged") from None
            yield offset, transition


def asked_for_a_rewrite(asked: Transition, searches: PastSearches, task: Task) -> bool:
    """Whether a past attempt asked for a whole program, which its journal does not record."""
    settings = searches.search
    together = settings.turns * settings.in_flight if asked.conversation else searches.settings.get("rollouts", 1)
    return asks_for_a_rewrite(edit_mode(settings, task), int(asked.conversation or asked.id), together)
