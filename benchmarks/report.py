"""`eft report` over 4 models × 22 tasks × 5 seeds × 100 attempts, with journal lines of the paper's length.

python -m benchmarks.report
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import finch_like, measure
from eft.runs import read_json, write_json

_TASKS = ("circle_packing_26", "erdos_min_overlap")
_FILLER = "x" * int(3.5 * (finch_like.MEAN_PROMPT_TOKENS + finch_like.MEAN_REPLY_TOKENS))


def generate(folder: Path) -> None:
    """Real scripted searches on two tasks, lengthened, and repeated under 22 names."""
    overrides = ["scripted=true", f"tasks=[{','.join(_TASKS)}]", "seeds=5", f"out={folder}"]
    measure.run([sys.executable, "-m", "eft", "eval", *overrides])
    for path in folder.glob("*/*/transitions.jsonl"):
        rows = [json.loads(line) | {"user": _FILLER} for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    saved = read_json(folder / "results.json")
    names = {f"{task}_{number}": task for task in _TASKS for number in range(11)}
    for name, task in names.items():
        shutil.copytree(folder / task, folder / name)
    saved["tasks"] = {name: saved["tasks"][task] for name, task in names.items()}
    saved["results"] = [
        row | {"task": name} for name, task in names.items() for row in saved["results"] if row["task"] == task
    ]
    write_json(folder / "results.json", saved)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runs = [Path(scratch, f"model-{number}") for number in range(4)]
        generate(runs[0])
        for copy in runs[1:]:
            shutil.copytree(runs[0], copy)
        command = [sys.executable, "-m", "eft", "report", f"runs=[{','.join(map(str, runs))}]", f"out={scratch}/report"]
        seconds, peaks = zip(*(measure.run(command) for _ in range(3)), strict=True)
    print(f"{measure.machine()}\n{measure.spread(seconds, '.1f')} s, {max(peaks):.2f} GB")
