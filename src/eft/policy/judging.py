"""After the budget: hidden validation chooses a submission, which is played once on the held-out episodes."""

import asyncio
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from eft.edits import History, shape
from eft.errors import UserError
from eft.paths import write_files
from eft.policy.ledger import Ledger, Submission
from eft.policy.snapshots import snapshot_id
from eft.runs import append_line, recover_lines
from eft.sandbox.client import Sandbox
from eft.tasks.gym.arena import Files, Played, Pool, play
from eft.tasks.gym.environments import as_files, published
from eft.tasks.task import Task
from eft.terminal import Advance


class Hidden:
    """One task's plays on the hidden pools. Each policy is played once on a pool, across seeds and resumes."""

    def __init__(self, task: Task, out: Path, sandbox: Sandbox) -> None:
        self._task, self._sandbox, self._path = task, sandbox, out / task.name / "hidden.jsonl"
        self._done = {row["key"]: Played.from_dict(row["played"]) for row in recover_lines(self._path)}
        self._playing: dict[str, asyncio.Lock] = {}

    async def play(self, files: Files | None, pool: Pool) -> Played:
        assert self._task.environment is not None
        key = f"{pool} {'random' if files is None else snapshot_id(files)}"
        async with self._playing.setdefault(key, asyncio.Lock()):
            if key not in self._done:
                self._done[key] = await play(self._sandbox, self._task.environment, files, pool)
                self._path.parent.mkdir(exist_ok=True)
                append_line(self._path, json.dumps({"key": key, "played": asdict(self._done[key])}))
        return self._done[key]

    async def baselines(self) -> dict[str, float | None]:
        starter = await self.play(as_files(self._task.program), "held_out")
        if starter.failed:
            raise UserError(f"the starter policy of {self._task.name} fails: {starter.failed.error}")
        random = published(self._task.name).get("random")
        return {
            "initial": starter.mean,
            "random": (await self.play(None, "held_out")).mean if random is None else random,
        }


async def judge(ledger: Ledger, hidden: Hidden, fixed: Files | None, advance: Advance) -> dict[str, Any]:
    """The search's line of results.json. A `fixed` policy has no submissions, and is simply played."""
    submissions = ledger.submissions

    async def validate(submission: Submission) -> float | None:
        played = (
            submission.played if submission.played.failed else await hidden.play(ledger.files(submission), "validation")
        )
        advance()
        return played.mean

    means = await asyncio.gather(*map(validate, submissions))
    validation = {index: mean for index, mean in enumerate(means) if mean is not None}
    chosen = max(reversed(validation), key=validation.__getitem__, default=None)  # of equals, the later
    files = fixed if chosen is None else ledger.files(submissions[chosen])
    played = None if files is None else await hidden.play(files, "held_out")
    if chosen is not None and files is not None:
        shutil.rmtree(ledger.folder / "best", ignore_errors=True)
        write_files(files, ledger.folder / "best")
    result = {
        "task": ledger.task.name,
        "seed": ledger.seed,
        "attempts": len(submissions),
        "episodes": ledger.spent,
        "best": played and played.mean,
        "held_out_mean": played and played.mean,
        "held_out_returns": played and played.returns,
        "error": (played.failed and played.failed.error) if played else "no submission passed validation",
        **await hidden.baselines(),
        "selected": chosen,
        "curve": _best_so_far(submissions, validation, ledger.budget),
        **_timeline(ledger, validation),
    }
    advance()
    return result


def _best_so_far(submissions: Sequence[Submission], validation: Mapping[int, float], budget: int) -> list[float | None]:
    """The best validation mean after each episode of the budget."""
    curve: list[float | None] = []
    best = None
    for submission in submissions:
        curve += [best] * (len(submission.cases) - 1)
        if submission.index in validation and (best is None or validation[submission.index] > best):
            best = validation[submission.index]
        curve.append(best)
    return curve + [best] * (budget - len(curve))


def _timeline(ledger: Ledger, validation: Mapping[int, float]) -> dict[str, Any]:
    """Each submission's kind of edit. It counts as an improvement if it validates better than its parent."""
    history, rows = History(), []
    shapes = [shape(ledger.files(submission)) for submission in ledger.submissions]
    for submission in ledger.submissions:
        parent, mean, edit = submission.parent, validation.get(submission.index), None
        if parent is not None:
            improved = mean is not None and (parent not in validation or mean > validation[parent])
            edit = history.add(shapes[parent], shapes[submission.index], improved)
        row = {"episodes": len(submission.cases), "training_mean": submission.played.mean, "validation_mean": mean}
        rows.append(row | {"edit": edit or "first"})
    return {"submissions": rows, "edits": history.counts}
