"""The scores of a run's starting programs. They are kept: a noisy one would change a resumed search's prompts."""

import asyncio
import json
from collections.abc import Collection, Sequence
from pathlib import Path

from eft.errors import UserError
from eft.runs import read_json, write_text
from eft.sandbox.client import Sandbox
from eft.search.journal import begun_searches
from eft.search.measurement import measure_start
from eft.tasks.task import Evaluation, Task
from eft.terminal import progress


class Starts:
    """Runs each starting program once to see that it works, and measures its noise only when its score is needed."""

    def __init__(self, out: Path, tasks: Sequence[Task], sandbox: Sandbox, optional: Collection[str] = ()) -> None:
        self._path = out / ".initial.json"
        self._tasks = tasks
        self._sandbox = sandbox
        self._optional = optional
        self._in_progress = asyncio.Semaphore(2 * sandbox.workers)  # so that tasks become ready one by one
        self._first: dict[str, Evaluation] = {}
        self.begun = {task for task, _ in begun_searches(out)}
        saved = read_json(self._path) if self.begun and self._path.exists() else {}
        evaluations = {task.name: Evaluation(**saved[task.name]) for task in tasks if task.name in saved}
        # A task that was left out stays so. One that has no attempts yet may have changed since it was measured.
        self._measured = {
            name: each for name, each in evaluations.items() if name in self.begun or (each.error and name in optional)
        }

    async def check(self) -> dict[str, str]:
        """Raise unless the starting programs work. Return the errors of the optional ones that do not, by task."""
        if new := [task for task in self._tasks if task.name not in self._measured]:
            with progress("Trying the starting programs", len(new)) as advance:

                async def try_once(task: Task) -> None:
                    async with self._in_progress:
                        self._first[task.name] = await task.evaluate(task.program, self._sandbox)
                    advance()

                await asyncio.gather(*map(try_once, new))
        known = self._first | self._measured
        require_valid_starts(self._tasks, [known[task.name] for task in self._tasks], self._optional)
        errors = {task.name: error for task in self._tasks if (error := known[task.name].error) is not None}
        self._measured |= {name: known[name] for name in errors}
        return errors

    async def measure(self, task: Task) -> Evaluation:
        """The evaluation that the task's searches start from. It is on disk before any of them can use it."""
        if task.name not in self._measured:
            async with self._in_progress:
                self._measured[task.name] = await measure_start(task, self._sandbox, self._first.pop(task.name))
            write_text(self._path, json.dumps({name: vars(each) for name, each in self._measured.items()}))
        return self._measured[task.name]


def require_valid_starts(
    tasks: Sequence[Task], evaluations: Sequence[Evaluation], optional: Collection[str] = ()
) -> None:
    """Raise unless every start is valid. Those of `optional` tasks need not be, as long as one task is left."""
    none_is_left = all(evaluation.error is not None for evaluation in evaluations)
    for task, evaluation in zip(tasks, evaluations, strict=True):
        if evaluation.error is not None and (none_is_left or task.name not in optional):
            raise UserError(f"the starting program of {task.name} is invalid: {evaluation.error}")
