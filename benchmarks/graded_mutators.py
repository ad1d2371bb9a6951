"""Scripted mutators of known skill, for benchmarks/probe.py.

Each moves one of a program's numbers along a grid, so that the same children come up again and are scored only once.
"""

import asyncio
import json
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eft.llm.mutator import Request
from eft.prompts import DIVIDER, REPLACE, SEARCH, current_program
from eft.records import Reply
from eft.runs import append_line, recover_lines
from eft.sandbox.client import Sandbox
from eft.tasks.task import Evaluation, Task

_SETTING = re.compile(r"^    (\w+) = ([\d.e+-]*\.[\d.e+-]*)$", re.MULTILINE)
_GRID = 1.12  # the ratio of neighbouring values


@dataclass(frozen=True)
class Skill:
    foresight: float = 0.0  # the chance that it knows which of the two directions is better
    care: float = 1.0  # the chance that its reply has an edit at all
    longest_step: int = 4  # on the grid


class GradedMutator:
    """Mutators with different names draw independently, even for the same seed."""

    sampling = None

    def __init__(self, name: str, skill: Skill, tasks: Sequence[Task], sandbox: Sandbox) -> None:
        self._name = name
        self._skill = skill
        self._tasks = {task.statement: task for task in tasks}
        self._sandbox = sandbox

    async def reply(self, request: Request) -> Reply:
        stream = random.Random(f"{self._name}:{request.seed}")
        if stream.random() >= self._skill.care:
            return Reply("It looks fine to me.", finish_reason="stop")
        task = self._tasks[request.system]
        parent = current_program(request.user) or ""
        setting = stream.choice(list(_SETTING.finditer(parent)))
        first = float(dict(_SETTING.findall(task.program))[setting[1]])
        place = round(math.log(float(setting[2]) / first, _GRID))
        step = stream.choice([-1, 1]) * stream.randint(1, self._skill.longest_step)
        lines = [f"    {setting[1]} = {first * _GRID ** (place + each):#.4g}" for each in (step, -step)]
        if stream.random() < self._skill.foresight:
            children = [parent[: setting.start()] + line + parent[setting.end() :] for line in lines]
            drawn, opposite = [await task.evaluate(child, self._sandbox) for child in children]
            if opposite.beats(drawn):
                lines.reverse()
        return Reply("\n".join([SEARCH, setting[0], DIVIDER, lines[0], REPLACE]), finish_reason="stop")


def scored_once(task: Task, folder: Path) -> Task:
    """The task, with each program's score kept in a file. Its scores must not be noisy."""
    path = folder / f"{task.name}-{task.version}.jsonl"
    known = {code: Evaluation(metrics, feedback) for code, metrics, feedback in recover_lines(path)}
    running: dict[str, asyncio.Future[None]] = {}

    async def score(code: str, sandbox: Sandbox) -> None:
        evaluation = await task.evaluate(code, sandbox)
        append_line(path, json.dumps([code, evaluation.metrics, evaluation.feedback]))
        known[code] = Evaluation(evaluation.metrics, evaluation.feedback)

    async def evaluate(code: str, sandbox: Sandbox) -> Evaluation:
        if code not in known:
            if code not in running:
                running[code] = asyncio.ensure_future(score(code, sandbox))
            await running[code]
        return known[code]

    return replace(task, evaluate=evaluate)
