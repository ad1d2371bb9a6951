"""Runs each stage in a process of its own, for `eft pipeline` and `eft sweep`.

Nothing is remembered here. Each stage's script has `check(config, upcoming)`, which says whether its work is
finished, and otherwise raises whatever it can foresee would stop that work.
"""

import json
import os
import shlex
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eft.cli import load_stage
from eft.cli.fork_server import PYTHON, ForkServer
from eft.data.parallel import run_all
from eft.errors import UserError
from eft.machine import die_with_parent, gpu_count
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.terminal import say

TRAINING_STAGES = ("sft", "kto", "ttrl", "rl")
_SEARCH_STAGES = ("collect", "eval", "policy", "probe")
_CAN_PLAN = (*TRAINING_STAGES, *_SEARCH_STAGES, "sweep")
_READ_PREPARED_DATA = ("sft", "kto", "sweep")
_KEYS_OF_WEIGHTS = ("model", "model.path", "checkpoints")
# After SIGTERM, torch's launcher would kill its ranks in 30 s. A 9B model's checkpoint is 125 GB.
_TIME_TO_SAVE = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "3600"}


@dataclass(frozen=True)
class Step:
    stage: str
    overrides: tuple[str, ...]
    out: Path

    @classmethod
    def of(cls, stage: str, overrides: Iterable[str], out: Path) -> Self:
        """Of two overrides of one key, the later wins."""
        by_key = {override.partition("=")[0].lstrip("+"): override for override in overrides}
        return cls(stage, tuple(by_key.values()), out)

    @property
    def arguments(self) -> list[str]:
        return [self.stage, *self.overrides, f"out={self.out}"]

    def __str__(self) -> str:
        return shlex.join(["eft", *self.arguments])

    def check(self, upcoming: Upcoming) -> bool:
        """Ask the stage whether this step is finished. It raises if the step could not run."""
        script, config = load_stage(self.stage, self.arguments[1:])
        return bool(script["check"](config, upcoming))

    def command(self, accelerate: Path | None) -> list[str]:
        """`accelerate` is a config file for its launcher. Without one, training uses every GPU there is."""
        launcher = []
        if self.stage in TRAINING_STAGES and (accelerate or gpu_count() > 1):
            launcher = ["-m", "accelerate.commands.launch", *(["--config_file", str(accelerate)] if accelerate else [])]
        return [*PYTHON, *launcher, "-m", "eft", *self.arguments]

    def should_fork(self, accelerate: Path | None) -> bool:
        """Whether to start it from a `ForkServer`: it loads a model on the CPU, and needs no launcher.

        Libraries may open the GPU as they are imported, after which a fork could not use it.
        """
        needs_launcher = self.stage in TRAINING_STAGES and accelerate is not None
        return self.loads_a_model and not needs_launcher and not gpu_count()

    @property
    def loads_a_model(self) -> bool:
        """A guess from the command alone. If it is wrong, the step only starts more slowly."""
        names_weights = any(override.partition("=")[0] in _KEYS_OF_WEIGHTS for override in self.overrides)
        return self.stage in (*TRAINING_STAGES, "export") or (self.stage in _SEARCH_STAGES and names_weights)

    def run(self, accelerate: Path | None = None, server: ForkServer | None = None) -> None:
        if server and self.should_fork(accelerate):
            status = server.fork(self.arguments).wait()
        else:
            status = subprocess.run(self.command(accelerate), env=environment(), preexec_fn=end_with_us).returncode
        if status:
            raise self.failure()

    def failure(self) -> UserError:
        return UserError(f"`{self}` failed; once that is mended, the same command goes on from there")


def environment() -> dict[str, str]:
    """The variables of a step's process."""
    return _TIME_TO_SAVE | os.environ


def end_with_us() -> None:
    """Call in a step's process, which would otherwise outlive a killed pipeline and keep its folder locked."""
    die_with_parent(signal.SIGTERM)  # on which training saves first


@contextmanager
def fork_server_for(steps: Sequence[Step], accelerate: Path | None) -> Iterator[ForkServer]:
    """A server for steps that run in order. Open it before checking them, so that it imports in the meantime."""
    with closing(ForkServer(environment(), end_with_us)) as server:
        if not gpu_count() and any(step.should_fork(accelerate) for step in steps):
            server.start()
        yield server


@dataclass(frozen=True)
class Checked:
    step: Step
    finished: bool
    problem: str | None = None  # why it could not run


