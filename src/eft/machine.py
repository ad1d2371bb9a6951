"""This machine: where the recipe's files and cache are, and its cores and processes."""

import ctypes
import errno
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from eft.errors import UserError

_PR_SET_PDEATHSIG = 1

PACKAGE = Path(__file__).resolve().parent

# A wheel carries the top-level folders inside the package; a checkout has them beside src/.
RECIPE = PACKAGE / "_recipe" if (PACKAGE / "_recipe").is_dir() else PACKAGE.parents[1]


def cache_dir(name: str) -> Path:
    """A folder for things that can be recomputed, under $EFT_CACHE or the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eft"
    folder = Path(os.environ.get("EFT_CACHE") or default) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise UserError(
            f"cannot write to the cache in {folder} ({error.strerror}); set $EFT_CACHE to a folder of your own"
        ) from None
    return folder


def python_folders(prefixes: Iterable[str], packages: Iterable[str]) -> list[Path]:
    """What an interpreter reads. Not the whole of a prefix: a virtual environment's may be the user's project."""
    parts = ("lib", "lib64", "bin", "pyvenv.cfg")
    return [*(Path(prefix, part) for prefix in prefixes for part in parts), *map(Path, packages)]


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < 1 << 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def free_port() -> int:
    """A port on loopback that nothing listens on at the moment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def gpu_count() -> int:
    """The NVIDIA GPUs that the driver lists and $CUDA_VISIBLE_DEVICES allows, without importing torch."""
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    listed = len(re.findall(r"^GPU \d+:", listing, re.MULTILINE))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return listed
    return min(listed, len([name for name in visible.split(",") if name not in ("", "-1")]))


def die_with_parent(signal: int) -> None:
    """Have the kernel send this process `signal` when its parent dies, however it dies."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal)
