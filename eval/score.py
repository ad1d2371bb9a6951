"""One program on one task → one JSON line."""

import json

from eft.cli import run_stage
from eft.config import Limits, TaskSources, UserPath
from eft.sandbox.client import Sandbox
from eft.search.event_loop import run_to_the_end
from eft.tasks.suites import resolve_one
from eft.tasks.task import Evaluation


class Config(TaskSources):
    task: str
    program: UserPath | None
    sandbox: Limits


def main(config: Config) -> None:
    task = resolve_one(config.task, config, config.sandbox.gpu)
    code = config.program.read_text(encoding="utf-8-sig", errors="replace") if config.program else task.program

    async def evaluate() -> Evaluation:
        async with Sandbox(config.sandbox) as sandbox:
            return await task.evaluate(code, sandbox)

    evaluation = run_to_the_end(evaluate())
    value = evaluation.value
    error = evaluation.error
    print(
        json.dumps(
            {
                "task": task.name,
                "valid": value is not None,
                "value": value,
                "error": error,
                "third_party": task.third_party,
            }
        )
    )


if __name__ == "__main__":
    run_stage("score", Config, main)
