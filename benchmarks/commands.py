"""Wall time and peak memory of every command: on a small input, a usual one, and one of ten times that.

python -m benchmarks.commands
python -m benchmarks.commands --only sweep eft.run --sizes small usual

The miniature model stands in for a real one, so that each command's own costs show.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import transformers

from benchmarks import measure, prepare
from benchmarks.training import workload
from eft.cli import STAGES
from eft.machine import gpu_count
from eft.models.checkpoints import Provenance
from eft.models.shapes import qwen3_5

_EFT = (sys.executable, "-m", "eft")
_SIZES = {"small": "Small", "usual": "Usual", "large": "Ten times"}
_WRITE_NO_FOLDER = ("show", "tasks", "score", "eft.transitions", "eft.results")
# Programs for the rows that use the Python interface. Each takes the arguments that follow its name.
_FROM_PYTHON = {
    "eft.run": "eft.run(*sys.argv[1:])",
    "eft.transitions": "assert len(eft.transitions(sys.argv[1]))",
    "eft.results": "assert len(eft.results(sys.argv[1]))",
}
_TINY = "model=tiny-qwen3.5"
_BRIEF = "tasks=prism search=short max_new_tokens=16"


class Row(NamedTuple):
    """One line of the table."""

    unit: str  # of the input that grows
    amounts: tuple[int, ...]  # one for each size, or only the first if the command has no input that grows
    command: Callable[[int], str]  # for an amount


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
        """Run a stage, or a program of `_FROM_PYTHON`. Return its seconds and its peak GB."""
        name, *arguments = shlex.split(command)
        program = [*_EFT, name]
        if name in _FROM_PYTHON:
            program = [sys.executable, "-c", f"import sys, eft; {_FROM_PYTHON[name]}"]
        variables = {"EFT_CACHE": str(self.folder / "cache")}
        is_bound_to_fail = name == "doctor" and not gpu_count()  # it still makes its other checks
        return measure.run([*program, *arguments], env=variables, may_fail=is_bound_to_fail)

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


def rows(made: Inputs) -> dict[str, Row]:
    """The rows by name. A name begins with the stage or the function that the row times."""

    def training(steps: int) -> str:
        return f"{_TINY} data={made.short_samples()} batch_size=4 trainer.max_steps={steps}"

    def scripted(attempts: int) -> str:
        tasks = "tasks=[circle_packing_26,erdos_min_overlap] start=short"
        return f"scripted=true {tasks} seeds=1 iterations={attempts // 2}"

    rounds = "'~experiment' +about=Rounds '+steps={}' \"+each_round.collect='collect tasks=tammes_14 iterations=1'\""
    return {
        "collect": Row("attempts", (47, 235, 2350), lambda n: f"collect iterations={n // 47}"),
        "prepare": Row("rows", (300, 1000, 10_000), lambda n: f"prepare sources={made.logs(n)}"),
        "show": Row("rows", (300, 1000, 10_000), lambda n: f"show {_TINY} data={made.long_samples(n)} index={n // 10}"),
        "doctor": Row("model", (1,), lambda _: f"doctor {_TINY}"),
        "sft dry_run": Row(
            "rows", (300, 1000, 10_000), lambda n: f"sft {_TINY} data={made.long_samples(n)} dry_run=true"
        ),
        "sft": Row("steps", (2, 30, 300), lambda n: f"sft {training(n)}"),
        "kto": Row(
            "steps", (2, 30, 300), lambda n: f"kto {training(n)} model.path={made.output(f'sft {training(1)}')}/model"
        ),
        "ttrl": Row(
            "steps of 32",
            (1, 10, 100),
            lambda n: f"ttrl {_TINY} {_BRIEF.replace('tasks', 'task')} parents=2 rollouts=16 steps={n}",
        ),
        "rl": Row(
            "steps of 32",
            (1, 10, 100),
            lambda n: f"rl {_TINY} parents={made.searches(8)} prompts=4 rollouts=8 max_new_tokens=16 steps={n}",
        ),
        "export": Row("million weights", (4, 40, 400), lambda n: f"export checkpoint={made.checkpoint(n)}"),
        "eval scripted": Row("attempts", (20, 200, 2000), lambda n: f"eval {scripted(n)}"),
        "eval model": Row("attempts", (6, 300, 3000), lambda n: f"eval {_TINY} {_BRIEF} iterations={n // 3}"),
        "probe": Row(
            "replies",
            (47, 470, 4700),
            lambda n: (
                f"probe {_TINY} parents={made.searches(24)} max_new_tokens=16 prompts={min(n // 47, 10)} "
                f"samples={max(n // 470, 1)}"
            ),
        ),
        "policy": Row(
            "episodes", (8, 128, 1280), lambda n: f"policy scripted=true tasks=Pendulum-v1 budget={n} iterations={n}"
        ),
        "tasks": Row("tasks", (1, 12, 100), lambda n: "tasks" + {1: " tasks=prism", 12: " tasks=offline"}.get(n, "")),
        "score": Row(
            "numbers", (100, 50_000, 500_000), lambda n: f"score task=first_autocorr_ineq program={made.program(n)}"
        ),
        "report": Row("attempts", (20, 200, 2000), lambda n: f"report runs={made.output(f'eval {scripted(n)}')}"),
        "pipeline": Row("steps", (1, 6, 60), lambda n: f"pipeline {rounds} rounds={n}"),
        "sweep": Row(
            "points",
            (1, 2, 20),
            lambda n: (
                f"sweep {_TINY} data={made.short_samples()} num_tasks=[{','.join(map(str, range(1, n + 1)))}] "
                f"extra.sft=trainer.max_steps=1 \"extra.eval='{_BRIEF} seeds=1 iterations=1'\""
            ),
        ),
        "eft.run": Row("attempts", (47, 235, 2350), lambda n: f"eft.run collect iterations={n // 47}"),
        "eft.transitions": Row("rows", (300, 1000, 10_000), lambda n: f"eft.transitions {made.logs(n)}"),
        "eft.results": Row("attempts", (20, 200, 2000), lambda n: f"eft.results {made.output(f'eval {scripted(n)}')}"),
    }


def seconds_to_answer(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*_EFT, *arguments], capture_output=True)
    return time.perf_counter() - started


def measured_line(name: str, row: Row, sizes: Sequence[str], made: Inputs) -> str:
    """Run a row at these sizes, and return its line of the table."""
    amounts = dict(zip(_SIZES, row.amounts, strict=False))
    cells = []
    for size in sizes:
        if size not in amounts:
            cells.append("")
            continue
        command = row.command(amounts[size])
        if name not in _WRITE_NO_FOLDER:
            command += f" out={made.folder}/{name.replace(' ', '-')}-{size}"
        seconds, peak = made.run(command)
        cells.append(f"{seconds:.1f} s, {peak:.2f} GB")
    inputs = " / ".join(f"{amounts[size]:,}" for size in sizes if size in amounts)
    return f"| `{name}` | {inputs} {row.unit} | {' | '.join(cells)} |"


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        made = Inputs(Path(scratch))
        table = rows(made)
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--only", nargs="+", choices=["help", *table], default=["help", *table], help="rows")
        parser.add_argument("--sizes", nargs="+", choices=list(_SIZES), default=list(_SIZES))
        options = parser.parse_args()
        print(measure.machine())
        if "help" in options.only:
            for title, argument in (("--help", "--help"), ("an unknown key", "colour=red")):
                print(f"Slowest answer to {title}: {max(seconds_to_answer(stage, argument) for stage in STAGES):.2f} s")
        sizes = [size for size in _SIZES if size in options.sizes]
        print(f"| Command | Input | {' | '.join(_SIZES[size] for size in sizes)} |")
        print("|---" * (2 + len(sizes)) + "|")
        for name, row in table.items():
            if name in options.only:
                print(measured_line(name, row, sizes, made), flush=True)


if __name__ == "__main__":
    main()
