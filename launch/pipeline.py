"""An experiment's stages, in order. Finished ones are skipped."""

import json
import shlex
from string import Template

from eft.cli import STAGES, run_stage
from eft.config import Settings, UserPath
from eft.errors import UserError
from eft.runs import open_run
from eft.steps import Step, run_in_order, show_plan
from eft.terminal import say


class Config(Settings):
    about: str
    steps: dict[str, str]
    values: dict[str, str | list[str]]
    extra: dict[str, str]
    accelerate: UserPath | None
    dry_run: bool
    out: UserPath


def main(config: Config) -> None:
    steps = [step(name, command, config) for name, command in config.steps.items()]
    say(config.about)
    if config.dry_run:
        show_plan(steps)
        return
    with open_run(config.out, "pipeline", {}) as run:  # each stage guards its own settings
        run.start()
        run_in_order(steps, config.accelerate, config.about)
        run.finish()


def step(name: str, command: str, config: Config) -> Step:
    values = {key: f"[{','.join(value)}]" if isinstance(value, list) else value for key, value in config.values.items()}
    try:
        # A value may stand for several overrides. $out goes in after the split, since a path may hold spaces.
        stage, *words = shlex.split(Template(command).substitute(values, out="$out"))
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
