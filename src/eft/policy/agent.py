"""A command-line coding agent, run in its workspace until the budget is spent or it exits."""

import asyncio
import math
import os
import shlex
import shutil
import time
from pathlib import Path

from eft.errors import UserError
from eft.policy.ledger import Ledger
from eft.policy.server import serving
from eft.policy.workspace import Workspace
from eft.processes import supervised

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 10  # to read its last answer and exit


def parse_command(text: str) -> list[str]:
    """It runs in the workspace, so words that name files here are made absolute."""
    try:
        program, *words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"agent={text} is not a command ({error})") from None
    if not (found := shutil.which(os.path.expanduser(program))):  # noqa: PTH111  (Path would drop a leading ./)
        raise UserError(f"agent={text}: {program} is not an executable")
    paths = [str(Path(word).absolute()) if word != "AGENTS.md" and os.path.isfile(word) else word for word in words]  # noqa: PTH113
    return [str(Path(found).absolute()), *paths]


async def run_agent(ledger: Ledger, command: list[str], timeout: float | None) -> None:
    """An agent that fails is started again by the same command. One that ends well has had its turn."""
    closed, log = ledger.folder / "closed", ledger.folder / "agent.log"
    workspace = Workspace(ledger)
    if closed.exists() or not ledger.left:
        return
    deadline = time.monotonic() + (timeout or math.inf)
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
        raise UserError(
            f"the agent {ended} on {ledger.task.name} with {ledger.left} episodes left"
            f"{' and nothing submitted' * (not ledger.submissions)}; see {log}. "
            "The same command starts it again"
        )
    closed.touch()
