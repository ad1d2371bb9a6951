"""The `eft` command, and the start of every stage: compose its config, check it, run it."""

import difflib
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from eft.errors import UserError, first_line
from eft.paths import RECIPE
from eft.terminal import printable

STAGES = {
    "collect": ("data_prep/collect.py", "Run a teacher's searches on training tasks"),
    "prepare": ("data_prep/prepare.py", "Turn search logs into SFT and KTO samples"),
    "show": ("data_prep/show.py", "Print a sample as the model sees it, or the dropped rows"),
    "sft": ("train/sft.py", "Fine-tune on the improving samples"),
    "kto": ("train/kto.py", "Continue with KTO on improving and regressing samples"),
    "ttrl": ("train/ttrl.py", "Search one task while the model goes on learning"),
    "export": ("train/export.py", "Write a checkpoint in its base model's layout"),
    "eval": ("eval/heldout.py", "Search on held-out tasks"),
    "policy": ("eval/policy.py", "Evolve control policies under EvoPolicyGym's episode budget"),
    "tasks": ("eval/tasks.py", "List the tasks and what each lacks"),
    "score": ("eval/score.py", "Score one program"),
    "report": ("eval/report.py", "Compare evaluations"),
    "sweep": ("launch/sweep.py", "Train and evaluate for several numbers of training tasks"),
    "pipeline": ("launch/pipeline.py", "Run an experiment's stages in order"),
}

Config = TypeVar("Config", bound=BaseModel)


def main() -> None:
    stage, *overrides = sys.argv[1:] or ["--help"]
    if stage in ("-h", "--help"):
        print("usage: eft <stage> [key=value ...]\n")
        for name, (_, summary) in STAGES.items():
            print(f"  {name:<10}{summary}")
        print("\n`eft <stage> --help` lists a stage's keys and their defaults.")
        return
    if stage not in STAGES:
        _fail(f"no stage named {stage!r}; the stages are {', '.join(STAGES)}")
    script = str(RECIPE / STAGES[stage][0])
    sys.argv = [script, *overrides]
    runpy.run_path(script, run_name="__main__")


def run_stage(stage: str, schema: type[Config], function: Callable[[Config], None]) -> None:
    """Call `function` with the stage's config and the command line's overrides."""
    if {"-h", "--help"} & set(sys.argv[1:]):
        print(_help(stage))
        return
    try:
        function(load_config(stage, schema, sys.argv[1:]))
    except (UserError, OSError) as error:
        _fail(str(error))
    except KeyboardInterrupt:
        _fail("interrupted; the same command resumes", status=130)


def load_config(stage: str, schema: type[Config], overrides: Sequence[str]) -> Config:
    try:
        return schema.model_validate(_compose(stage, overrides))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        about_a_group = problem["type"] == "value_error" and isinstance(problem["input"], dict)
        if problem["type"] == "extra_forbidden":
            reason = "unknown key"
        raise UserError(f"{key}={problem['input']}: {reason}" if key and not about_a_group else reason) from None


def _compose(stage: str, overrides: Sequence[str]) -> dict[Any, Any]:
    with initialize_config_dir(str(RECIPE / "conf"), version_base="1.3"):
        try:
            config = compose(stage, [_quoted(override) for override in overrides])
            if missing := OmegaConf.missing_keys(config):
                raise UserError(f"set {' and '.join(f'{key}=' for key in sorted(missing))}; see `eft {stage} --help`")
            values = OmegaConf.to_container(config, resolve=True)
        except MissingConfigException as error:
            group, _, choice = (error.missing_cfg_file or "").partition("/")
            raise UserError(f"unknown {group} {choice!r}; choose from {', '.join(error.options or [])}") from None
        except (HydraException, OmegaConfBaseException) as error:
            if unchosen := re.match(r"You must specify '(\w+)'", str(error)):
                raise UserError(f"set {unchosen[1]}= to one of {', '.join(_choices(unchosen[1]))}") from None
            if unknown := re.match(r"Could not override '(.+?)'", str(error)):
                raise UserError(_unknown_key(stage, unknown[1])) from None
            raise UserError(first_line(error)) from None
    assert isinstance(values, dict)
    return values


def _unknown_key(stage: str, key: str) -> str:
    *parents, leaf = key.split(".")
    siblings = OmegaConf.select(compose(stage), ".".join(parents))
    close = difflib.get_close_matches(leaf, list(siblings) if OmegaConf.is_dict(siblings) else [], n=1)
    if close:
        return f"unknown key {key!r}; did you mean {'.'.join([*parents, close[0]])}?"
    if parents == ["trainer"]:
        return f"unknown key {key!r}; a TRL setting that the config does not list takes a plus: +{key}="
    return f"unknown key {key!r}; see `eft {stage} --help`"


def _quoted(override: str) -> str:
    """Quote what Hydra's grammar refuses in a bare value, such as a path with brackets or accents."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"expected key=value, got {override!r}")
    try:
        if not OverridesParser.create().parse_override(override).is_sweep_override():
            return override
    except HydraException:
        pass
    if not (value.startswith("[") and value.endswith("]")):
        return f"{key}={_quote(value)}"
    item = r"(\s*\w+:)?([^][{},]*[^][{},\s])" if "{" in value else r"()([^][,]*[^][,\s])"
    return f"{key}={re.sub(item, lambda match: (match[1] or '') + _quote(match[2]), value)}"


def _quote(text: str) -> str:
    return QuotedString(text.strip().strip("'\""), Quote.single).with_quotes()


def _help(stage: str) -> str:
    """The stage's YAML files, whose comments are its manual."""
    conf = RECIPE / "conf"
    text = (conf / f"{stage}.yaml").read_text()
    shared = [(conf / f"{name}.yaml").read_text() for name in re.findall(r"^  - (_\w+[a-z])$", text, re.M)]
    text = "\n".join([text, *shared])
    groups = [f"{group}= {' | '.join(_choices(group))}" for group in re.findall(r"^  - (\w+):", text, re.M)]
    keys = re.sub(r"^defaults:\n(  - .*\n)+\n?", "", text, flags=re.M)
    return "\n".join([f"usage: eft {stage} [key=value ...]\n\n{STAGES[stage][1]}.\n", keys, *groups])


def _choices(group: str) -> list[str]:
    return sorted(path.stem for path in (RECIPE / "conf" / group).glob("*.yaml"))


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(status)
