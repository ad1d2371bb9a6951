"""Downloading tasks' data, from a hub on loopback and from a git repository in a folder."""

import hashlib
import os
import random
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from huggingface_hub import constants, snapshot_download

from eft.config import TaskSources
from eft.errors import UserError
from eft.tasks import downloads
from eft.tasks.installed import galapagos_folder
from eft.tasks.outside_data import SYMBOLIC_REGRESSION, as_hub_cache, download
from eft.tasks.suites import built_in, resolve, suites
from tests.helpers import contents, wait_for

TABLES = {
    f"llm_sql/datasets/{name}.csv": random.Random(name).randbytes(1_500_000)
    for name in ("movies", "beer", "BIRD", "PDMX", "products")
}
BIRD = "llm_sql/datasets/BIRD.csv"
PROBLEM = {"statement.txt": b"Add.\r\n", "config.yaml": b"time: 1s\n", "chk.cpp": b"//", "testdata/1 a.in": b"\0\n\n"}
PROBLEM |= {"testdata/2.in": b"", "testdata/2.ans": b""}


class Hub(ThreadingHTTPServer):
    """Redirects each file's address to its content, as the hub does. `trouble` says what befalls BIRD.csv."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked = []
        self.trouble = None
        self.stalled = threading.Event()
        self.released = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/datasets/f20180301/adrs-data/resolve/abc/"):
            name = self.path.split("/abc/")[1]
            self.server.asked.append(name)
            gated = self.server.trouble == "gated" and self.headers["Authorization"] != "Bearer hf_mine"
            return self.answer(401 if gated else 302, b"", Location=f"/{name}")
        content = TABLES[self.path[1:]]
        trouble = self.server.trouble if self.path.endswith(BIRD) else None
        if trouble == "stall":
            self.answer(200, content[:-1], length=len(content))
            self.server.stalled.set()
            return self.server.released.wait(60)
        if trouble == "cut":
            return self.answer(200, content[:-1], length=len(content))
        changed = {"changed": content[::-1], "short": content[:-1], "long": content * 3}
        return self.answer(404 if trouble == "gone" else 200, changed.get(trouble, content))

    def answer(self, status, body, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def pins(monkeypatch, tmp_path):
    """An empty cache, and no source but those that the test adds."""
    real = dict(downloads.pinned())
    downloads.pinned().clear()
    monkeypatch.setenv("EFT_CACHE", str(tmp_path / "cache"))
    yield real
    downloads.pinned.cache_clear()


@pytest.fixture
def hub(monkeypatch, pins):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_other")
        files = {name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in TABLES.items()}
        downloads.pinned()["llm_sql"] = downloads.HubFiles(hub=pins["llm_sql"].hub, revision="abc", files=files)
        yield server
        server.released.set()
        server.shutdown()


def git(folder, *arguments, stdin=None):
    command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@localhost", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout.strip()


def pin(pins, repository, commit):
    source = pins["frontier_cs"].model_copy(update={"git": repository.as_uri(), "commit": commit})
    downloads.pinned()["frontier_cs"] = source


@pytest.fixture
def repository(tmp_path, pins):
    """In FrontierCS's layout, with problems 301, 302 and 3010. The pin is not its newest commit."""
    folder = tmp_path / "upstream"
    files = {f"problems/{n}/{name}": data for n in (301, 302, 3010) for name, data in PROBLEM.items()}
    files |= {"problems/302/testdata/1.ans": b"only 302 has this", "judge/include/testlib.h": b"// testlib\n"}
    for name, data in files.items():
        (folder / "algorithmic" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "algorithmic" / name).write_bytes(data)
    git(folder, "init")
    git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "pinned")
    pin(pins, folder, git(folder, "rev-parse", "HEAD"))
    (folder / "algorithmic/problems/301/statement.txt").write_text("Subtract.")
    git(folder, "commit", "-am", "later")
    return folder


def need(name):
    return built_in()[name].data, built_in()[name].tasks[name].params


def is_ready(name):
    data, params = need(name)
    return not data.to_download({}, params)


def test_every_task_of_the_paper_has_a_source_or_needs_none():
    for name in suites()["paper"]:
        data = built_in()[name].data
        assert data is None or data.packaged or data.key in downloads.pinned(), name


def test_the_checksums_are_those_in_the_package_s_cards():
    for key in ("eplb", "llm_sql"):
        card = yaml.safe_load((galapagos_folder() / f"adrs_{key}/card.yaml").read_bytes())
        theirs = {
            asset["uri"].split("/resolve/main/")[1]: {"size": asset["size_bytes"], "sha256": asset["sha256"]}
            for asset in card["external_resources"]
        }
        assert downloads.pinned()[key].model_dump()["files"] == theirs


def test_files_come_from_the_hub_once_and_then_need_no_setting(hub, tmp_path):
    download([need("llm_sql")], {"llm_sql": tmp_path})
    assert not hub.asked
    assert not is_ready("llm_sql")
    for _ in range(2):
        download([need("llm_sql"), need("llm_sql")], {})
    assert hub.asked == list(TABLES)
    assert is_ready("llm_sql")
    assert [path.read_bytes() for path in need("llm_sql")[0].files({}, {})] == list(TABLES.values())


def test_a_hub_task_still_gets_its_data_on_first_use(hub):
    resolve(["llm_sql"], TaskSources())
    assert contents(downloads.cached_folder("llm_sql")) == TABLES


