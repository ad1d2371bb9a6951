"""`eft collect` against one stock OpenEvolve process per task, on the same tasks and the same stand-in server.

python -m benchmarks.search
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import measure
from eft.config import TaskSources
from eft.tasks.family import Family
from eft.tasks.suites import built_in, resolve, suites
from eft.tasks.task import Task

_SERVER = """
import sys, time
from tests.stand_in import StandIn, mutate
server = StandIn()
server.answer = lambda body: time.sleep(float(sys.argv[1])) or mutate(body)
print(server.url, flush=True)
server.serve_forever()
"""

# The usual OpenEvolve evaluator: the program runs in a new interpreter, unconfined, and is then verified.
_EVALUATOR = '''
import pickle, runpy, subprocess, sys
verifier, params = runpy.run_path({verifier!r}), {params!r}
arguments = pickle.dumps(verifier["inputs"](**params) if "inputs" in verifier else ())
RUN = """import json, pickle, runpy, sys
answer = runpy.run_path(sys.argv[1])[{entry!r}](*pickle.load(sys.stdin.buffer))
sys.stdout.buffer.write(pickle.dumps(answer))"""

def evaluate(path):
    try:
        done = subprocess.run([sys.executable, "-c", RUN, path], input=arguments, capture_output=True, check=True)
        value = verifier["verify"](pickle.loads(done.stdout), **params)
        return {{"value": value, "combined_score": (value / {reference}) ** {sign}}}
    except Exception as error:
        return {{"combined_score": 0.0, "error": str(error)}}
'''


def stock_command(
    task: Task, family: Family, folder: Path, url: str, iterations: int, at_once: int = 1
) -> list[object]:
    variant = family.tasks[task.name]
    folder.mkdir(parents=True)
    (folder / "program.py").write_text(task.program)
    fields = {"verifier": str(family.folder / "verifier.py"), "params": variant.params, "entry": family.entry}
    (folder / "evaluator.py").write_text(
        _EVALUATOR.format(**fields, reference=variant.reference, sign=2 * task.maximize - 1)
    )
    config = {
        "llm": {"api_base": url, "api_key": "none", "models": [{"name": "stand-in"}], "timeout": 600},
        "prompt": {"system_message": task.statement},
        "evaluator": {"cascade_evaluation": False, "parallel_evaluations": at_once},
        "log_level": "ERROR",
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    files = [
        folder / "program.py",
        folder / "evaluator.py",
        "--config",
        folder / "config.yaml",
        "--output",
        folder / "out",
    ]
    return [sys.executable, "-m", "openevolve.cli", *files, "--iterations", iterations]


def our_command(tasks: list[Task], out: Path, url: str, iterations: int) -> list[object]:
    overrides = [f"tasks=[{','.join(task.name for task in tasks)}]", f"iterations={iterations}", f"out={out}"]
    return [sys.executable, "-m", "eft", "collect", *overrides, f"endpoint.url={url}", "endpoint.model=stand-in"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--slow-seconds", type=float, default=8)
    options = parser.parse_args()
    quick = [name for name in suites()["training"] if built_in()[name].domain != "constructive search"]
    tasks = resolve(quick[::2] + quick[1:2], TaskSources())[:22]
    attempts = options.iterations
    print(measure.machine(), "\n| Model | Contender | Searches | Seconds | Attempts/s | Peak GB |\n" + "|---" * 6 + "|")
    for delay in (0, options.slow_seconds):
        server = subprocess.Popen([sys.executable, "-c", _SERVER, str(delay)], stdout=subprocess.PIPE, text=True)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                url = server.stdout.readline().strip() if server.stdout else ""
                contenders = [("eft", len(tasks), [our_command(tasks, Path(scratch, "all"), url, attempts)])]
                if delay:
                    contenders.append(("eft", 1, [our_command(tasks[:1], Path(scratch, "one"), url, attempts)]))
                else:
                    stock = [
                        stock_command(task, built_in()[task.name], Path(scratch, task.name), url, attempts)
                        for task in tasks
                    ]
                    contenders.append(("OpenEvolve", len(tasks), stock))
                for name, searches, commands in contenders:
                    seconds, peak = measure.run(*commands, env={"OMP_NUM_THREADS": "1"})
                    model = f"{delay:g} s per reply" if delay else "instant"
                    figures = f"{seconds:.1f} | {searches * attempts / seconds:.1f} | {peak:.2f}"
                    print(f"| {model} | {name} | {searches} | {figures} |", flush=True)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
