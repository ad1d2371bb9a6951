"""The environment's side of an episode. It holds the simulator and the seeds, and runs none of the policy's code."""

import math
import os
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import msgpack

from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.sandbox.stopwatch import Stopwatch
from eft.tasks.gym import player, trajectories
from eft.tasks.gym.camera import Camera, draw_off_screen
from eft.tasks.gym.spaces import repairer

_MAX_ACTION_BYTES = 1 << 20
_READ_BYTES = 448  # each read allocates this much, and Python is quickest with objects of up to 512 bytes
_MAX_ERROR_CHARACTERS = 2000
_SHORTEST_ALARM_SECONDS = 0.05


class _Lost(BaseException):
    """The policy has stopped answering, so it plays no further episode."""


def judge(
    cell: Cell,
    env_id: str,
    max_steps: int,
    seeds: Mapping[int, int],
    seconds: float,
    at_random: bool,
    glimpse: bool,
    record: Path | None,
    frames: Path | None,
) -> list[dict[str, Any]]:
    """Play the episodes, whose seeds are given by their index.

    `record` is a folder for whole trajectories, and `frames` one for pictures.
    """

    def check_the_time(*_: object) -> None:
        left = seconds - stopwatch.read(both_sides)
        if left <= 0:
            raise _Lost(f"timed out after {seconds:g} s")
        signal.setitimer(signal.ITIMER_REAL, max(left, _SHORTEST_ALARM_SECONDS))

    os.chdir(cell.scratch)  # MuJoCo logs its warnings to the working folder
    signal.signal(signal.SIGALRM, check_the_time)
    policy_pid, ask = _connect(*cell.job.channel)
    both_sides = [os.getpid(), policy_pid]
    rendering: dict[str, Any] = {}
    if frames:
        draw_off_screen()
        rendering["render_mode"] = "rgb_array"
    episodes = []
    for index, seed in seeds.items():
        episode: dict[str, Any] = {"index": index, "steps": 0, "repaired": 0}
        steps: list[trajectories.Step] = []
        episodes.append(episode)
        # Some simulators keep state through reset(), so each episode gets a new one.
        with gymnasium.make(env_id, disable_env_checker=True, **rendering) as env:
            camera = Camera(env) if frames else None
            stopwatch = Stopwatch(both_sides)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                if not at_random:
                    ask(index)
                _play(env, seed, max_steps, None if at_random else ask, episode, steps if glimpse else None, camera)
            except (Invalid, _Lost) as error:
                episode |= {"error": str(error)[:_MAX_ERROR_CHARACTERS], "lost": isinstance(error, _Lost)}
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
            if camera and frames and episode["steps"]:
                camera.save(episode["steps"], frames)
        episode["glimpse"] = trajectories.glimpse(steps)
        if record:
            trajectories.write(steps, record, index)
        if episode.get("lost"):
            break
    return episodes


def _connect(source: int, sink: int) -> tuple[int, Callable[[Any], Any]]:
    """The id of the policy's process, and a function that sends it a message and returns its answer."""
    pack = msgpack.Packer(default=player.encode).pack
    pipe = os.fdopen(source, "rb", buffering=0)
    answers = msgpack.Unpacker(pipe, read_size=_READ_BYTES, max_buffer_size=_MAX_ACTION_BYTES)

    def ask(message: Any) -> Any:
        request = pack(message)
        try:
            os.write(sink, request)
            answer = next(answers)
        except (StopIteration, OSError, ValueError, msgpack.UnpackException):
            raise _Lost("the program exited, or sent something other than an action") from None
        if type(answer) is not list or len(answer) != 1:
            raise Invalid(str(answer))
        return answer[0]

    return next(answers), ask


def _play(
    env: Any,
    seed: int,
    max_steps: int,
    ask: Callable[[Any], Any] | None,
    episode: dict[str, Any],
    steps: list[trajectories.Step] | None,
    camera: Camera | None,
) -> None:
    """Fill `episode` in. It gets a `total` only if it ends well."""
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed + 1)  # after the reset, where highway-env builds it anew
    repair = repairer(env.action_space)
    total = 0.0
    terminated = False
    for step in range(1, max_steps + 1):
        if camera:
            camera.see(step - 1)
        action, repaired = repair(ask([observation])) if ask else (env.action_space.sample(), False)
        following, reward, terminated, truncated, info = env.step(action)
        if steps is not None:
            steps.append((observation, action, reward, terminated, truncated, info))
        observation = following
        total = total + float(reward)
        episode["steps"] = step
        episode["repaired"] += repaired
        if terminated or truncated:
            break
    if not math.isfinite(total):
        raise Invalid("the return is not finite")
    episode |= {"total": total, "terminated": bool(terminated)}