@pytest.mark.parametrize(
    ("trouble", "message"),
    [("changed", "checksum"), ("short", "checksum"), ("long", "checksum"), ("cut", "closed"), ("gone", "404")],
)
def test_a_bad_download_leaves_only_whole_files_and_the_next_gets_the_rest(hub, tmp_path, trouble, message):
    hub.trouble = trouble
    with pytest.raises(UserError, match=f"llm_sql from .*adrs-data.*{message}"):
        download([need("llm_sql")], {})
    assert not is_ready("llm_sql")
    assert [path.name for path in sorted((tmp_path / "cache").rglob("*.csv"))] == ["beer.csv", "movies.csv"]
    hub.trouble = None
    hub.asked.clear()
    download([need("llm_sql")], {})
    assert hub.asked == list(TABLES)[2:]
    assert contents(downloads.cached_folder("llm_sql")) == TABLES


def test_a_killed_download_is_not_ready(hub, tmp_path):
    hub.trouble = "stall"
    script = f"""from eft.tasks import downloads
downloads.pinned()["llm_sql"] = downloads.HubFiles(**{downloads.pinned()["llm_sql"].model_dump()})
downloads.download_parts("llm_sql", {list(TABLES)})"""
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as process:
        assert hub.stalled.wait(60)
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.rglob("BIRD.csv")))
        process.send_signal(signal.SIGKILL)
    assert not is_ready("llm_sql")
    hub.trouble = None
    download([need("llm_sql")], {})
    assert contents(downloads.cached_folder("llm_sql")) == TABLES
    assert len(list(tmp_path.rglob("BIRD.csv"))) == 1


def test_a_gated_source_wants_the_user_s_token_and_does_not_hold_up_the_others(hub, repository, monkeypatch):
    hub.trouble = "gated"
    with pytest.raises(UserError, match="hf auth login"):
        download([need("llm_sql"), need("frontier_cs_301")], {})
    assert is_ready("frontier_cs_301")
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    download([need("llm_sql")], {})
    assert is_ready("llm_sql")


def test_only_the_chosen_folders_of_the_pinned_commit_arrive_byte_for_byte(repository, monkeypatch, tmp_path):
    (tmp_path / "gitconfig").write_text("[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    data, params = need("frontier_cs_301")
    assert "download=true" in data.lacks({}, params)
    download([(data, params)], {})
    expected = {f"algorithmic/problems/301/{name}": content for name, content in PROBLEM.items()}
    expected["algorithmic/judge/include/testlib.h"] = b"// testlib\n"
    assert contents(downloads.cached_folder("frontier_cs")) == expected
    assert data.lacks({}, params) is None
    assert len(data.files({}, params)) == len(PROBLEM)
    assert not is_ready("frontier_cs_302")


def test_a_damaged_repository_and_a_wrong_pin_give_nothing(repository, pins):
    with pytest.raises(UserError, match="has no algorithmic/problems/303"):
        download([need("frontier_cs_303")], {})
    swapped = git(repository, "rev-parse", "HEAD:algorithmic/problems/302/testdata/1.ans")
    other = git(repository, "hash-object", "-w", "--stdin", stdin="something else")
    objects = repository / ".git/objects"
    (objects / other[:2] / other[2:]).replace(objects / swapped[:2] / swapped[2:])
    with pytest.raises(UserError, match="could not get frontier_cs"):
        download([need("frontier_cs_301"), need("frontier_cs_302")], {})
    assert is_ready("frontier_cs_301")
    assert not is_ready("frontier_cs_302")
    pin(pins, repository, "1" * 40)
    assert not is_ready("frontier_cs_301")
    with pytest.raises(UserError, match="git fetch"):
        download([need("frontier_cs_301")], {})


@pytest.mark.parametrize("kind", ["link", "parent"])
def test_a_repository_cannot_write_outside_its_folder(repository, pins, tmp_path, kind):
    blob = git(repository, "hash-object", "-w", "--stdin", stdin=str(tmp_path))
    mode, parents = ("120000", []) if kind == "link" else ("100644", [".."] * 5)
    tree = git(repository, "mktree", stdin=f"{mode} blob {blob}\tescaped")
    for name in [*parents, "301", "problems"]:
        entry = f"040000 tree {tree}\t{name}"
        tree = git(repository, "mktree", stdin=entry)
    judge = git(repository, "rev-parse", "HEAD:algorithmic/judge")
    tree = git(repository, "mktree", stdin=f"{entry}\n040000 tree {judge}\tjudge")
    tree = git(repository, "mktree", stdin=f"040000 tree {tree}\talgorithmic")
    pin(pins, repository, git(repository, "commit-tree", "-m", "escape", tree))
    with pytest.raises(UserError, match="escaped is not a plain file"):
        download([need("frontier_cs_301")], {})
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("inside", ["..", ".", "algorithmic", "algorithmic/problems"])
def test_an_own_checkout_may_be_named_at_any_level(repository, inside):
    data, params = need("frontier_cs_301")
    folders = {"frontier_cs": repository / inside}
    assert sorted(path.read_bytes() for path in data.files(folders, params))[-2:] == [b"Subtract.", b"time: 1s\n"]
    assert re.match("303/statement.txt under", data.lacks(folders, {"problem": 303}))


def test_the_hub_s_client_finds_the_regression_data_offline(tmp_path):
    for version in ("first", "second"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "lsr_bench_data.hdf5").write_text(version)
        view = as_hub_cache(SYMBOLIC_REGRESSION, {"llm_srbench": tmp_path / version})
        options = {"repo_type": "dataset", "local_files_only": True, "cache_dir": view}
        found = snapshot_download("nnheui/llm-srbench", **options)
        assert (tmp_path / found / "lsr_bench_data.hdf5").read_text() == version
