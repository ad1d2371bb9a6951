"""What a cluster is made of, without one: sending files, translating paths, counting slots, and the messages."""

import asyncio
import os
import pickle
import random
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from eft.errors import UserError
from eft.machine import PACKAGE, cache_dir
from eft.sandbox.cluster import listing as listings
from eft.sandbox.cluster import versions
from eft.sandbox.cluster.listing import batches, list_files
from eft.sandbox.cluster.parcel import split
from eft.sandbox.cluster.pool import NodePool
from eft.sandbox.cluster.relocation import Relocation, installed_at
from eft.sandbox.cluster.store import Store, under
from eft.sandbox.job import PROGRAM, Access, Job, Outcome
from tests.helpers import ROOT, contents, free_port, run


def job(program="", arguments=(), judge=None, **access):
    return Job({PROGRAM: program}, "run", arguments, judge, 1, 1, 1, True, Access(**access))


def test_without_ray_only_a_cluster_is_refused(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    run("score", "task=tammes_14")
    assert "tammes_14" in capsys.readouterr().out
    with pytest.raises(UserError, match=r'sandbox.cluster needs Ray.*pip install ".\[cluster\]"'):
        run("score", "task=tammes_14", "sandbox.cluster=127.0.0.1:6379")


@pytest.mark.parametrize("address", ["auto", "head", "'ray://head:10001'", "head:0", "head:70000", "a..b:1", "6379"])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(UserError, match=r"sandbox\.cluster"):
        run("score", "task=tammes_14", f"sandbox.cluster={address}")


def test_an_address_where_nothing_listens_is_refused_at_once():
    pytest.importorskip("ray")
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match=f"no cluster answers at {address}"):
        run("score", "task=tammes_14", f"sandbox.cluster={address}")


