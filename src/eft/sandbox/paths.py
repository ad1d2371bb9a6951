"""Which files a confined process may use. Landlock enforces it."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

from landlockpy import AccessFS, Ruleset, Scope

from eft.sandbox.grants import own_installation

Rule = tuple[str, AccessFS]

_READ = AccessFS.READ_FILE | AccessFS.EXECUTE
_READ_AND_WRITE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_SYSTEM = """
    /bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/include /usr/share
    /usr/local/lib /usr/local/include /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/os-release /etc/fonts
    /dev/random /dev/urandom /dev/zero /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime
    /sys/devices/system /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu/cpu.cfs_period_us
""".split()
_FOR_THE_GPU = """
    /proc/driver/nvidia /proc/devices /proc/modules /proc/filesystems /proc/sys/vm
    /sys/bus/pci /sys/devices /sys/module /usr/local/nvidia /usr/local/cuda
""".split()


def system_rules(hidden: Set[Path]) -> list[Rule]:
    """What every confined process may use: the system's and Python's libraries and tools, less `hidden`."""
    folders = [*own_installation().folders, *map(Path, _SYSTEM), *_rust()]
    # psutil lists /proc to find a process's children. The broker opens the files of those that are its own.
    return [*dict(reading(folders, hidden)).items(), ("/proc", AccessFS.READ_DIR), (os.devnull, _READ_AND_WRITE)]


def _rust() -> list[Path]:
    """rustup's toolchains, but not cargo's folder, which holds the user's registry tokens."""
    home = os.environ.get("RUSTUP_HOME")
    program = shutil.which("rustup")  # cargo and rustc are links to it
    if not (home and program):
        return []
    return [Path(program), Path(home, "toolchains"), Path(home, "settings.toml")]


def gpu_rules(hidden: Set[Path]) -> list[Rule]:
    """NVIDIA's devices, what the driver reads about them, its libraries and the toolkit."""
    readable = list(map(Path, _FOR_THE_GPU))
    for folder in map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        if folder.is_absolute():
            readable += folder.glob("lib*.so*")
    if toolkit := os.environ.get("CUDA_HOME"):
        readable += (Path(toolkit, part) for part in ("bin", "include", "lib", "lib64", "nvvm", "targets"))
    devices = [(str(path), _READ_AND_WRITE | AccessFS.IOCTL_DEV) for path in Path("/dev").glob("nvidia*")]
    return [*reading(readable, hidden), *devices]


def reading(paths: Iterable[Path], hidden: Set[Path]) -> Iterator[Rule]:
    """Rules to read `paths`, but not the hidden folders that lie inside them.

    Landlock can only allow, so a folder that holds a hidden one is allowed entry by entry.
    """
    above_hidden = {parent for folder in hidden for parent in folder.parents}
    waiting = [path.resolve() for path in paths]
    while waiting:
        path = waiting.pop()
        with suppress(PermissionError):  # the user cannot read it either
            if path in above_hidden:
                yield str(path), AccessFS.READ_DIR
                waiting += (child for child in path.iterdir() if not (child in hidden or child.is_symlink()))
            elif path.is_dir():
                yield str(path), _READ | AccessFS.READ_DIR
            elif path.exists():
                yield str(path), _READ


def restrict(scratch: Path, rules: Sequence[Rule]) -> None:
    """Leave this process `rules`, all of `scratch`, and signals to what it starts."""
    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as ruleset:
        for path, access in rules:
            try:
                ruleset.allow_path(path, access)
            except FileNotFoundError:
                continue  # uninstalled since the server started
        ruleset.allow_path(scratch, ruleset.handled_fs & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK))
        ruleset.restrict()
