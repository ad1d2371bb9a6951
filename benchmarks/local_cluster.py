"""A real Ray head and nodes on this machine's loopback, for the benchmark and the tests."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

from eft.machine import free_port

_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process


class LocalCluster:
    """Each node has a cache of its own, as on another machine."""

    def __init__(self, folder: Path) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.folder = folder
        self.nodes: dict[str, psutil.Popen] = {}

    def start(
        self, name: str, cores: int, variables: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()
    ) -> None:
        """Start a node without waiting for it. The first is the head. `wrapper` is a command that runs the rest."""
        role = "join" if self.nodes else "head"
        command = [
            sys.executable,
            "-m",
            "eft.sandbox.cluster",
            role,
            self.address,
            f"--cores={cores}",
            f"--name={name}",
        ]
        own = {"EFT_CACHE": str(self.folder / name), "TMPDIR": str(self.folder), **(variables or {})}
        with (self.folder / f"{name}.log").open("w") as log:
            self.nodes[name] = psutil.Popen(
                [*wrapper, *command], env=os.environ | own, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )

    def wait_for(self, *names: str) -> None:
        for name in names:
            if not self.nodes[name].stdout.readline():
                raise RuntimeError(f"{name} did not start: {(self.folder / f'{name}.log').read_text()}")

    def processes(self, name: str) -> list[psutil.Process]:
        node = self.nodes[name]
        return [node, *node.children(recursive=True)] if node.poll() is None else []

    def kill(self, name: str) -> None:
        """End all of a node's processes at once, as a power cut would."""
        processes = self.processes(name)
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
        self.nodes[name].communicate()


@contextmanager
def local_cluster() -> Iterator[LocalCluster]:
    """A head with no cores. Meanwhile this process has the cluster's token."""
    # Ray's sockets are in the folder, and their paths may have only 107 bytes.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_AUTH_TOKEN=_TOKEN),
    ):
        cluster = LocalCluster(Path(folder))
        try:
            cluster.start("head", cores=0)
            cluster.wait_for("head")
            yield cluster
        finally:
            for name in reversed(cluster.nodes):
                if not cluster.nodes[name].stdout.closed:
                    cluster.kill(name)
