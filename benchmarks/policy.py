"""Confined episodes against a plain in-process loop on the same cores, on every environment of Core16.

python -m benchmarks.policy
"""

import argparse
import asyncio
import gc
import os
import time
from collections.abc import Sequence
from multiprocessing import get_context
from statistics import fmean, median
from typing import Any

import gymnasium
import numpy as np

from benchmarks import measure
from eft.config import Limits, TaskSources
from eft.machine import usable_cores
from eft.sandbox.client import Sandbox
from eft.tasks.gym.arena import play, seeds
from eft.tasks.gym.environments import as_files
from eft.tasks.suites import resolve
from eft.tasks.task import Task


def plain_episode(code: str, meta: Any, index: int, seed: int) -> float:
    """The protocol with no boundary: a new environment, observations as lists, and actions clipped."""
    namespace: dict[str, Any] = {}
    exec(code, namespace)
    policy = namespace["Policy"](meta["obs_space"], meta["action_space"], meta)
    policy.reset(index)
    with gymnasium.make(meta["env"], disable_env_checker=True) as env:
        observation = env.reset(seed=seed)[0]
        total = 0.0
        space: Any = env.action_space
        continuous = isinstance(space, gymnasium.spaces.Box)
        for _ in range(meta["max_episode_steps"]):
            action = policy.act(_listed(observation))
            if continuous:
                action = np.array(action, space.dtype).clip(space.low, space.high)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
    return total


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def round_trip_seconds(trips: int = 100_000) -> float:
    """The CPU time to pass a byte to another process on the same core and back. Every confined step needs as much."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    there = os.pipe()
    back = os.pipe()
    if (partner := os.fork()) == 0:
        for _ in range(trips):
            os.write(back[1], os.read(there[0], 1))
        os._exit(0)
    started = time.process_time()
    for _ in range(trips):
        os.write(there[1], b".")
        os.read(back[0], 1)
    usage = os.wait4(partner, 0)[2]
    return (time.process_time() - started + usage.ru_utime + usage.ru_stime) / trips


async def compare(tasks: Sequence[Task], episodes: int | None, repeats: int) -> None:
    gc.freeze()  # as in our servers; else the collector would slow the plain loop on images
    with get_context("fork").Pool(usable_cores()) as pool:
        async with Sandbox(Limits()) as sandbox:
            for task in tasks:
                assert task.environment is not None
                # The cheapest policy that moves shows the boundary's cost most.
                code = task.program.replace("amplitude = 0.0", "amplitude = 0.5")
                count = episodes or (4 if task.name in ("CarRacing-v3", "parking-v0") else 32)
                jobs = [(code, task.environment.meta, *each) for each in enumerate(seeds("held_out")[:count])]
                plain = []
                confined = []
                for _ in range(repeats + 1):  # the first starts the servers, as the pool has been started
                    started = time.perf_counter()
                    returns = pool.starmap(plain_episode, jobs, chunksize=1)
                    plain.append(time.perf_counter() - started)
                    played = await play(sandbox, task.environment, as_files(code), "held_out", range(count))
                    confined.append(time.perf_counter() - started - plain[-1])
                    if played.mean != fmean(returns):
                        raise SystemExit(f"{task.name}: {played.mean} confined, but {fmean(returns)} in process")
                ratios = [ours / theirs for ours, theirs in zip(confined[1:], plain[1:], strict=True)]
                times = f"{median(plain[1:]):.2f} | {median(confined[1:]):.2f}"
                print(f"| {task.name} | {count} | {times} | {measure.spread(ratios, '.2f')} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["core16"])
    parser.add_argument("--episodes", type=int, help="by default the held-out 32, and 4 on the two slowest")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    tasks = resolve(options.tasks, TaskSources())
    print(measure.machine(), "\n| Environment | Episodes | Plain, s | Confined, s | Ratio |\n|---" + "|---:" * 4 + "|")
    asyncio.run(compare(tasks, options.episodes, options.repeats))
    print(f"\nA bare round trip through two pipes takes {round_trip_seconds() * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
