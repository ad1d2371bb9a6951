"""Runs a coding agent with all of the user's access, except to some folders.

    python -m eft.policy.blinkers WORKSPACE HIDDEN_FOLDERS_AS_JSON COMMAND...

Landlock can only allow, so we allow everything beside each hidden folder and beside each folder above it. Nothing new
can then be made directly in those folders above. The agent's home and temporary folder may be among them, and get
stand-ins.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from landlockpy import AccessFS, AccessNet, Ruleset

_ON_A_FILE = AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.READ_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV


def run_without(hidden: Sequence[Path], workspace: Path, command: Sequence[str]) -> None:
    """Replace this process with `command`, which can read and write nothing in `hidden` but its `workspace`."""
    above = {parent for folder in hidden for parent in folder.parents}
    private = workspace.with_name(".agent")
    (private / "tmp").mkdir(parents=True, exist_ok=True)
    os.environ["TMPDIR"] = str(private / "tmp")
    if Path.home().resolve() in above:
        os.environ["HOME"] = str(_mirror(Path.home(), private / "home"))
    with Ruleset(handled_net=AccessNet.NONE) as rules:
        rules.allow_path("/", AccessFS.READ_DIR)
        for path in [workspace, private, *_all_but(Path("/"), set(hidden), above)]:
            with suppress(OSError):  # it has gone, or the user has no access to it either
                rules.allow_path(path, rules.handled_fs if path.is_dir() else rules.handled_fs & _ON_A_FILE)
        rules.restrict()
    os.execv(command[0], list(command))


def _all_but(folder: Path, hidden: set[Path], above: set[Path]) -> Iterator[Path]:
    """The fewest paths that cover `folder` without the hidden ones. A link is covered where it leads, or not at all."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path in hidden or path.is_symlink():
                continue
            if path in above:
                yield from _all_but(path, hidden, above)
            else:
                yield path


def _mirror(home: Path, stand_in: Path) -> Path:
    """A folder with a link to everything in `home`, so that the agent finds its settings and can add new ones."""
    stand_in.mkdir(exist_ok=True)
    for path in home.iterdir():
        with suppress(FileExistsError):
            (stand_in / path.name).symlink_to(path)
    return stand_in


if __name__ == "__main__":
    run_without([Path(folder) for folder in json.loads(sys.argv[2])], Path(sys.argv[1]), sys.argv[3:])
