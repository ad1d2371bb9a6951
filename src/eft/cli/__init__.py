"""The `eft` command, and the start of every stage: compose its config, check it, run it."""

import errno
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_type_hints

from eft.cli.compose import choices, load_config
from eft.config import Settings
from eft.errors import UserError
from eft.machine import RECIPE, is_full
from eft.terminal import printable

STAGES = {
    "collect": ("data_prep/collect.py", "Run a teacher's searches on training tasks"),
    "prepare": ("data_prep/prepare.py", "Turn search logs into SFT and KTO samples"),
    "show": ("data_prep/show.py", "Print a search, a probe, one of their attempts, a sample, or the dropped rows"),
    "doctor": ("train/doctor.py", "Find out whether the recipe will run on this machine"),
    "sft": ("train/sft.py", "Fine-tune on the improving samples"),
    "kto": ("train/kto.py", "Continue with KTO on improving and regressing samples"),
    "rl": ("train/rl.py", "Continue with online RL on prompts from many tasks' searches"),
    "ttrl": ("train/ttrl.py", "Search one task while the model goes on learning"),
    "export": ("train/export.py", "Write a checkpoint in its base model's layout"),
    "eval": ("eval/heldout.py", "Search on held-out tasks"),
    "probe": ("eval/probe.py", "Answer fixed prompts from finished searches, for a cheap comparison"),
    "policy": ("eval/policy.py", "Evolve control policies under EvoPolicyGym's episode budget"),
    "tasks": ("eval/tasks.py", "List the tasks and what each lacks"),
    "score": ("eval/score.py", "Score one program"),
    "report": ("eval/report.py", "Compare evaluations"),
    "sweep": ("launch/sweep.py", "Train and evaluate for several numbers of training tasks"),
    "pipeline": ("launch/pipeline.py", "Run an experiment's stages in order"),
}


def main() -> None:
    stage, *overrides = sys.argv[1:] or ["--help"]
    if stage in ("-h", "--help"):
        stages = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in STAGES.items())
        advice = "`eft <stage> --help` lists a stage's keys and their defaults."
        _print_help(f"usage: eft <stage> [key=value ...]\n\n{stages}\n\n{advice}")
        return
    try:
        script = _script_of(stage)
    except UserError as error:
        _fail(str(error))
    sys.argv = [script, *overrides]
    runpy.run_path(script, run_name="__main__")


def load_stage(stage: str, overrides: Sequence[str]) -> tuple[dict[str, Any], Settings]:
    """What a stage's script defines, such as `main` and `check`, and the config to call them with."""
    script = runpy.run_path(_script_of(stage))
    return script, load_config(stage, get_type_hints(script["main"])["config"], overrides)


def _script_of(stage: str) -> str:
    if stage not in STAGES:
        raise UserError(f"no stage named {stage!r}; the stages are {', '.join(STAGES)}")
    return str(RECIPE / STAGES[stage][0])


def run_stage[Config: Settings](stage: str, schema: type[Config], function: Callable[[Config], None]) -> None:
    """Call `function` with the stage's config and the command line's overrides."""
    out = None
    try:
        if {"-h", "--help"} & set(sys.argv[1:]):
            _print_help(_help(stage, schema))
            return
        config = load_config(stage, schema, sys.argv[1:])
        out = getattr(config, "out", None)
        function(config)
    except UserError as error:
        _fail(str(error))
    except Exception as error:
        if _out_of_room(error, out):
            _fail(f"No space left for {out or 'the cache'}, or in $EFT_CACHE; make room, and the same command resumes")
        if isinstance(error, OSError):
            _fail(str(error))
        raise
    except KeyboardInterrupt:
        _fail("interrupted; the same command resumes", status=130)


def _out_of_room(error: BaseException, out: Path | None) -> bool:
    """Whether an error came of a full disk. Libraries report one in their own ways, and torch.save not at all."""
    said_so = os.strerror(errno.ENOSPC) in "".join(traceback.format_exception(error))
    return said_so or (out is not None and out.exists() and is_full(out))


def _print_help(text: str) -> None:
    """Print the text. It is no error if the reader stops early, as `head` does."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # else Python would try again as it exits


def _help(stage: str, schema: type[Settings]) -> str:
    """The stage's YAML files, whose comments are its manual."""
    conf = RECIPE / "conf"
    text = (conf / f"{stage}.yaml").read_text()
    shared = [(conf / f"{name}.yaml").read_text() for name in re.findall(r"^  - (_\w+[a-z])$", text, re.M)]
    text = "\n".join([text, *shared])
    groups = [f"{group}= {' | '.join(choices(group))}" for group in re.findall(r"^  - (\w+):", text, re.M)]
    keys = re.sub(r"^defaults:\n(  - .*\n)+\n?", "", text, flags=re.M)
    for key in schema.never_used:
        keys = _without_key(keys, key)
    return "\n".join([f"usage: eft {stage} [key=value ...]\n\n{STAGES[stage][1]}.\n", keys, *groups])


def _without_key(yaml: str, key: str) -> str:
    """The text less the line that sets a key, which is either at the top or in one group, as `endpoint.request` is."""
    group, _, name = key.rpartition(".")
    before = rf"^({group}:.*\n(?:  .*\n)*?)  " if group else "^()"
    return re.sub(rf"{before}{name}:.*\n", r"\1", yaml, flags=re.M)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(status)
