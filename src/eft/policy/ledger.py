"""One agent's budget on one environment: what it has submitted, and what that cost."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from eft.machine import write_files
from eft.policy.snapshots import read_policy, snapshot_id
from eft.runs import append_line, recover_lines
from eft.sandbox.client import Sandbox
from eft.tasks.gym.arena import Files, Played, play, seeds
from eft.tasks.task import Task


class BadSubmission(Exception):
    """A malformed submission, which costs nothing."""


@dataclass(frozen=True)
class Submission:
    """One policy that was submitted, and how it played."""

    index: int
    snapshot: str
    cases: Sequence[int]
    played: Played
    parent: int | None  # the submission that it was edited from
    attempt: int | None  # of the search loop


class Ledger:
    """Plays an agent's submissions, and keeps the account of its episodes on disk.

    A submission is charged by the line that records its result, so a kill neither refunds nor wastes episodes.
    """

    def __init__(self, task: Task, seed: int, out: Path, budget: int, sandbox: Sandbox) -> None:
        assert task.environment is not None
        self.task = task
        self.seed = seed
        self.budget = budget
        self.sandbox = sandbox
        self.environment = task.environment
        self.folder = out / task.name / f"seed-{seed}"
        self.on_charge: Callable[[int], None] = lambda episodes: None
        self._path = self.folder / "submissions.jsonl"
        self._turn = asyncio.Lock()
        self.submissions = [
            Submission(**row | {"played": Played.from_dict(row["played"])}) for row in recover_lines(self._path)
        ]

    @property
    def spent(self) -> int:
        return sum(len(submission.cases) for submission in self.submissions)

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def files(self, submission: Submission) -> Files:
        return read_policy(self.folder / "snapshots" / submission.snapshot)

    async def submit(
        self,
        files: Files,
        cases: Sequence[int],
        parent: int | None,
        attempt: int | None = None,
        record: Path | None = None,
    ) -> Submission:
        """Play training cases at one episode each. A policy that fails is charged in full."""
        async with self._turn:
            if not 1 <= len(cases) <= self.left:
                raise BadSubmission(
                    f"{len(cases)} episodes were asked for; ask for at least 1, of the {self.left} left"
                )
            if not all(0 <= case < len(seeds("training")) for case in cases):
                raise BadSubmission(f"cases are numbered from 0 to {len(seeds('training')) - 1}")
            snapshot = self.folder / "snapshots" / snapshot_id(files)
            if all(earlier.snapshot != snapshot.name for earlier in self.submissions):
                snapshot.mkdir(parents=True, exist_ok=True)
                write_files(files, snapshot)
            played = await play(self.sandbox, self.environment, files, "training", cases, record)
            submission = Submission(len(self.submissions), snapshot.name, list(cases), played, parent, attempt)
            append_line(self._path, json.dumps(asdict(submission)))
            self.submissions.append(submission)
            self.on_charge(len(cases))
            return submission
