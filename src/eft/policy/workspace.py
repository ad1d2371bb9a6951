"""A coding agent's folder: its policy, its instructions, and the feedback on what it submits."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import pstdev
from typing import Any

from eft.errors import UserError
from eft.machine import write_files
from eft.pages import render
from eft.policy.ledger import BadSubmission, Ledger, Submission
from eft.policy.snapshots import read_policy
from eft.runs import write_json, write_text
from eft.tasks.gym.arena import seeds
from eft.tasks.gym.environments import as_files
from eft.tasks.gym.trajectories import episode_folder


class Workspace:
    """The folder that an agent works in, and the answers to its calls."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.folder = ledger.folder / "workspace"
        self._system = self.folder / "system"
        self._staged = ledger.folder / ".feedback"
        self._turn = asyncio.Lock()
        self._closed = False
        (self.folder / "feedback").mkdir(parents=True, exist_ok=True)
        if not ledger.submissions and not any(self._system.glob("*")):
            write_files(as_files(ledger.task.program + "\n"), self._system)
        write_text(self.folder / "AGENTS.md", render(Path(__file__).with_name("agents.md.jinja"), **self.info()))
        if ledger.submissions and self._staging(ledger.submissions[-1].index).exists():
            self._publish(ledger.submissions[-1])  # a kill came between the charge and the feedback

    def info(self) -> dict[str, Any]:
        ledger = self.ledger
        return {
            "state": {
                "remaining_budget": ledger.left,
                "n_submits": len(ledger.submissions),
                "is_finalized": not ledger.left,
            },
            "env_meta": {**ledger.environment.meta, "n_env_instances": len(seeds("training"))},
            "episode_budget": ledger.budget,
            "min_episodes_per_submit": 1,
            "max_episodes_per_submit": ledger.budget,
        }

    async def submit(self, cases: Sequence[int]) -> dict[str, Any]:
        """Play the workspace's policy on these cases.

        Its trajectories enter the workspace only once they are paid for.
        """
        async with self._turn:
            if self._closed:
                raise BadSubmission("the run has ended")
            try:
                files = read_policy(self._system) if self._system.is_dir() else {}
            except (UserError, OSError) as error:
                raise BadSubmission(str(error)) from None
            index = len(self.ledger.submissions)
            shutil.rmtree(self._staged, ignore_errors=True)
            self._staging(index).mkdir(parents=True)
            parent = index - 1 if index else None
            summary = self._publish(await self.ledger.submit(files, cases, parent, record=self._staging(index)))
            return {"submit_id": index, "status": summary["status"], "summary": summary}

    async def close(self) -> None:
        """Let a submission that is being played end, and take no other."""
        self._closed = True
        async with self._turn:
            pass

    def _staging(self, index: int) -> Path:
        return self._staged / f"submit_{index:03}"

    def _publish(self, submission: Submission) -> dict[str, Any]:
        played = submission.played
        staging = self._staging(submission.index)
        summary = {
            "submit_index": submission.index,
            "status": "policy_error" if played.failed else "ok",
            "n_episodes": len(submission.cases),
            "env_instances": submission.cases,
            "remaining_budget": self.ledger.left,
            "returns": [episode.total for episode in played.episodes],
            "mean_return": played.mean,
            "std_return": pstdev(played.returns) if played.returns else None,
            "episode_lengths": [episode.steps for episode in played.episodes],
            "repaired_actions": [episode.repaired for episode in played.episodes],
            "errors": [episode.index for episode in played.episodes if episode.error],
            "error": played.failed and played.failed.error,
        }
        write_json(staging / "summary.json", summary)
        write_text(staging / "output.txt", played.output)
        for episode in played.episodes:
            if episode.error:
                write_files({"error.txt": episode.error.encode()}, episode_folder(staging, episode.index))
        shown = self.folder / "feedback" / staging.name
        shutil.rmtree(shown, ignore_errors=True)
        shown.parent.mkdir(exist_ok=True)
        staging.rename(shown)
        return summary
