"""After the budget: hidden validation chooses a submission, which is played once on the held-out episodes."""

import asyncio
import json
import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from eft.edits import EditCounts, History, shape
from eft.errors import UserError
from eft.machine import write_files
from eft.policy.ledger import Ledger, Submission
from eft.policy.snapshots import snapshot_id
from eft.runs import append_line, recover_lines
from eft.sandbox.client import Sandbox
from eft.search.results import SearchResult, SubmissionResult
from eft.tasks.gym.arena import CHOSEN_POLICY, FRAMES, Files, Played, Pool, film, play_seeds, seeds
from eft.tasks.gym.environments import as_files, published
from eft.tasks.task import Task
from eft.terminal import Advance


class HiddenEpisodes:
    """One task's plays on the hidden pools. Each policy is played once on a pool, across seeds and resumes."""

    def __init__(self, task: Task, out: Path, sandbox: Sandbox) -> None:
        self._task = task
        self._sandbox = sandbox
        self._path = out / task.name / "hidden.jsonl"
        self._done = {row["key"]: Played.from_dict(row["played"]) for row in recover_lines(self._path)}
        self._playing: dict[str, asyncio.Lock] = {}

    async def play(self, files: Files | None, pool: Pool) -> Played:
        """Play a policy, or without one random actions, on one of the paper's pools."""
        return await self._play_once(f"{pool} {'random' if files is None else snapshot_id(files)}", files, seeds(pool))

    async def play_in_secret(self, files: Files, seed: int) -> Played:
        """Play a policy on episodes that are drawn now, so that nobody can have prepared for them."""
        drawn = [secrets.randbelow(2**31) for _ in seeds("held_out")]
        return await self._play_once(f"secret {seed} {snapshot_id(files)}", files, drawn)

    async def _play_once(self, key: str, files: Files | None, episode_seeds: list[int]) -> Played:
        assert self._task.environment is not None
        async with self._playing.setdefault(key, asyncio.Lock()):
            if key not in self._done:
                self._done[key] = await play_seeds(self._sandbox, self._task.environment, files, episode_seeds)
                self._path.parent.mkdir(exist_ok=True)
                row = {"key": key, "seeds": episode_seeds, "played": asdict(self._done[key])}
                append_line(self._path, json.dumps(row))
        return self._done[key]

    async def starter_mean(self) -> float:
        starter = await self.play(as_files(self._task.program), "held_out")
        if starter.failed:
            raise UserError(f"the starter policy of {self._task.name} fails: {starter.failed.error}")
        return starter.mean or 0.0

    async def random_mean(self) -> float | None:
        mean = published(self._task.name).get("random")
        return (await self.play(None, "held_out")).mean if mean is None else mean


async def judge(
    ledger: Ledger, hidden: HiddenEpisodes, fixed: Files | None, in_secret: bool, advance: Advance
) -> SearchResult:
    """Choose a submission and score it. A `fixed` policy has no submissions, and is simply played.

    With `in_secret`, the score is from secret episodes, and that on the paper's is only shown beside it.
    """
    submissions = ledger.submissions

    async def validate(submission: Submission) -> float | None:
        played = submission.played
        if not played.failed:
            played = await hidden.play(ledger.files(submission), "validation")
        advance()
        return played.mean

    means = await asyncio.gather(*map(validate, submissions))
    validation = {index: mean for index, mean in enumerate(means) if mean is not None}
    chosen = max(reversed(validation), key=validation.__getitem__, default=None)  # of equals, the later
    timeline, edits = _timeline(ledger, validation)
    result = SearchResult(
        task=ledger.task.name,
        seed=ledger.seed,
        attempts=len(submissions),
        best=None,
        initial=await hidden.starter_mean(),
        curve=_best_so_far(submissions, validation, ledger.budget),
        edits=edits,
        episodes=ledger.spent,
        random=await hidden.random_mean(),
        error="no submission passed validation",
        selected=chosen,
        submissions=timeline,
    )
    files = fixed if chosen is None else ledger.files(submissions[chosen])
    if files is not None:
        await _keep_for_the_report(ledger, files)
        held_out = await hidden.play(files, "held_out")
        scored = await hidden.play_in_secret(files, ledger.seed) if in_secret else held_out
        result = replace(
            result,
            best=scored.mean,
            held_out_mean=held_out.mean,
            held_out_returns=held_out.returns,
            secret_returns=scored.returns if in_secret else None,
            error=scored.failed.error if scored.failed else None,
        )
    advance()
    return result


async def _keep_for_the_report(ledger: Ledger, files: Files) -> None:
    """Save the chosen policy, and frames of it. They are of a training episode, so they show nothing hidden."""
    for name in (CHOSEN_POLICY, FRAMES):
        shutil.rmtree(ledger.folder / name, ignore_errors=True)
    write_files(files, ledger.folder / CHOSEN_POLICY)
    await film(ledger.sandbox, ledger.environment, files, ledger.folder / FRAMES)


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


def _timeline(ledger: Ledger, validation: Mapping[int, float]) -> tuple[list[SubmissionResult], EditCounts]:
    """Each submission's kind of edit. It counts as an improvement if it validates better than its parent."""
    history = History()
    shapes = [shape(ledger.files(submission)) for submission in ledger.submissions]
    rows = []
    for submission in ledger.submissions:
        parent = submission.parent
        mean = validation.get(submission.index)
        edit = "first"
        if parent is not None:
            improved = mean is not None and (parent not in validation or mean > validation[parent])
            edit = history.add(shapes[parent], shapes[submission.index], improved)
        rows.append(SubmissionResult(len(submission.cases), submission.played.mean, mean, edit))
    return rows, history.counts
