"""An experiment's stages, in order. All are checked first, and finished ones are skipped."""

import json
import shlex
from collections.abc import Mapping
from string import Template

from pydantic import PositiveInt

from eft.cli import STAGES, run_stage
from eft.cli.lanes import run_in_lanes
from eft.cli.steps import Step, check_all, check_here, fork_server_for, refuse_problems, run_in_order, show_plan
from eft.config import Settings, UserPath
from eft.errors import UserError
from eft.identity import Identity
from eft.machine import gpu_count, usable_cores
from eft.runs import Upcoming, open_run
from eft.terminal import say


class Config(Settings):
    about: str
    steps: dict[str, str]
    each_round: dict[str, str]
    rounds: PositiveInt
    values: dict[str, str | list[str] | None]
    extra: dict[str, str]
    accelerate: UserPath | None
    cpu_lanes: PositiveInt
    dry_run: bool
    out: UserPath

    def without_effect(self) -> dict[str, str]:
        return {} if self.each_round else {"rounds": "this experiment has no each_round"}


def main(config: Config) -> None:
    say(config.about)
    steps = plan(config)
    if config.dry_run:
        show_plan(check_all(steps))
        return
    lanes = 1 if gpu_count() else min(config.cpu_lanes, usable_cores())
    with (
        open_run(config.out, Identity("pipeline")) as run,  # each stage guards its own settings
        fork_server_for(steps if lanes == 1 else [], config.accelerate) as server,  # lanes have their own
    ):
        checked = check_all(steps)
        refuse_problems(checked)
        run.start()
        if lanes > 1:
            run_in_lanes(checked, lanes, config.out, config.accelerate)
        else:
            run_in_order(checked, config.accelerate, server)
        say(config.about)  # again, beside the result
        run.finish()


def check(config: Config, upcoming: Upcoming) -> bool:
    refuse_problems(check_here(plan(config), upcoming))
    return False  # it prints its result


def plan(config: Config) -> list[Step]:
    values = {key: _as_override(value) for key, value in config.values.items()} | {"out": "$out"}
    steps = [step(name, command, values, config) for name, command in config.steps.items()]
    for number in range(1, config.rounds + 1):
        values["round"] = f"$out/round-{number}"
        for name in config.each_round:
            values[f"every_{name}"] = ",".join(f"$out/round-{each}/{name}" for each in range(1, number + 1))
        steps += [step(f"round-{number}/{name}", each, values, config) for name, each in config.each_round.items()]
        values |= {f"previous_{name}": f"$out/round-{number}/{name}" for name in config.each_round}
    return steps


def _as_override(value: str | list[str] | None) -> str:
    return f"[{','.join(value)}]" if isinstance(value, list) else "null" if value is None else value


def step(name: str, command: str, values: Mapping[str, str], config: Config) -> Step:
    try:
        # A value may stand for several overrides. $out goes in after the split, since a path may hold spaces.
        stage, *words = shlex.split(Template(command).substitute(values))
        words += shlex.split(config.extra.get(stage, ""))
    except (KeyError, ValueError) as error:
        raise UserError(f"steps.{name}: cannot fill in {error}") from None
    if stage not in STAGES:
        raise UserError(f"steps.{name}: no stage named {stage!r}")
    if any(part.startswith(".") or not part for part in name.split("/")):
        raise UserError(f"steps.{name}: a step's name is that of a folder inside out=")
    if stage == "sweep":
        words += [f"extra.{inner}={json.dumps(config.extra[inner])}" for inner in ("sft", "eval")]
        if config.accelerate:
            words.append(f"accelerate={config.accelerate}")
    return Step.of(stage, [word.replace("$out", str(config.out)) for word in words], config.out / name)


if __name__ == "__main__":
    run_stage("pipeline", Config, main)
