"""The misses and false alarms of the recogniser of held-out tasks, going by a prompt's content alone.

python -m benchmarks.held_out [--galapagos FOLDER]

FOLDER is `galapagos/tasks` of the open-galapagos package, unpacked.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml

from eft.identity import digest
from eft.tasks.held_out import RunRecogniser, held_out_by_name
from eft.terminal import say, show_table

RESTATEMENTS = Path(__file__).parent / "restatements"
Case = tuple[str, str | None, str, str]  # its group, the held-out task that it is, its statement and its program

# The package's folders that hold a held-out task under a name that we do not list.
_ALSO_HELD_OUT = {
    "alphaevolve_packing_circles_sum_radii": "circle_packing_26",
    "alphaevolve_autocorrelation_problems": "first_autocorr_ineq",
}


def recognise(statement: str, program: str = "Improve it.") -> str | None:
    recogniser = RunRecogniser()
    recogniser.add("run", [], statement.encode(), program.encode())
    return min((match.task for match in recogniser.matches()["run"] if match.held_out), default=None)


def restatements(name: str) -> Iterator[Case]:
    for line in (RESTATEMENTS / f"{name}.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        yield f"{name}: {row['style']}", row["task"], row["text"], "Improve it."


def galapagos(folder: Path) -> Iterator[tuple[str, Case]]:
    """Its cards, with their starting programs."""
    for path in sorted(folder.rglob("card.yaml")):
        name = path.parent.name
        program = next(path.parent.glob("initial_program.*"), None)
        task = _ALSO_HELD_OUT.get(name) or held_out_by_name(re.sub("^frontiercs_problem", "frontier_cs", name))
        half = "dev" if int(digest(name), 16) % 2 else "test"  # the signatures were tuned on the first half only
        statement = str(yaml.safe_load(path.read_bytes()).get("description"))
        yield name, (f"{half}: galapagos", task, statement, program.read_text(errors="replace") if program else " ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--galapagos", type=Path)
    parser.add_argument("--sets", nargs="+", default=["dev", "test"])
    options = parser.parse_args()
    cases = [(case[2][:60], case) for name in options.sets for case in restatements(name)]
    cases += galapagos(options.galapagos) if options.galapagos else []
    counts: dict[str, Counter[str]] = {}
    for name, (group, task, statement, program) in cases:
        if group.partition(":")[0] in options.sets:
            found = recognise(statement, program)
            outcome = ("found" if found else "missed") if task else ("false alarm" if found else "passed")
            counts.setdefault(group, Counter())[outcome] += 1
            if outcome in ("missed", "false alarm"):
                say(f"{outcome}, {group}: {task or found}: {name!r}")
    columns = ["found", "missed", "passed", "false alarm"]
    show_table(["set", *columns], [[group, *(counts[group][each] for each in columns)] for group in sorted(counts)])


if __name__ == "__main__":
    main()
