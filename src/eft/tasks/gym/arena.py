"""Plays a policy's episodes on every core, with the policy and the environment in separate processes."""

import asyncio
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from eft.errors import UserError
from eft.sandbox.client import Sandbox
from eft.sandbox.job import ADAPTER, Access, ForkerSetup
from eft.tasks.gym import player

Files = Mapping[str, bytes]
Pool = Literal["training", "validation", "held_out"]

# In the folder of a policy search: the files of the policy that was chosen, and pictures of it at play.
CHOSEN_POLICY = "best"
FRAMES = "frames"

# EvoPolicyGym's: where each pool starts in one stream of seeds, and how many of it the paper uses.
_POOLS: dict[Pool, tuple[int, int]] = {"training": (0, 1024), "validation": (1024, 16), "held_out": (1088, 32)}
_EPISODE_SECONDS = 120  # ours; CarRacing's simulator takes about 8 of them
_SLACK_SECONDS = 30
_BUSY_MACHINE = 50  # the episodes keep their own time; each side's limit also covers its partner's waits for a core


@cache
def seeds(pool: Pool) -> list[int]:
    start, count = _POOLS[pool]
    stream = random.Random(0)
    distinct = dict[int, None]()
    while len(distinct) < start + count:
        distinct[stream.randrange(0, 2**31)] = None
    return list(distinct)[start:]


@dataclass(frozen=True)
class Environment:
    id: str  # for gymnasium.make
    meta: Mapping[str, Any]  # all that a policy is told
    modules: tuple[str, ...]  # imported once, ahead of every episode
    simulators: tuple[str, ...]  # folders that a policy cannot read


@dataclass(frozen=True)
class Episode:
    """How one episode went."""

    index: int
    steps: int = 0
    total: float | None = None  # an episode that failed has none
    terminated: bool = False
    repaired: int = 0  # actions that were out of range
    error: str | None = None
    glimpse: str = ""
    lost: bool = False  # the policy stopped answering, so it played no later episode


@dataclass(frozen=True)
class Played:
    """A policy's episodes, and what it printed."""

    episodes: Sequence[Episode]
    output: str = ""  # the end of what the policy printed in its first episode

    @property
    def failed(self) -> Episode | None:
        return next((episode for episode in self.episodes if episode.error is not None), None)

    @property
    def returns(self) -> list[float] | None:
        """Each episode's return, or None if any failed: crashing early must not beat a negative return."""
        return None if self.failed else [episode.total or 0.0 for episode in self.episodes]

    @property
    def mean(self) -> float | None:
        return None if self.returns is None else fmean(self.returns)

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Played":
        return cls([Episode(**episode) for episode in row["episodes"]], row["output"])


async def play(
    sandbox: Sandbox,
    environment: Environment,
    files: Files | None,
    pool: Pool,
    cases: Sequence[int] | None = None,
    record: Path | None = None,
) -> Played:
    """Play these cases of the pool, or all. Only training leaves feedback."""
    chosen = seeds(pool) if cases is None else [seeds(pool)[case] for case in cases]
    return await play_seeds(sandbox, environment, files, chosen, pool == "training", record)


async def film(sandbox: Sandbox, environment: Environment, files: Files, folder: Path) -> None:
    """Save frames of the policy's first training episode. An environment that cannot draw here leaves none."""
    with suppress(UserError):
        await play_seeds(sandbox, environment, files, seeds("training")[:1], frames=folder)


async def play_seeds(
    sandbox: Sandbox,
    environment: Environment,
    files: Files | None,
    episode_seeds: Sequence[int],
    feedback: bool = False,
    record: Path | None = None,
    frames: Path | None = None,
) -> Played:
    """Play an episode for each seed. Without `files`, actions are random.

    `record` is a folder for trajectories, and `frames` one for pictures. The result does not depend on how many cores
    share the episodes.
    """
    chosen = list(enumerate(episode_seeds))
    shares = [dict(chosen[first :: sandbox.workers]) for first in range(min(sandbox.workers, len(chosen)))]
    seconds = sandbox.limits.timeout or _EPISODE_SECONDS
    settings = {"env_id": environment.id, "max_steps": environment.meta["max_episode_steps"], "seconds": seconds}
    settings |= {"at_random": files is None, "glimpse": feedback, "record": record, "frames": frames}
    adapter = {ADAPTER: f"from {player.__name__} import serve"}
    judge = Path(__file__).with_name("judge.py")
    confined = ForkerSetup((*_libraries_for(files or {}), player.__name__), hidden=environment.simulators)
    # runpy, which runs the judge, would import pkgutil in each job.
    simulator = ForkerSetup((*environment.modules, "pkgutil", f"{__package__}.{judge.stem}"), trusted=True)
    access = Access(judge_writes=record or frames)

    async def play_share(share: dict[int, int]) -> Played:
        timeout = _BUSY_MACHINE * len(share) * (seconds + _SLACK_SECONDS)
        policy, judged = await sandbox.converse(
            (sandbox.job(adapter, "serve", timeout, [files or {}, environment.meta]), confined),
            (sandbox.job({}, "", timeout, [settings | {"seeds": share}], judge, access), simulator),
        )
        if judged.error is not None:
            raise UserError(f"the simulator of {environment.id} failed: {judged.error}")
        return Played([Episode(**episode) for episode in judged.value], policy.output)

    parts = await asyncio.gather(*map(play_share, shares))
    episodes = sorted((episode for part in parts for episode in part.episodes), key=lambda episode: episode.index)
    played = next((episode.index + 1 for episode in episodes if episode.lost), len(episodes))
    unplayed = [Episode(index, error="not played, since an earlier episode failed") for index, _ in chosen[played:]]
    return Played([*episodes[:played], *unplayed], parts[0].output if feedback else "")


def _libraries_for(files: Files) -> tuple[str, ...]:
    """The modules to load ahead of a policy. SciPy makes a process slower to fork, and few policies use it."""
    if any(b"scipy" in content for content in files.values()):
        return ForkerSetup().preload
    return ("numpy.random",)