def check_here(steps: Sequence[Step], upcoming: Upcoming) -> list[Checked]:
    """Check each step, given that the unfinished ones before it will have run."""
    checked = []
    for step in steps:
        try:
            checked.append(Checked(step, step.check(upcoming)))
        except (UserError, OSError) as error:
            checked.append(Checked(step, False, str(error)))
        if not checked[-1].finished:
            upcoming = Upcoming((*upcoming.folders, step.out))
    return checked


def check_all(steps: Sequence[Step], upcoming: Upcoming = NOTHING_UPCOMING) -> list[Checked]:
    """As `check_here`, but in another process, which takes torch and its hold on a GPU with it when it ends."""
    return run_all("Checking the steps", check_here, [(steps, upcoming)], workers=1)[0]


def refuse_problems(checked: Sequence[Checked]) -> None:
    if blocked := [each for each in checked if each.problem]:
        others = f" So would {len(blocked) - 1} more step(s)." if len(blocked) > 1 else ""
        raise UserError(f"`{blocked[0].step}` would fail: {blocked[0].problem}.{others}")


def run_in_order(checked: Sequence[Checked], accelerate: Path | None, server: ForkServer | None) -> None:
    for number, each in enumerate(checked, 1):
        announce(number, checked)
        if not each.finished:
            each.step.run(accelerate, server)
            recheck_after(each.step, [later.step for later in checked[number:] if not later.finished])


def recheck_after(ended: Step, unfinished: Sequence[Step]) -> None:
    """After `prepare`, check the steps that read samples again. Too few samples or tasks show only now."""
    readers = [step for step in unfinished if step.stage in _READ_PREPARED_DATA]
    if ended.stage == "prepare" and readers:
        refuse_problems(check_all(readers, Upcoming(tuple(step.out for step in unfinished))))


def run_point(checked: Sequence[Checked], accelerate: Path | None, server: ForkServer | None = None) -> str | None:
    """As `run_in_order`, but a failure is returned, so that a sweep's other points go on."""
    try:
        run_in_order(checked, accelerate, server)
    except UserError as error:
        return str(error)
    return None


def show_plan(checked: Sequence[Checked]) -> None:
    """Print each command, and its cost where the stage can tell. Then raise if a step would fail."""
    upcoming = Upcoming(tuple(each.step.out for each in checked if not each.finished))
    for number, each in enumerate(checked, 1):
        announce(number, checked)
        step = each.step
        settings = dict(override.partition("=")[::2] for override in step.overrides)
        if each.problem:
            say(f"It would fail: {each.problem}.")
            if step.stage == "collect":  # its cost is worth knowing before the teacher's server is started
                _dry_run(step, step.overrides)
        elif each.finished or step.stage not in _CAN_PLAN:
            continue
        elif upcoming.includes(settings.get("data")):
            say("Its cost is known once its data is prepared.")
        elif _reads_upcoming_work(step, upcoming):
            say("Its cost is known once the earlier steps have run.")
        else:
            overrides = list(step.overrides)
            if step.stage in TRAINING_STAGES and upcoming.includes(settings.get("model.path")):
                overrides.append("model.path=${model.base}")  # weights yet to be written have the same shape
            if not _dry_run(step, overrides):
                raise UserError(f"`{step}` cannot be planned")
    refuse_problems(checked)


def _reads_upcoming_work(step: Step, upcoming: Upcoming) -> bool:
    """Whether it draws its prompts from searches, or probes a training, that have yet to run."""
    if step.stage not in ("probe", "rl"):
        return False
    config = vars(load_stage(step.stage, step.arguments[1:])[1])
    return upcoming.includes(*config["parents"], config.get("checkpoints"))


def _dry_run(step: Step, overrides: Sequence[str]) -> bool:
    """Have the stage print its cost. False if it fails."""
    arguments = Step.of(step.stage, [*overrides, "dry_run=true"], step.out).arguments
    return subprocess.run([*PYTHON, "-m", "eft", *arguments]).returncode == 0


def announce(number: int, checked: Sequence[Checked]) -> None:
    each = checked[number - 1]
    say(f"\n[{number}/{len(checked)}] {each.step}" + (" (finished)" if each.finished else ""))


def listed(items: Iterable[object]) -> str:
    """A list as one override's value."""
    return json.dumps([str(item) for item in items], ensure_ascii=False, separators=(",", ":"))
