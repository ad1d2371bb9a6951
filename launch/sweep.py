"""One model and one evaluation per number of training tasks, and the scaling curve."""

import shlex
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from eft.cli import run_stage
from eft.cli.steps import Step, listed, run_point, show_plan
from eft.config import Model, Settings, UserPath, one_or_many
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.runs import open_run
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


def main(config: Config) -> None:
    Prepared.open(config.data).training_tasks(max(config.num_tasks), seed=0)
    points = {count: point(config, count) for count in sorted({0, *config.num_tasks})}
    if config.dry_run:
        show_plan([step for steps in points.values() for step in steps])
        return
    with open_run(config.out, "sweep", {}) as run:  # each stage guards its own settings, so counts can be added
        run.start()
        missing = [steps for steps in points.values() if not all(step.finished for step in steps)]
        failures = [failure for failure in launch(config, missing) if failure]
        done = {count: steps[-1].out for count, steps in points.items() if steps[-1].finished}
        if 0 in done:
            labels = [f"{count} tasks" if count else "base" for count in done]
            overrides = [f"runs={listed(done.values())}", f"labels={listed(labels)}", f"num_tasks={list(done)}"]
            Step.of("report", overrides, config.out / "report").run()
        if failures:
            raise UserError(f"{len(failures)} of {len(points)} points failed, and the others are kept: {failures[0]}")
        run.finish()


def point(config: Config, count: int) -> list[Step]:
    """Train, export and evaluate on `count` tasks. The base model is the point at 0."""
    folder, model = config.out / f"tasks-{count}", config.model
    search = [f"tasks={listed(config.tasks)}", f"seeds={config.seeds}", f"iterations={config.iterations}"]
    search += shlex.split(config.extra["eval"])
    if count == 0:
        return [Step.of("eval", [f"model.path={model.weights}", *search], folder / "eval")]
    training = [f"model={model.name}", f"data={config.data}", f"num_tasks={count}"]
    training += [f"model.path={model.path}"] * bool(model.path) + [f"model.max_length={model.max_length}"]
    training += [f"token_budget={config.token_budget}"] * bool(config.token_budget)
    return [
        Step.of("sft", [*training, *shlex.split(config.extra["sft"])], folder / "sft"),
        Step.of("export", [f"checkpoint={folder / 'sft' / 'model'}"], folder / "finch"),
        Step.of("eval", [f"model.path={folder / 'finch'}", *search], folder / "eval"),
    ]


def launch(config: Config, points: list[list[Step]]) -> list[str | None]:
    """Why each point failed, or None."""
    if config.launcher == "local":
        return [run_point(steps, config.accelerate) for steps in points]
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
