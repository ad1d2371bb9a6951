"""The misses and false alarms of the recogniser of held-out tasks, going by a prompt's content alone.

python -m benchmarks.held_out
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from eft.tasks.held_out import RunRecogniser
from eft.terminal import say, show_table

RESTATEMENTS = Path(__file__).parent / "restatements"
Case = tuple[str, str | None, str, str]  # its group, the held-out task that it is, its statement and its program


def recognise(statement: str, program: str = "Improve it.") -> str | None:
    recogniser = RunRecogniser()
    recogniser.add("run", [], statement.encode(), program.encode())
    return min((match.task for match in recogniser.matches()["run"] if match.held_out), default=None)


def restatements(name: str) -> Iterator[Case]:
    for line in (RESTATEMENTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        yield f"{name}: {row['style']}", row["task"], row["text"], "Improve it."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["dev", "test"])
    options = parser.parse_args()
    cases = [case for name in options.sets for case in restatements(name)]
    counts: dict[str, Counter[str]] = {}
    for group, task, statement, program in cases:
        found = recognise(statement, program)
        outcome = ("found" if found else "missed") if task else ("false alarm" if found else "passed")
        counts.setdefault(group, Counter())[outcome] += 1
        if outcome in ("missed", "false alarm"):
            say(f"{outcome}, {group}: {task or found}: {statement[:60]!r}")
    columns = ["found", "missed", "passed", "false alarm"]
    show_table(["set", *columns], [[group, *(counts[group][each] for each in columns)] for group in sorted(counts)])


if __name__ == "__main__":
    main()
