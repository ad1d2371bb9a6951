"""Turns a Gymnasium id into a task: its statement, its starter policy and its score."""

import contextlib
import importlib
import importlib.util
import inspect
import io
import json
import math
import re
import sys
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from eft.errors import UserError, first_line
from eft.identity import digest, digest_files
from eft.pages import render
from eft.sandbox.client import Sandbox
from eft.sandbox.grants import package_folders
from eft.sandbox.job import Invalid
from eft.tasks.gym.arena import Environment, Episode, Played, play
from eft.tasks.gym.player import POLICY
from eft.tasks.task import Evaluation, Task, signed_score

DOMAIN = "control"
INSTALL = 'pip install ".[policy]"'

_ID = re.compile(r"([\w.]+:)?([\w.-]+/)?[\w.-]+-v\d+")
_DEFAULT_STEP_CAP = 1000  # EvoPolicyGym's, where the registry has none
_EPISODES = 8  # per evaluation outside `eft policy`; always the same ones
_REGISTRIES = ("minigrid", "gymnasium_robotics", "highway_env")  # they register their ids when imported
_EXTRA = ("gymnasium", "mujoco", "Box2D", *_REGISTRIES)
# A task's version holds its simulator's release. These releases were checked to give the same episodes as the one
# that eft 0.1 pinned, so its folders can be resumed and compared with new ones.
_PLAYS_LIKE: dict[tuple[str, str | None], str] = {("highway_env", "1.12.2"): "1.11"}
_UNHELPFUL = re.compile(r"Arguments|History|References|Credits|Registered|Vectorized|Starting State|Dynamics")
_SUMMARISED_EPISODES = 16
_RETURN_SCALE = 100


@cache
def catalog() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name("environments.yaml").read_bytes()))


def published(task: str) -> dict[str, float]:
    """Each published agent's held-out mean, on a task of Core16."""
    return dict(zip(catalog()["agents"], catalog()["published"].get(task, []), strict=False))


def is_environment(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def installed() -> bool:
    return all(map(importlib.util.find_spec, _EXTRA))


def policy_task(env_id: str) -> Task:
    with _make(env_id) as env:
        from eft.tasks.gym.spaces import describe, repairer

        package = type(env.unwrapped).__module__.partition(".")[0]
        try:
            repairer(env.action_space)
        except Invalid as error:
            raise UserError(f"{env_id}: {error}") from None
        meta = {"env": env.spec.id, "max_episode_steps": env.spec.max_episode_steps or _DEFAULT_STEP_CAP}
        meta |= {"obs_space": describe(env.observation_space), "action_space": describe(env.action_space)}
        notes = [catalog()["notes"].get(key, "") for key in (package, env.spec.id)]
        about = "\n\n".join(filter(None, [_documentation(env.unwrapped), *notes]))
        modules = (package, type(env.unwrapped).__module__.rpartition(".")[0] or package)
    environment = Environment(env_id, meta, modules, package_folders({*_EXTRA, "gym", package}))
    shown = {key: _brief(meta[key]) for key in ("obs_space", "action_space")}
    statement = render(Path(__file__).with_name("statement.md.jinja"), **meta | shown, about=about).strip()
    program = render(Path(__file__).with_name("starter.py.jinja"), space=meta["action_space"], idle=_idle).strip()
    releases = [_release(name) for name in ("gymnasium", package)]
    return Task(
        name=meta["env"].replace("/", "_"),
        domain=DOMAIN,
        statement=statement,
        program=program,
        language="python",
        maximize=True,
        best_human=None,
        best_known=None,
        version=digest(statement, program, releases, _own_code(package))[:12],
        version_in_format_1=digest(statement, program, releases)[:12],
        evaluate=partial(_evaluate, environment),
        environment=environment,
    )


def _release(package: str) -> str | None:
    """The installed release of a simulator, or the earlier one that it plays the same as."""
    release = getattr(sys.modules[package], "__version__", None)
    return _PLAYS_LIKE.get((package, release), release)


def _own_code(package: str) -> str | None:
    """A hash of a user's own simulator, which has no release to go by."""
    if package in _EXTRA:
        return None
    places = map(Path, package_folders({package}))
    return digest_files(path for place in places for path in (place.rglob("*.py") if place.is_dir() else [place]))


def _make(env_id: str) -> Any:
    try:
        # Some simulators greet whoever imports them.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            import gymnasium

            for registry in filter(importlib.util.find_spec, _REGISTRIES):
                if env_id not in gymnasium.registry:
                    importlib.import_module(registry)
            return gymnasium.make(env_id, disable_env_checker=True)
    except Exception as error:  # an environment's constructor may raise anything
        advice = "" if installed() else f"; the simulators come with {INSTALL}"
        raise UserError(f"cannot make {env_id} ({first_line(error)}){advice}") from None


def _documentation(env: Any) -> str:
    """The installed environment's own description of its observations, actions and rewards, without padding."""
    sections = re.split(r"^(?=## )", inspect.cleandoc(type(env).__doc__ or ""), flags=re.MULTILINE)
    text = "".join(section for section in sections if not _UNHELPFUL.search(section.partition("\n")[0]))
    text = re.sub(r"!\[.*?\]\(.*?\)|```\{figure\}.*?```", "", text, flags=re.DOTALL)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", text))).strip()


def _brief(space: Mapping[str, Any]) -> str:
    rounded = re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.4g}", json.dumps(space))
    return re.sub(r"\[(-?Infinity)(, \1)+\]", r"[\1, ...]", rounded)


def _idle(space: Mapping[str, Any]) -> Any:
    """The action nearest to doing nothing, for spaces that the starter has no pattern for."""
    if parts := space.get("spaces"):
        return [*map(_idle, parts)] if isinstance(parts, list) else {key: _idle(part) for key, part in parts.items()}
    return space.get("start", 0)


async def _evaluate(environment: Environment, code: str, sandbox: Sandbox) -> Evaluation:
    return evaluation(await play(sandbox, environment, as_files(code), "training", range(_EPISODES)))


def as_files(code: str) -> dict[str, bytes]:
    return {POLICY: code.encode(errors="replace")}


def score_after(gain: float, score: float = 1.0) -> float:
    """The score of a policy whose mean return is `gain` above that of one with `score`; by default, above 0."""
    return signed_score(math.sinh(math.log(score)) + gain / _RETURN_SCALE) if gain else score


def _summary(episode: Episode) -> str:
    """One line about an episode, for a prompt."""
    if episode.error:
        line = f"episode {episode.index}: failed at step {episode.steps}: {episode.error}"
    else:
        ending = "terminated" if episode.terminated else "time limit"
        line = f"episode {episode.index}: return {episode.total:.5g} in {episode.steps} steps, {ending}"
    if episode.repaired:
        line += f", {episode.repaired} actions out of range"
    return line


def evaluation(played: Played) -> Evaluation:
    """A policy's mean return as a search's metrics, with its episodes and its worst trajectory as feedback."""
    lines = [_summary(episode) for episode in played.episodes[:_SUMMARISED_EPISODES]]
    worst = played.failed or min(played.episodes, key=lambda each: each.total or 0.0)
    feedback = {"episodes": "\n".join(lines), f"trajectory of episode {worst.index}": worst.glimpse}
    feedback = {name: text for name, text in (feedback | {"output": played.output}).items() if text}
    if played.mean is None:
        error = f"episode {worst.index}, step {worst.steps}: {worst.error}"
        return Evaluation(Evaluation.invalid(error, "timed out" in error).metrics, {"error": error} | feedback)
    return Evaluation({"value": played.mean, "combined_score": score_after(played.mean)}, feedback)
