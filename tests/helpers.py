import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from eft import run as run_stage
from eft.config import Limits, TaskSources
from eft.sandbox.client import Sandbox
from eft.tasks.suites import resolve

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
EFT = [sys.executable, "-m", "eft"]
CPU_ZERO3 = ROOT / "launch" / "accelerate" / "cpu_zero3.yaml"


def run(stage, *overrides):
    """Run a stage in this process. A UserError is raised, not printed."""
    run_stage(stage, *map(str, overrides))


def eft(*arguments, **options):
    return subprocess.run([*EFT, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def two_ranks_command(script, *overrides):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CPU_ZERO3]
    return [*map(str, [*launcher, "--main_process_port", free_port(), ROOT / script, *overrides])]


def two_ranks(script, *overrides, succeeds=True, **options):
    done = subprocess.run(two_ranks_command(script, *overrides), capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read(path):
    return json.loads(Path(path).read_text())


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


def entry(number, delta=1.0, user=None, system="Improve it.", **fields):
    """A line of an OpenEvolve trace."""
    return {
        "iteration": number,
        "parent_id": "parent",
        "child_id": f"child-{number}",
        "parent_metrics": {"combined_score": 1.0},
        "child_metrics": {"combined_score": 1.0 + delta},
        "parent_code": "x = 0",
        "child_code": f"x = {number + 1}",
        "prompt": {"system": system, "user": user or f"Attempt {number}"},
        "llm_response": edit("x = 0", f"x = {number + 1}"),
        **fields,
    }


def evaluate(task, code=None, limits=None, start="short", **sources):
    """Score a program, by default the task's own. The short start is the quicker one."""
    (task,) = resolve([str(task)], TaskSources(start=start, **sources))

    async def score():
        async with Sandbox(limits or Limits()) as sandbox:
            return await task.evaluate(task.program if code is None else code, sandbox)

    return asyncio.run(score())


def own_task(folder, program, **fields):
    """A task in our layout, named after its folder, whose value is what `run()` returns."""
    task = {"domain": "toy", "statement": "Go high.", "entry": "run", "direction": "maximize", "timeout": 20}
    write_lines(folder / "task.yaml", [task | {"tasks": {folder.name: {}}} | fields])
    (folder / "program.py.jinja").write_text(program)
    (folder / "verifier.py").write_text("def verify(answer):\n    return answer\n")
    return folder


def example_task(heading, folder):
    """The files under a heading of docs/tasks.md, each of which begins with its name as a comment."""
    section = re.split(r"\n#{2,} ", (ROOT / "docs/tasks.md").read_text().partition(f"# {heading}\n")[2])[0]
    for name, content in re.findall(r"```\w+\n(?:#|//) ([\w.]+)\n(.*?)```", section, re.DOTALL):
        (folder / name).write_text(content)
    return folder


def third_party_task(folder, evaluator, program="step = 1", config=None):
    """A task in OpenEvolve's layout."""
    write_lines(folder / "config.yaml", [config or {}])
    (folder / "evaluator.py").write_text(evaluator)
    (folder / "initial_program.py").write_text(program)
    return folder
