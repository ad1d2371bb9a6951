"""How busy a Ray cluster's slots are kept, and what each candidate costs the command that drives them.

python -m benchmarks.cluster [--slots 16 64 256] [--nodes 4] [--seconds 20] [--rounds 2] [--attempts 200]

It starts a head and the nodes on loopback. The candidates sleep, so that a few cores can stand for many.
"""

import argparse
import asyncio
import importlib
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

from benchmarks.local_cluster import local_cluster
from benchmarks.measure import machine
from eft import run
from eft.config import Limits, TaskSources
from eft.sandbox.client import Sandbox
from eft.tasks.suites import resolve
from eft.terminal import say, show_table

_PADDING = "".join(f"# Line {number} stands for the rest of a real program.\n" for number in range(400))  # 20 KB
_PROGRAM = _PADDING + "import time\nx = 5.5\ndef run():\n    time.sleep({seconds})\n    return x\n"
_SEEDS = 8


def write_task(folder: Path, seconds: float) -> Path:
    folder.mkdir()
    description = {"domain": "toy", "statement": "Go high.", "entry": "run", "direction": "maximize", "timeout": 600}
    (folder / "task.yaml").write_text(json.dumps(description | {"tasks": {folder.name: {}}}))
    (folder / "program.py.jinja").write_text(_PROGRAM.format(seconds=seconds))
    (folder / "verifier.py").write_text("def verify(answer):\n    return answer\n")
    return folder


async def fill(folder: Path, limits: Limits, slots: int, rounds: int) -> tuple[list[float], float]:
    """Score `rounds` different programs for each slot. Return when each ended, and this process's CPU seconds."""
    (task,) = resolve([str(folder)], TaskSources())
    ends: list[float] = []

    async def score(number: int) -> None:
        evaluation = await task.evaluate(f"{task.program}\n# {number}", sandbox)
        ends.append(time.perf_counter() - started)
        if evaluation.error is not None:
            raise SystemExit(f"a candidate failed: {evaluation.error}")

    async with Sandbox(limits) as sandbox:
        while sandbox.workers < slots:
            await asyncio.sleep(0.1)
        started = time.perf_counter()
        cpu = time.process_time()
        await asyncio.gather(*map(score, range(slots * rounds)))
        return ends, time.process_time() - cpu


def search_cpu_seconds(folder: Path, address: str, iterations: int) -> float:
    """What a whole `eft collect` costs this process: prompts, the population and the journals as well."""
    cpu = time.process_time()
    with tempfile.TemporaryDirectory() as out:
        settings = f"tasks=[{folder}]", f"iterations={iterations}", f"seeds={_SEEDS}", f"sandbox.cluster={address}"
        run("collect", *settings, "scripted=true", "sandbox.workers=1", f"out={out}/search")
    return time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=20, help="that each candidate sleeps")
    parser.add_argument("--rounds", type=int, default=2, help="candidates for each slot")
    parser.add_argument("--attempts", type=int, default=200, help="of the search whose cost is measured")
    options = parser.parse_args()
    if any(slots % options.nodes for slots in options.slots):
        parser.error("--nodes must divide each of --slots")
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")

    rows = []
    with local_cluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        names = [f"node-{number}" for number in range(options.nodes)]
        for name in names:
            cluster.start(name, max(options.slots) // options.nodes)
        cluster.wait_for(*names)
        sleeping = write_task(Path(scratch, "sleeping"), options.seconds)
        for slots in options.slots:
            limits = Limits(cluster=cluster.address, workers=slots // options.nodes)
            ends, cpu = asyncio.run(fill(sleeping, limits, slots, options.rounds))
            overall = options.rounds * options.seconds / ends[-1]
            once_full = (options.rounds - 1) * options.seconds / (fmean(ends[-slots:]) - fmean(ends[:slots]))
            rows.append(
                (slots, f"{ends[-1]:.1f}", f"{overall:.1%}", f"{once_full:.1%}", f"{1000 * cpu / len(ends):.1f}")
            )

        # The difference between two searches leaves out what any command costs. Imports are done before either.
        importlib.import_module("eft.search.loop")

        instant = write_task(Path(scratch, "instant"), 0)
        further = max(options.attempts // _SEEDS, 1)
        short, long = (search_cpu_seconds(instant, cluster.address, count) for count in (1, 1 + further))

    say(f"{machine()}; {options.nodes} nodes; each candidate sleeps for {options.seconds:g} s")
    show_table(["slots", "seconds", "of ideal", "once full", "driver's CPU ms per candidate"], rows)
    per_attempt = (long - short) / (further * _SEEDS)
    say(f"A whole attempt of a search costs the driver {1000 * per_attempt:.1f} ms of CPU.")
    say(f"Half of its core then feeds {0.5 / per_attempt:,.0f} slots for each second that a candidate takes.")


if __name__ == "__main__":
    main()
