"""A command-line coding agent, run in its workspace until the budget is spent or it exits."""

import asyncio
import json
import math
import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from eft.config import PolicyConfig
from eft.errors import UserError
from eft.policy.agent_api import serving
from eft.policy.ledger import Ledger
from eft.policy.workspace import Workspace
from eft.runs import read_manifest
from eft.sandbox.supervised import supervised

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10  # to read its last answer and exit


def parse_command(text: str) -> list[str]:
    """Split the agent's command into words. It runs in the workspace, so paths of files here are made absolute."""
    try:
        program, *words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"agent={text} is not a command ({error})") from None
    if not (found := shutil.which(os.path.expanduser(program))):  # noqa: PTH111  (Path would drop a leading ./)
        raise UserError(f"agent={text}: {program} is not an executable")
    paths = [str(Path(word).absolute()) if word != "AGENTS.md" and os.path.isfile(word) else word for word in words]  # noqa: PTH113
    return [str(Path(found).absolute()), *paths]


async def run_agent(ledger: Ledger, command: list[str], config: PolicyConfig) -> None:
    """Run the agent in its workspace.

    One that fails is started again by the same command; one that exits well is not.
    """
    closed = ledger.folder / "closed"
    log = ledger.folder / "agent.log"
    workspace = Workspace(ledger)
    if closed.exists() or not ledger.left:
        return
    if config.sandbox.confine:
        hidden = [*ledger.environment.simulators, *map(str, _policy_runs(config.out.resolve()))]
        blinkers = [sys.executable, "-P", "-m", "eft.policy.blinkers"]
        command = [*blinkers, str(workspace.folder.resolve()), json.dumps(hidden), *command]
    deadline = time.monotonic() + (config.agent_timeout or math.inf)
    with (
        serving(workspace) as server,
        supervised(command, log, os.environ | server.variables, workspace.folder) as agent,
    ):
        while (status := agent.poll()) is None and time.monotonic() < deadline and not server.failure:
            if not ledger.left:
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)
    await workspace.close()
    if server.failure:
        raise server.failure
    if ledger.left and (status or not ledger.submissions):
        ended = "ran out of time" if status is None else f"exited with status {status}"
        left = f"{ledger.left} episodes left" + ("" if ledger.submissions else " and nothing submitted")
        raise UserError(
            f"the agent {ended} on {ledger.task.name} with {left}; see {log}. The same command starts it again"
        )
    closed.touch()


def _policy_runs(out: Path) -> list[Path]:
    """This command's output folder, and those of other runs of `eft policy` beside it."""
    runs = [out]
    for folder in out.parent.iterdir():
        with suppress(UserError, OSError):  # someone else's
            if folder != out and (read_manifest(folder) or {}).get("stage") == "policy":
                runs.append(folder.resolve())
    return runs