@pytest.mark.parametrize("seed", range(5))
def test_files_of_any_size_arrive_whole_and_each_content_once(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(listings, "BATCH_BYTES", 16)
    stream = random.Random(seed)
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    kinds = [stream.randbytes(size) for size in (0, 1, 15, 16, 17, 32, stream.randrange(100))]
    for number in range(20):
        (source / stream.choice(["", "sub"]) / f"é {number}").write_bytes(stream.choice(kinds))
    listing = list_files([source], [])
    moved = contents(source)
    sent = list(batches(listing, set(listing.files.values())))
    assert sum(len(piece.data) for batch in sent for piece in batch) == sum(map(len, set(moved.values())))

    store = Store(tmp_path)
    assert store.lacks(listing) == set() and store.root(listing) is None
    source.rename(tmp_path / "gone")
    store.add(sent[0])  # a delivery that was broken off
    lacking = store.lacks(listing)
    for batch in sent:
        store.add(piece for piece in batch if piece.content in lacking)
    assert store.lacks(listing) == set()
    assert contents(under(store.root(listing), source)) == moved


def test_other_content_at_the_same_path_is_not_taken_for_a_shared_disk(tmp_path):
    path = tmp_path / "data"
    path.write_text("one")
    listing = list_files([path], [])
    path.write_text("another")
    lacking = Store(tmp_path).lacks(listing)
    assert len(lacking) == 1
    with pytest.raises(UserError, match="data has changed since the command began"):
        list(batches(listing, lacking))


def test_nothing_is_listed_that_a_program_could_not_read_or_that_may_hold_a_key(tmp_path, monkeypatch):
    folder = tmp_path / "data"
    monkeypatch.setenv("EFT_CACHE", str(folder / "cache"))
    (cache_dir("answers") / "one").write_text("hidden")
    for name, text in {"plain": "", ".env": "", "config.yaml": "API_KEY: x", "config_net.yaml": "depth: 3"}.items():
        (folder / name).write_text(text)
    for name in ("private", "granted"):
        (tmp_path / name).write_text(name)
    links = {"out": "../private", "in": "../granted", "loop": ".", "broken": "none", "answer": "cache/answers/one"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    listed = list_files([folder, tmp_path / "granted"], []).files
    assert sorted(path.name for path in listed) == ["config_net.yaml", "granted", "in", "plain"]


def test_the_value_of_a_users_variable_does_not_travel():
    travelling = pickle.dumps(split(job(environment={"KEY": "sk-secret", "MODE": "quick"}, from_user=("KEY",))))
    assert b"quick" in travelling and b"sk-secret" not in travelling


def test_paths_are_translated_for_a_node_and_back(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    elsewhere = ("/home/me/eft", "/home/me/packages", installed_at()[2])
    relocation = Relocation(list_files([data], []), Path("/copy"), elsewhere)
    text = f"{data} {data}/x '{data}'. {data}.csv {data}base /other{data}"
    judge = Path("/home/me/eft/tasks/compiled_judge.py")
    there = relocation.job(job(text, [{"file": data / "x"}, 3], judge, readable=(data,), environment={"D": str(data)}))
    copy = Path(f"/copy{data}")
    assert there.files[PROGRAM] == f"{copy} {copy}/x '{copy}'. {data}.csv {data}base /other{data}"
    assert there.arguments == [{"file": copy / "x"}, 3]
    assert there.access == Access((copy,), {"D": str(copy)})
    assert there.judge == PACKAGE / "tasks/compiled_judge.py"
    outcome = Outcome([there.files[PROGRAM], 1.5], output=f'File "{installed_at()[1]}/numpy/x.py"')
    assert relocation.outcome(outcome) == Outcome([text, 1.5], output='File "/home/me/packages/numpy/x.py"')


def test_the_libraries_of_the_extras_that_score_are_compared():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {Requirement(each).name for each in extras["policy"] + extras["algotune"]} <= set(versions.LIBRARIES)


def test_a_node_without_a_jobs_compiler_variable_or_interpreter_differs(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho numpy 2")
    compiler = tmp_path / "g++"
    compiler.write_text("#!/bin/sh\necho 12.2.0")
    for path in (python, compiler):
        path.chmod(0o755)
    needs = versions.of_job(Job({"program.cpp": ""}, "", (), None, 1, 1, 1, True), None)
    needs += versions.of_job(job(python=python, from_user=("LICENCE",)), None)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.setenv("LICENCE", "sk-secret")
        ours = versions.describe(needs)
        assert versions.differences(ours, versions.describe(needs)) == ""
        compiler.write_text("#!/bin/sh\necho 13.1.0")
        python.unlink()
        patch.delenv("LICENCE")
        differing = versions.differences(ours, versions.describe(needs))
    assert differing.startswith("g++ is 13.1.0 there and 12.2.0 here; $LICENCE is missing there and set here; python=")


@dataclass(eq=False)
class Node:
    slots: int
    has_gpu: bool = False


@pytest.mark.parametrize("seed", range(10))
def test_slots_are_never_overbooked_or_lost_while_nodes_come_and_go(seed):
    stream = random.Random(seed)
    pool = NodePool()
    running = []

    async def hold():
        async with pool.any_node(stream.randrange(3)) as node:
            running.append(node)
            try:
                assert running.count(node) <= node.slots
                for _ in range(stream.randrange(5)):
                    await asyncio.sleep(0)
            finally:
                running.remove(node)

    async def main():
        holders = [asyncio.create_task(hold()) for _ in range(200)]
        for _ in range(100):
            await asyncio.sleep(0)
            stream.choice(holders).cancel()
            if stream.random() < 0.1:
                pool.add(Node(stream.randint(1, 3)))
            if pool.nodes and stream.random() < 0.07:
                pool.remove(stream.choice(pool.nodes))
        pool.add(Node(1))
        ended = await asyncio.gather(*holders, return_exceptions=True)
        assert not [each for each in ended if isinstance(each, Exception)]
        held = [pool.any_node(0) for node in pool.nodes for _ in range(node.slots)]
        for each in held:
            await each.__aenter__()
        for each in held:
            await each.__aexit__(None, None, None)

    asyncio.run(asyncio.wait_for(main(), 30))


def test_the_lowest_rank_goes_first_and_a_task_moves_only_when_its_node_is_lost():
    pool = NodePool()
    order = []

    async def hold(rank):
        async with pool.any_node(rank):
            order.append(rank)

    async def home(task, needs_gpu=False):
        async with pool.home_of(task, needs_gpu) as node:
            return node

    async def main():
        first, second, with_gpu = Node(1), Node(1), Node(1, has_gpu=True)
        waiting = asyncio.gather(hold(3), hold(1), hold(2), home("timed"))
        await asyncio.sleep(0)
        pool.add(first)
        await waiting
        pool.add(second)
        pool.add(with_gpu)
        assert (order, await home("timed"), await home("kernel", needs_gpu=True)) == ([1, 2, 3], first, with_gpu)
        pool.remove(first)
        assert await home("timed") is second

    asyncio.run(main())


def test_the_slurm_template_gives_the_cpu_nodes_a_token_and_no_key(tmp_path):
    """Slurm and Python are stand-ins here, which record how they were called."""
    commands = {
        "srun": 'echo "$@" > srun.called; exec sleep 100',
        "python": f"""case "$*" in
            -c*) exec {sys.executable} "$@";;
            *cluster\\ head*) echo "$RAY_AUTH_TOKEN $*" > head.called; echo up; exec sleep 100;;
            *) until [ -s srun.called ]; do sleep 0.01; done; echo "$RAY_AUTH_TOKEN $*" > eft.called; exit 3;;
        esac""",
    }
    for name, body in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)
    variables = {"SLURMD_NODENAME": "gpu1", "SLURM_JOB_ID": "7", "EFT_NODE_VARIABLES": "LICENCE"}
    variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    command = ["bash", ROOT / "launch/cluster.sbatch", "eval", "seeds=2"]
    done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    head, srun, stage = ((tmp_path / f"{name}.called").read_text().split() for name in ("head", "srun", "eft"))
    assert done.returncode == 3
    assert len(head[0]) == 64 and head[0] not in done.stdout + done.stderr
    assert stage == [head[0], "-m", "eft", "eval", "seeds=2", "sandbox.cluster=gpu1:20007"]
    assert head[-4:] == ["head", "gpu1:20007", "--cores", "0"] and srun[-2:] == ["join", "gpu1:20007"]
    assert "--export=PATH,HOME,LANG,LD_LIBRARY_PATH,PYTHONPATH,EFT_CACHE,RAY_AUTH_TOKEN,LICENCE" in srun
