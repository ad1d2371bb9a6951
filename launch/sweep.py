"""One model and one evaluation per number of training tasks, and the scaling curve."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from eft.cli import run_stage
from eft.cli.fork_server import ForkServer
from eft.cli.steps import (
    Checked,
    Step,
    check_all,
    check_here,
    fork_server_for,
    listed,
    refuse_problems,
    run_point,
    show_plan,
)
from eft.config import Model, Settings, UserPath, one_or_many
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.identity import Identity
from eft.runs import Upcoming, open_run
from eft.terminal import say


class Config(Settings):
    num_tasks: Annotated[list[PositiveInt], one_or_many, Field(min_length=1)]
    model: Model
    data: UserPath
    out: UserPath
    token_budget: PositiveInt | None
    tasks: Annotated[list[str], one_or_many]
    seeds: PositiveInt
    iterations: PositiveInt
    extra: dict[Literal["sft", "eval"], str]
    accelerate: UserPath | None
    launcher: Literal["local", "slurm"]
    slurm: dict[str, Any]
    dry_run: bool

    def without_effect(self) -> dict[str, str]:
        return {} if self.launcher == "slurm" else {"slurm": "it needs launcher=slurm"}


def main(config: Config) -> None:
    require_enough_tasks(config)
    if config.dry_run:
        show_plan(check_all(all_steps(config)))
        return
    with (
        open_run(config.out, Identity("sweep")) as run,  # each stage guards its own settings, so counts can be added
        fork_server_for(all_steps(config) if config.launcher == "local" else [], config.accelerate) as server,
    ):
        checked = check_all(all_steps(config))
        refuse_problems(checked)
        run.start()
        points = {count: [each for each in checked if each.step in point(config, count)] for count in counts(config)}
        missing = {count: steps for count, steps in points.items() if not all(each.finished for each in steps)}
        outcomes = zip(missing, launch(config, list(missing.values()), server), strict=True)
        failures = {count: failure for count, failure in outcomes if failure}
        if 0 not in failures:
            report(config, {count: steps[-1].step.out for count, steps in points.items() if count not in failures})
        if failures:
            first = next(iter(failures.values()))
            raise UserError(f"{len(failures)} of {len(points)} points failed, and the others are kept: {first}")
        run.finish()


def check(config: Config, upcoming: Upcoming) -> bool:
    if not upcoming.includes(config.data):
        require_enough_tasks(config)
    refuse_problems(check_here(all_steps(config), upcoming))
    return False  # it prints its result


def require_enough_tasks(config: Config) -> None:
    Prepared.open(config.data).training_tasks(max(config.num_tasks), seed=0)


def counts(config: Config) -> list[int]:
    """The numbers of training tasks. The base model is the point at 0."""
    return sorted({0, *config.num_tasks})


def all_steps(config: Config) -> list[Step]:
    return [step for count in counts(config) for step in point(config, count)]


def point(config: Config, count: int) -> list[Step]:
    """Train, export and evaluate on `count` tasks."""
    folder = config.out / f"tasks-{count}"
    search = [f"tasks={listed(config.tasks)}", f"seeds={config.seeds}", f"iterations={config.iterations}"]
    search += [f"thinking_like={config.data}", *shlex.split(config.extra["eval"])]
    if count == 0:
        return [Step.of("eval", [f"model.path={config.model.weights}", *search], folder / "eval")]
    # Every field of the model, so that training starts from the very model that is the point at 0.
    training = [f"model.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in config.model]
    training += [f"data={config.data}", f"num_tasks={count}"]
    if config.token_budget:
        training.append(f"token_budget={config.token_budget}")
    return [
        Step.of("sft", [*training, *shlex.split(config.extra["sft"])], folder / "sft"),
        Step.of("export", [f"checkpoint={folder / 'sft' / 'model'}"], folder / "finch"),
        Step.of("eval", [f"model.path={folder / 'finch'}", *search], folder / "eval"),
    ]


def report(config: Config, evaluations: dict[int, Path]) -> None:
    labels = [f"{count} tasks" if count else "base" for count in evaluations]
    overrides = [f"runs={listed(evaluations.values())}", f"labels={listed(labels)}", f"num_tasks={list(evaluations)}"]
    Step.of("report", overrides, config.out / "report").run()


def launch(config: Config, points: list[list[Checked]], server: ForkServer) -> list[str | None]:
    """Run the points, and return why each failed, or None."""
    if config.launcher == "local":
        return [run_point(steps, config.accelerate, server) for steps in points]
    import submitit

    if not submitit.SlurmExecutor.affinity() > 0:
        raise UserError("launcher=slurm, but Slurm's commands are not on the PATH")
    executor = submitit.AutoExecutor(config.out / "slurm", cluster="slurm")
    executor.update_parameters(**{key: value for key, value in config.slurm.items() if value is not None})
    jobs = [executor.submit(run_point, steps, config.accelerate) for steps in points]
    say(f"Submitted {len(jobs)} jobs; their logs are in {config.out / 'slurm'}")
    return [f"Slurm job {job.job_id} died" if job.exception() else job.result() for job in jobs]


if __name__ == "__main__":
    run_stage("sweep", Config, main)
