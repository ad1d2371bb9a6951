"""`eft report` over 4 models × 22 tasks × 5 seeds × 100 attempts, with programs, prompts and replies of real length.

python -m benchmarks.report [ATTEMPTS]
"""

import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks import finch_like, measure
from eft.lengths import BYTES_PER_TOKEN
from eft.machine import PACKAGE
from eft.records import Reply, Transition
from eft.runs import MANIFEST, read_json, write_json
from eft.search.journal import TRANSITIONS, search_folder
from eft.search.results import AttemptCounts, ResultsFile, SearchResult
from eft.tasks.task import Evaluation

MODELS = 4
SEEDS = 5
_TASKS_BY_LINES = {120: 8, 300: 12, 1000: 2}  # how many tasks have programs of each length; a line has about 40 bytes
_LINES_CHANGED = 40
_DRAWN_TASKS = 6
_ERRORS = ["NameError: name 'x' is not defined (line 7)", "IndexError: out of range", "timed out after 60 s", "no edit"]


@cache
def _source_lines() -> list[str]:
    """Programs, prompts and replies are all cut from the catalogue's own Python."""
    return [
        line for path in sorted((PACKAGE / "tasks" / "catalog").rglob("*.py")) for line in path.read_text().split("\n")
    ]


def _code(stream: random.Random, lines: int) -> list[str]:
    start = stream.randrange(len(_source_lines()))
    return [_source_lines()[(start + number) % len(_source_lines())] for number in range(lines)]


def _text(stream: random.Random, tokens: int) -> str:
    characters = int(tokens * BYTES_PER_TOKEN)
    return "\n".join(_code(stream, characters // 20))[:characters]


def _search(stream: random.Random, lines: int, attempts: int) -> Iterator[Transition]:
    """Each attempt rewrites a part of one of the best programs. A quarter fail, and about a quarter improve."""
    programs = [(Evaluation.valid(1.0, 1.0), "0", _code(stream, lines))]
    for number, (prompt_tokens, reply_tokens) in enumerate(finch_like.lengths(attempts, stream.randrange(99)), 1):
        before, parent_id, parent = stream.choice(sorted(programs, key=lambda each: each[0].score)[-5:])
        place = stream.randrange(lines - _LINES_CHANGED)
        child = [*parent[:place], *_code(stream, _LINES_CHANGED), *parent[place + _LINES_CHANGED :]]
        value = before.score * stream.gauss(0.99, 0.02)
        error = stream.choice(_ERRORS) if stream.random() < 0.25 else None
        after = Evaluation.invalid(error) if error else Evaluation.valid(value, value)
        if not error:
            programs.append((after, str(number), child))
        reply = Reply(
            _text(stream, reply_tokens // 4), _text(stream, 3 * reply_tokens // 4), "stop", prompt_tokens, reply_tokens
        )
        transition = Transition(
            task="generated",
            run="generated",
            scaffold="eft",
            id=str(number),
            system="Improve it.",
            user=_text(stream, prompt_tokens),
            reply=reply,
            parent_code="\n".join(parent),
            child_code="\n".join(child),
            parent_metrics=before.metrics,
            child_metrics=after.metrics,
            parent_id=parent_id,
            iteration=number,
        )
        if error == "no edit":
            transition = replace(transition, child_code=None, child_metrics={}, error="no code block in the reply")
        yield transition


def _store(transitions: list[Transition], folder: Path, like: SearchResult) -> SearchResult:
    """Write a search's journal and best program, and return its result."""
    folder.mkdir(parents=True)
    (folder / TRANSITIONS).write_text("".join(each.to_json() + "\n" for each in transitions))
    curve = [1.0]
    lineages: dict[str | None, list[int]] = {"0": []}
    best = "0"
    for each in transitions:
        value = Evaluation.of_child(each).value or 0.0
        lineages[each.id] = [*lineages[each.parent_id], int(each.id)]
        if value > curve[-1]:
            best = each.id
        curve.append(max(curve[-1], value))
    (folder / "best.py").write_text(transitions[int(best) - 1].child_code or "")
    return replace(
        like,
        attempts=len(transitions),
        initial=curve[0],
        best=curve[-1],
        curve=list(curve[1:]),
        lineage=lineages[best],
        outcomes=AttemptCounts(**Counter(each.outcome for each in transitions)),
        completion_tokens=sum(each.reply.completion_tokens or 0 for each in transitions),
    )


def generate(out: Path, model: int, attempts: int, real: Path) -> None:
    """A model's searches, described as the `real` evaluation is. Tasks of one length share their files by links."""
    saved = ResultsFile.read(real)
    (described,) = saved.tasks.values()
    results = []
    for lines, tasks in _TASKS_BY_LINES.items():
        names = [f"task_{lines}_{number}" for number in range(tasks)]
        for seed in range(SEEDS):
            first = search_folder(out, names[0], seed)
            transitions = list(_search(random.Random(f"{model} {lines} {seed}"), lines, attempts))
            result = _store(transitions, first, saved.results[0])
            for number, name in enumerate(names):
                if number:
                    shutil.copytree(first, search_folder(out, name, seed), copy_function=os.link)
                drawing = result.drawing if number < _DRAWN_TASKS and tasks == max(_TASKS_BY_LINES.values()) else None
                results.append(replace(result, task=name, seed=seed, drawing=drawing))
    replace(saved, tasks={result.task: described for result in results}, results=results).write(out)
    manifest = read_json(real / MANIFEST)
    write_json(out / MANIFEST, manifest | {"config": manifest["config"] | {"iterations": attempts, "seeds": SEEDS}})


def generate_all(scratch: Path, attempts: int) -> list[Path]:
    brief = ["scripted=true", "search=short", "tasks=circle_packing_26", "seeds=1", "iterations=1"]
    measure.run([sys.executable, "-m", "eft", "eval", *brief, f"out={scratch / 'real'}"])
    runs = [scratch / f"model-{model}" for model in range(MODELS)]
    for model, out in enumerate(runs):
        generate(out, model, attempts, scratch / "real")
    return runs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        runs = generate_all(Path(scratch), attempts=int(sys.argv[1]) if sys.argv[1:] else 100)
        journals = sum(path.stat().st_size for run in runs for path in run.glob(f"*/*/{TRANSITIONS}"))
        command = [sys.executable, "-m", "eft", "report", f"runs=[{','.join(map(str, runs))}]", f"out={scratch}/report"]
        seconds, peaks = zip(*(measure.run(command) for _ in range(3)), strict=True)
        page = Path(scratch, "report", "index.html").stat().st_size
    print(f"{measure.machine()}\n| Journals | Seconds | Memory | Page |\n|---|---|---|---|")
    print(f"| {journals / 1e9:.1f} GB | {measure.spread(seconds, '.1f')} | {max(peaks):.2f} GB | {page / 1e6:.1f} MB |")
