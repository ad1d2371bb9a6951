"""Wall time and peak memory of every command: on a small input, a usual one, and one of ten times that.

python -m benchmarks.commands

The miniature model stands in for a real one, so that each command's own costs show.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import transformers

from benchmarks import measure, prepare
from benchmarks.training import workload
from eft.cli import STAGES
from eft.models.checkpoints import Provenance
from eft.models.shapes import qwen3_5

_EFT = (sys.executable, "-m", "eft")
_TINY = "model=tiny-qwen3.5"
_BRIEF = "tasks=prism search=short max_new_tokens=16"


@dataclass(frozen=True)
class Inputs:
    """Each is made when a row first needs it, and is not timed."""

    folder: Path

    @cache  # noqa: B019  (there is one instance)
    def output(self, command: str) -> Path:
        out = Path(tempfile.mkdtemp(dir=self.folder))
        self.run(f"{command} out={out}")
        return out

    def run(self, command: str) -> tuple[float, float]:
        return measure.run([*_EFT, *shlex.split(command)], env={"EFT_CACHE": str(self.folder / "cache")})

    def logs(self, rows: int) -> Path:
        """Of the paper's lengths."""
        if not (folder := self.folder / f"logs-{rows}").exists():
            prepare.generate(folder, 0, rows)
        return folder

    def long_samples(self, rows: int) -> Path:
        self.output(f"sft {_TINY} data={self.short_samples()} dry_run=true")  # builds the miniature model
        return self.output(f"prepare sources={self.logs(rows)}")

    def searches(self, iterations: int) -> Path:
        """Of the 47 training tasks."""
        return self.output(f"collect search=short iterations={iterations}")

    def short_samples(self) -> Path:
        return self.output(f"prepare sources={self.searches(8)}")

    def checkpoint(self, millions: int) -> Path:
        layers, width = {4: (4, 128), 40: (8, 512), 400: (24, 1024)}[millions]
        shape = qwen3_5(layers, width, 3 * width, (2, 1), (4, 4), vocab_size=20480, tie_word_embeddings=True)
        folder = workload.random_model(shape, self.folder / f"{millions}M")
        Provenance("Finch", str(folder)).write(folder)
        return folder

    def program(self, steps: int) -> Path:
        (path := self.folder / f"{steps}.py").write_text(f"def run():\n    return [1 + n % 7 for n in range({steps})]")
        return path


def rows(made: Inputs) -> dict[str, tuple[str, tuple[int, int, int], Callable[[int], str]]]:
    """For each: what grows, its three amounts, and the command for an amount."""

    def training(steps: int) -> str:
        return f"{_TINY} data={made.short_samples()} batch_size=4 trainer.max_steps={steps}"

    def scripted(attempts: int) -> str:
        tasks = "tasks=[circle_packing_26,erdos_min_overlap] start=short"
        return f"scripted=true {tasks} seeds=1 iterations={attempts // 2}"

    rounds = "'~experiment' +about=Rounds '+steps={}' \"+each_round.collect='collect tasks=tammes_14 iterations=1'\""
    return {
        "collect": ("attempts", (47, 235, 2350), lambda n: f"collect iterations={n // 47}"),
        "prepare": ("rows", (300, 1000, 10_000), lambda n: f"prepare sources={made.logs(n)}"),
        "show": ("rows", (300, 1000, 10_000), lambda n: f"show {_TINY} data={made.long_samples(n)} index={n // 10}"),
        "sft dry_run": ("rows", (300, 1000, 10_000), lambda n: f"sft {_TINY} data={made.long_samples(n)} dry_run=true"),
        "sft": ("steps", (2, 30, 300), lambda n: f"sft {training(n)}"),
        "kto": (
            "steps",
            (2, 30, 300),
            lambda n: f"kto {training(n)} model.path={made.output(f'sft {training(1)}')}/model",
        ),
        "ttrl": (
            "steps of 32",
            (1, 10, 100),
            lambda n: f"ttrl {_TINY} {_BRIEF.replace('tasks', 'task')} parents=2 rollouts=16 steps={n}",
        ),
        "rl": (
            "steps of 32",
            (1, 10, 100),
            lambda n: f"rl {_TINY} parents={made.searches(8)} prompts=4 rollouts=8 max_new_tokens=16 steps={n}",
        ),
        "export": ("million weights", (4, 40, 400), lambda n: f"export checkpoint={made.checkpoint(n)}"),
        "eval scripted": ("attempts", (20, 200, 2000), lambda n: f"eval {scripted(n)}"),
        "eval model": ("attempts", (6, 300, 3000), lambda n: f"eval {_TINY} {_BRIEF} iterations={n // 3}"),
        "probe": (
            "replies",
            (47, 470, 4700),
            lambda n: (
                f"probe {_TINY} parents={made.searches(24)} max_new_tokens=16 prompts={min(n // 47, 10)} "
                f"samples={max(n // 470, 1)}"
            ),
        ),
        "policy": (
            "episodes",
            (8, 128, 1280),
            lambda n: f"policy scripted=true tasks=Pendulum-v1 budget={n} iterations={n}",
        ),
        "tasks": ("tasks", (1, 12, 100), lambda n: "tasks" + {1: " tasks=prism", 12: " tasks=offline"}.get(n, "")),
        "score": (
            "numbers",
            (100, 50_000, 500_000),
            lambda n: f"score task=first_autocorr_ineq program={made.program(n)}",
        ),
        "report": ("attempts", (20, 200, 2000), lambda n: f"report runs={made.output(f'eval {scripted(n)}')}"),
        "pipeline": ("steps", (1, 6, 60), lambda n: f"pipeline {rounds} rounds={n}"),
        "sweep": (
            "points",
            (1, 2, 20),
            lambda n: (
                f"sweep {_TINY} data={made.short_samples()} num_tasks=[{','.join(map(str, range(1, n + 1)))}] "
                f"extra.sft=trainer.max_steps=1 \"extra.eval='{_BRIEF} seeds=1 iterations=1'\""
            ),
        ),
    }


def seconds_to_answer(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*_EFT, *arguments], capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="rows, by name")
    only = parser.parse_args().only
    transformers.logging.disable_progress_bar()
    print(measure.machine())
    for title, argument in (("--help", "--help"), ("an unknown key", "colour=red")):
        print(f"Slowest answer to {title}: {max(seconds_to_answer(stage, argument) for stage in STAGES):.2f} s")
    print("| Command | Input | Small | Usual | Ten times |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        made = Inputs(Path(scratch))
        for name, (unit, amounts, command) in rows(made).items():
            if only and name not in only:
                continue
            out = "" if name in ("show", "tasks", "score") else f" out={scratch}/{name.replace(' ', '-')}-%d"
            figures = [made.run(command(amount) + out.replace("%d", str(amount))) for amount in amounts]
            cells = " | ".join(f"{seconds:.1f} s, {peak:.2f} GB" for seconds, peak in figures)
            print(f"| `{name}` | {' / '.join(f'{amount:,}' for amount in amounts)} {unit} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
