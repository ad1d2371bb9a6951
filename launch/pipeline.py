"""An experiment's stages, in order. Finished ones are skipped."""

import json
import shlex
from collections.abc import Mapping
from string import Template

from pydantic import PositiveInt

from eft.cli import STAGES, run_stage
from eft.cli.steps import Step, run_in_order, show_plan
from eft.config import Settings, UserPath
from eft.errors import UserError
from eft.runs import open_run
from eft.terminal import say


class Config(Settings):
    about: str
    steps: dict[str, str]
    each_round: dict[str, str]
    rounds: PositiveInt
    values: dict[str, str | list[str] | None]
    extra: dict[str, str]
    accelerate: UserPath | None
    dry_run: bool
    out: UserPath


def main(config: Config) -> None:
    steps = plan(config)
    say(config.about)
    if config.dry_run:
        show_plan(steps)
        return
    with open_run(config.out, "pipeline", {}) as run:  # each stage guards its own settings
        run.start()
        run_in_order(steps, config.accelerate, config.about)
        run.finish()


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
    if stage == "sweep":
        words += [f"extra.{inner}={json.dumps(config.extra[inner])}" for inner in ("sft", "eval")]
        words += [f"accelerate={config.accelerate}"] * bool(config.accelerate)
    return Step.of(stage, [word.replace("$out", str(config.out)) for word in words], config.out / name)


if __name__ == "__main__":
    run_stage("pipeline", Config, main)
