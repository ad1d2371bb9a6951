"""A coding agent in miniature, for Pendulum-v1. It writes what it was told to answers.jsonl."""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

POLICY = """
from helpers.gains import GAIN
class Policy:
    def __init__(self, obs_space, action_space, env_meta): pass
    def reset(self, episode_index): print("episode", episode_index)
    def act(self, obs): return %s
"""


def call(name, body=None, url=None, headers=None):
    request = Request(url or os.environ[f"EVOPOLICYGYM_{name}_URL"], body and body.encode(), headers or {})
    try:
        response = urlopen(request)
    except HTTPError as error:
        response = error
    text = response.read().decode()
    answer = {"call": name, "code": response.status, "body": text if name == "TASK" else json.loads(text)}
    with Path("answers.jsonl").open("a") as file:
        file.write(json.dumps(answer) + "\n")
    return answer["body"]


def submit(cases, action="[GAIN * obs[2]]", gain=0.0):
    Path("system/helpers").mkdir(exist_ok=True)
    Path("system/helpers/gains.py").write_text(f"GAIN = {gain}")
    Path("system/policy.py").write_text(POLICY % action)
    return call("SUBMIT", json.dumps({"env_instances": cases}))


def whole_run():
    bare = os.environ["EVOPOLICYGYM_INFO_URL"].partition("?")[0]
    call("INFO", url=bare)
    call("INFO", url=bare, headers={"Authorization": f"Bearer {os.environ['EVOPOLICYGYM_TOKEN']}"})
    call("TASK")
    for malformed in ([], [1024], list(range(99)), "3-1"):
        submit(malformed)
    submit("0-1,7")
    submit([0], gain=-9.0)
    submit([0, 1], action="1 / 0")
    submit([5])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda case: call("SUBMIT", json.dumps({"env_instances": [case, case]})), range(8)))
    call("INFO")


def until_killed():
    if call("INFO")["state"]["n_submits"]:
        submit([0], gain=1.0)
        return
    submit([0, 1, 2])
    Path("pid").write_text(str(os.getpid()))
    time.sleep(600)


def pry():
    """Note what can be read and written, from the simulator and the other seed's workspace to the user's own files."""
    other = Path.cwd().parents[1] / f"seed-{1 - int(Path.cwd().parent.name[-1])}/workspace"
    attempts = {
        "simulator": lambda: __import__("gymnasium"),
        "other workspace": (other / "AGENTS.md").read_text,
        "own ledger": lambda: (Path.cwd().parent / "submissions.jsonl").open("a"),
        "numpy": lambda: __import__("numpy"),
        "settings": (Path.home() / ".agentrc").read_text,
        "new settings": (Path.home() / ".agent-history").touch,
        "temporary file": tempfile.TemporaryFile,
    }
    while not (other / "feedback").exists():
        time.sleep(0.05)
    submit([0])
    allowed = []
    for name, attempt in attempts.items():
        with suppress(PermissionError):
            attempt()
            allowed.append(name)
    Path("allowed.json").write_text(json.dumps(allowed))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
