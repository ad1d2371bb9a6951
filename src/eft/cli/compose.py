"""A stage's YAML and the command line's overrides → its checked settings, or one line that says what is wrong."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError
from yaml import YAMLError

from eft.config import Settings
from eft.errors import UserError, first_line
from eft.identity import is_under
from eft.machine import RECIPE

_TEXT_ONLY = ({str}, {Path}, {str, Path})


def load_config[Config: Settings](stage: str, schema: type[Config], overrides: Sequence[str]) -> Config:
    try:
        config = schema.model_validate(_compose(stage, [_quoted(override, schema) for override in overrides]))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            raise UserError(f"the config lacks {key}") from None
        about_a_group = problem["type"] == "value_error" and isinstance(problem["input"], dict)
        if problem["type"] == "extra_forbidden":
            reason = "unknown key"
        raise UserError(f"{key}={problem['input']}: {reason}" if key and not about_a_group else reason) from None
    for key in map(_key, overrides):
        for group, reason in config.without_effect().items():
            if is_under(key, [group]):
                raise UserError(f"{key} has no effect here; {reason}")
    return config


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _compose(stage: str, overrides: Sequence[str]) -> dict[Any, Any]:
    _refuse_shadowed(overrides)
    with _our_hydra():
        try:
            own = [f"hydra.searchpath=[{_quote(f'file://{folder}')}]" for folder in _conf_folders()[1:]]
            config = compose(stage, [*own, *overrides])
            if missing := OmegaConf.missing_keys(config):
                raise UserError(f"set {' and '.join(f'{key}=' for key in sorted(missing))}; see `eft {stage} --help`")
            values = OmegaConf.to_container(config, resolve=True)
        except MissingConfigException as error:
            group, _, choice = (error.missing_cfg_file or "").partition("/")
            raise UserError(f"unknown {group} {choice!r}; choose from {', '.join(choices(group))}") from None
        except YAMLError as error:
            raise UserError(f"a config is not valid YAML: {error}") from None
        except (HydraException, OmegaConfBaseException) as error:
            if unchosen := re.match(r"You must specify '(\w+)'", str(error)):
                raise UserError(f"set {unchosen[1]}= to one of {', '.join(choices(unchosen[1]))}") from None
            if unknown := re.match(r"Could not override '(.+?)'", str(error)):
                raise UserError(_unknown_key(stage, unknown[1])) from None
            raise UserError(first_line(error)) from None
    assert isinstance(values, dict)
    for group in {"experiment", "collection"} & values.keys():
        raise UserError(f"the first line of your {group}'s YAML must be: # @package _global_")
    return values


@contextmanager
def _our_hydra() -> Iterator[None]:
    """Point Hydra at our configs for a while. A program that calls `eft.run` may have set it up for its own."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(RECIPE / "conf"), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _unknown_key(stage: str, key: str) -> str:
    *parents, leaf = key.split(".")
    siblings = OmegaConf.select(compose(stage), ".".join(parents))
    close = difflib.get_close_matches(leaf, list(siblings) if OmegaConf.is_dict(siblings) else [], n=1)
    if close:
        return f"unknown key {key!r}; did you mean {'.'.join([*parents, close[0]])}?"
    if parents == ["trainer"]:
        return f"unknown key {key!r}; a TRL setting that the config does not list takes a plus: +{key}="
    return f"unknown key {key!r}; see `eft {stage} --help`"


def _quoted(override: str, schema: type[BaseModel]) -> str:
    """Quote what Hydra would refuse, such as a path with accents, or misread, such as a folder named 1e3."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise UserError(f"expected key=value, got {override!r}")
    try:
        parsed = OverridesParser.create().parse_override(override)
        misread = _has_number(parsed.value()) and _leaf_types(schema, _key(key).split(".")) in _TEXT_ONLY
        if not (parsed.is_sweep_override() or misread):
            return override
    except HydraException:
        pass
    if not value.startswith(("[", "{")) or not value.endswith(("]", "}")):
        return f"{key}={_quote(value)}"
    item = r"(\s*\w+:)?([^][{},]*[^][{},\s])" if "{" in value else r"()([^][,]*[^][,\s])"
    return f"{key}={re.sub(item, _quote_item, value)}"


def _quote_item(match: re.Match[str]) -> str:
    return (match[1] or "") + (match[2] if match[2].strip() == "null" else _quote(match[2]))


def _has_number(value: object) -> bool:
    """Whether Hydra has read a number, true or false somewhere in this value."""
    if isinstance(value, dict | list):
        return any(map(_has_number, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float)


def _leaf_types(annotation: Any, path: Sequence[str]) -> set[Any]:
    """The types of the single values that a setting may hold. `path` leads from `annotation` to the setting."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = [field for name, field in annotation.model_fields.items() if not path or name == path[0]]
        return {leaf for field in fields for leaf in _leaf_types(field.annotation, path[1:])}
    if origin is dict:
        return _leaf_types(arguments[1], path[1:])
    if origin is Annotated:
        return _leaf_types(arguments[0], path)
    if origin is Literal:
        return set(map(type, arguments))
    if arguments:
        return {leaf for argument in arguments for leaf in _leaf_types(argument, path)}
    return set() if annotation is type(None) else {annotation}


def _quote(text: str) -> str:
    bare = re.sub(r"""^(?:'([^']*)'|"([^"]*)")$""", r"\1\2", text.strip())
    return QuotedString(bare, Quote.single).with_quotes()


def _conf_folders() -> list[Path]:
    """Our conf/ folder, and then the user's: $EFT_CONF, or conf/ in the working folder."""
    own = Path(os.environ.get("EFT_CONF") or "conf").expanduser().resolve()
    if os.environ.get("EFT_CONF") and not own.is_dir():
        raise UserError(f"$EFT_CONF is {own}, which is not a folder")
    ours = RECIPE / "conf"
    return [ours, own] if own.is_dir() and own != ours else [ours]


def choices(group: str) -> list[str]:
    return sorted({path.stem for folder in _conf_folders() for path in (folder / group).glob("*.yaml")})


def _refuse_shadowed(overrides: Sequence[str]) -> None:
    """Refuse a config of the user's that has the name of one of ours, since Hydra would take ours without a word."""
    for group, _, choice in (override.partition("=") for override in overrides):
        if choice in choices(group):
            ours, *others = (path for folder in _conf_folders() if (path := folder / group / f"{choice}.yaml").exists())
            if others and others[0].read_bytes() != ours.read_bytes():
                raise UserError(f"{others[0]} has the name of a built-in {group}; rename it")
