"""Runs stages as fresh processes, for `eft pipeline` and `eft sweep`."""

import json
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from eft.errors import UserError
from eft.identity import digest
from eft.llm.vllm import gpu_count
from eft.paths import die_with_parent
from eft.runs import read_manifest, write_text
from eft.terminal import say

TRAINING_STAGES = ("sft", "kto", "ttrl")
_ALWAYS_RUN = ("report", "sweep")  # they print the result
_CAN_PLAN = (*TRAINING_STAGES, "collect", "eval", "policy", "sweep")
_PYTHON = (sys.executable, "-P")  # -P keeps the working folder off the import path
_COMMAND = ".command"
_INPUTS = ("data", "model.path", "checkpoint")  # keys that name another stage's output


@dataclass(frozen=True)
class Step:
    stage: str
    overrides: tuple[str, ...]
    out: Path

    @classmethod
    def of(cls, stage: str, overrides: Iterable[str], out: Path) -> "Step":
        """Of two overrides of one key, the later wins."""
        by_key = {override.partition("=")[0].lstrip("+"): override for override in overrides}
        return cls(stage, tuple(by_key.values()), out)

    @property
    def arguments(self) -> list[str]:
        return [self.stage, *self.overrides, f"out={self.out}"]

    def __str__(self) -> str:
        return shlex.join(["eft", *self.arguments])

    @property
    def settings(self) -> dict[str, str]:
        return dict(override.partition("=")[::2] for override in self.overrides)

    @property
    def _signature(self) -> str:
        """The command, and what its input folders were made from, so that new data at an old path is noticed."""
        paths = [Path(self.settings[key]) for key in _INPUTS if key in self.settings]
        made = [read_manifest(path.parent if path.name == "model" else path) or {} for path in paths]
        return f"{self}\n{digest([[each.get('config'), each.get('inputs')] for each in made])}\n"

    @property
    def finished(self) -> bool:
        manifest, command = read_manifest(self.out), self.out / _COMMAND
        return bool(manifest and manifest["finished"]) and command.exists() and command.read_text() == self._signature

    def run(self, accelerate: Path | None = None) -> None:
        """`accelerate` is a config file for its launcher. Without one, training uses every GPU there is."""
        launcher = []
        if self.stage in TRAINING_STAGES and (accelerate or gpu_count() > 1):
            launcher = ["-m", "accelerate.commands.launch", *(["--config_file", str(accelerate)] if accelerate else [])]
        # A stage that outlived a killed pipeline would keep its folder locked. On SIGTERM, training saves first.
        command = [*_PYTHON, *launcher, "-m", "eft", *self.arguments]
        if subprocess.run(command, preexec_fn=partial(die_with_parent, signal.SIGTERM)).returncode:
            raise UserError(f"`{self}` failed; once that is mended, the same command goes on from there")
        if read_manifest(self.out):
            write_text(self.out / _COMMAND, self._signature)


def run_in_order(steps: Sequence[Step], accelerate: Path | None, caveat: str = "") -> None:
    """Skip the steps that have finished. Once one runs, those after it check for themselves what has changed."""
    skipping = True
    for number, step in enumerate(steps, 1):
        always = step.stage in _ALWAYS_RUN
        skipping = skipping and (always or step.finished)
        say(f"\n[{number}/{len(steps)}] {step}" + " (finished)" * (skipping and not always))
        if caveat and step is steps[-1]:
            say(caveat)  # again, beside the result
        if always or not skipping:
            step.run(accelerate)


def run_point(steps: Sequence[Step], accelerate: Path | None) -> str | None:
    """As `run_in_order`, but a failure is returned, so that a sweep's other points go on."""
    try:
        run_in_order(steps, accelerate)
    except UserError as error:
        return str(error)
    return None


def show_plan(steps: Sequence[Step]) -> None:
    """Print each command, and its cost where the stage can tell. Training's depends on prepared data."""
    for number, step in enumerate(steps, 1):
        say(f"\n[{number}/{len(steps)}] {step}" + " (finished)" * step.finished)
        if step.stage not in _CAN_PLAN or step.finished:
            continue
        settings = step.settings
        if "data" in settings and not read_manifest(Path(settings["data"])):
            say("Its cost is known once its data is prepared.")
            continue
        # Weights that an earlier step will write have the shape of the model's own.
        to_come = step.stage in TRAINING_STAGES and any(
            Path(settings.get("model.path", "")).is_relative_to(earlier.out) and not earlier.finished
            for earlier in steps
        )
        overrides = [*step.overrides, "dry_run=true", *["model.path=${model.base}"] * to_come]
        if subprocess.run([*_PYTHON, "-m", "eft", *Step.of(step.stage, overrides, step.out).arguments]).returncode:
            raise UserError(f"`{step}` cannot be planned")


def listed(items: Iterable[object]) -> str:
    """A list as one override's value."""
    return json.dumps([str(item) for item in items], ensure_ascii=False, separators=(",", ":"))
