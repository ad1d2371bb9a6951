"""Gets tasks' data from the pinned sources in downloads.yaml, into the cache.

A source has parts: files on the Hugging Face hub, or folders of a git repository. A part is put together and checked
in a staging folder, and then renamed into place. So a part that exists is whole.
"""

import hashlib
import math
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from filelock import FileLock
from pydantic import TypeAdapter

from eft.config import Settings
from eft.errors import UserError, first_line
from eft.identity import digest
from eft.machine import cache_dir
from eft.terminal import progress

_MEGABYTE = 10**6
_STALLED_SECONDS = 60
_PLAIN_FILES = ("100644", "100755")  # git's modes; the others are links and submodules


class Checksum(Settings):
    size: int  # bytes
    sha256: str


class HubFiles(Settings):
    """Files of a data set on the hub. The hub's client supplies the address, the user's token and any proxy."""

    hub: str
    revision: str
    files: dict[str, Checksum]
    under: str = ""

    @property
    def origin(self) -> str:
        return f"the hub's data set {self.hub}"

    @property
    def pin(self) -> str:
        return digest({name: file.sha256 for name, file in self.files.items()})

    def parts(self, params: Mapping[str, Any]) -> list[str]:
        return list(self.files)

    def fetch(self, parts: Sequence[str], staging: Path, title: str) -> Iterator[str]:
        """Write each part under `staging`, and yield it once it is whole and checked."""
        megabytes = {part: math.ceil(self.files[part].size / _MEGABYTE) for part in parts}
        with progress(f"{title} (MB)", sum(megabytes.values())) as advance:
            for part in parts:
                expected = self.files[part]
                sha256 = hashlib.sha256()
                (staging / part).parent.mkdir(parents=True, exist_ok=True)
                with (staging / part).open("wb") as file:
                    for block in self._megabytes_of(part):
                        file.write(block)
                        sha256.update(block)
                        advance(note=PurePosixPath(part).name)
                        if file.tell() > expected.size:
                            break
                if sha256.hexdigest() != expected.sha256:
                    raise UserError(f"{part} does not have the pinned checksum, so it was damaged or has been changed")
                yield part

    def _megabytes_of(self, name: str) -> Iterator[bytes]:
        import httpx2
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url = hf_hub_url(self.hub, name, repo_type="dataset", revision=self.revision)
        try:
            with get_session().stream("GET", url, headers=build_hf_headers(), timeout=_STALLED_SECONDS) as response:
                if response.status_code in (httpx2.codes.UNAUTHORIZED, httpx2.codes.FORBIDDEN):
                    raise UserError("access is refused; ask for it on the data set's page, then run `hf auth login`")
                response.raise_for_status()
                yield from response.iter_bytes(_MEGABYTE)
        except (httpx2.HTTPError, ConnectionError) as error:  # the latter under $HF_HUB_OFFLINE
            raise UserError(first_line(error)) from None


class GitFolders(Settings):
    """Folders of one commit. Git names every object by its hash, so the commit's id is a checksum of them all."""

    git: str
    commit: str
    under: str  # holds a folder for each task
    per_task: str  # that folder's name; {name} takes the task's parameters
    common: tuple[str, ...] = ()  # folders that every task needs

    @property
    def origin(self) -> str:
        return self.git

    @property
    def pin(self) -> str:
        return self.commit

    def parts(self, params: Mapping[str, Any]) -> list[str]:
        return [*self.common, f"{self.under}/{self.per_task.format_map(params)}"]

    def fetch(self, parts: Sequence[str], staging: Path, title: str) -> Iterator[str]:
        """Write each part under `staging`, and yield it once it is whole. No other file is transferred."""
        if not shutil.which("git"):
            raise UserError("git is not installed")
        repository = staging / ".git"
        _git(repository, "init", "--bare")
        _git(repository, "remote", "add", "origin", self.git)
        _git(repository, "fetch", "--depth=1", "--filter=blob:none", "--no-tags", "origin", self.commit)
        listings = {part: self._blobs(repository, part) for part in parts}
        with progress(f"{title} (files)", sum(map(len, listings.values()))) as advance:
            for part, blobs in listings.items():
                _git(repository, "fetch", "--filter=blob:none", "--no-tags", "origin", *set(blobs.values()))
                # Not a checkout, which would follow the user's settings for line ends and filters.
                contents = BytesIO(_git(repository, "cat-file", "--batch", stdin="\n".join(blobs.values())))
                for name in blobs:
                    *_, size = contents.readline().split()
                    if not size.isdigit():
                        raise UserError(f"{name} did not arrive")
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging / name).write_bytes(contents.read(int(size)))
                    contents.readline()
                advance(len(blobs), note=part)
                yield part

    def _blobs(self, repository: Path, part: str) -> dict[str, str]:
        """The ids of a folder's files, by their paths."""
        blobs = {}
        for line in _git(repository, "ls-tree", "-r", "-z", self.commit, "--", f"{part}/").split(b"\0")[:-1]:
            mode, _, blob, name = os.fsdecode(line).split(maxsplit=3)
            if mode not in _PLAIN_FILES or ".." in PurePosixPath(name).parts:
                raise UserError(f"{name} is not a plain file inside {part}")
            blobs[name] = blob
        if not blobs:
            raise UserError(f"commit {self.commit[:8]} has no {part}")
        return blobs


def _git(repository: Path, *arguments: str, stdin: str = "") -> bytes:
    settings = ("gc.auto=0", "maintenance.auto=false", "http.lowSpeedLimit=1", f"http.lowSpeedTime={_STALLED_SECONDS}")
    command = ["git", f"--git-dir={repository}", *(word for setting in settings for word in ("-c", setting))]
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run([*command, *arguments], input=stdin.encode(), capture_output=True, env=environment)
    if done.returncode != 0:
        lines = done.stderr.decode(errors="replace").splitlines()
        reasons = [line for line in lines if line.startswith(("fatal:", "error:"))] or lines or ["no reason given"]
        raise UserError(f"git {arguments[0]}: {reasons[0]}")
    return done.stdout


@cache
def pinned() -> dict[str, HubFiles | GitFolders]:
    """The sources, by their key under task_data."""
    listed = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return TypeAdapter(dict[str, HubFiles | GitFolders]).validate_python(listed)


def cached_folder(key: str) -> Path:
    """Where a source's parts go, in the source's own layout. Another pin has another folder."""
    return cache_dir("task-data") / f"{key}-{pinned()[key].pin[:12]}"


def missing_parts(key: str, params: Mapping[str, Any]) -> list[str]:
    """What the cache lacks for one task."""
    return _absent(cached_folder(key), pinned()[key].parts(params))


def _absent(folder: Path, parts: Iterable[str]) -> list[str]:
    return [part for part in dict.fromkeys(parts) if not (folder / part).exists()]


def download_parts(key: str, parts: Iterable[str]) -> None:
    """Get those that the cache lacks. A second command waits for the first, and then has less to do."""
    source = pinned()[key]
    folder = cached_folder(key)
    staging = folder.with_name(f".{folder.name}.staging")
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        absent = _absent(folder, parts)
        if not absent:
            return
        shutil.rmtree(staging, ignore_errors=True)  # left by a command that was killed
        staging.mkdir()
        try:
            for part in source.fetch(absent, staging, f"Downloading {key}"):
                (folder / part).parent.mkdir(parents=True, exist_ok=True)
                (staging / part).rename(folder / part)
        except UserError as error:
            raise UserError(f"could not get {key} from {source.origin} ({error})") from None
        finally:
            shutil.rmtree(staging, ignore_errors=True)
