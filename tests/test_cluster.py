"""A real Ray head and nodes on loopback, with one machine's results as the answer to compare with."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from benchmarks.local_cluster import local_cluster
from eft.config import Limits, TaskSources
from eft.sandbox.client import Sandbox
from eft.sandbox.job import PROGRAM
from eft.tasks.gym import environments
from eft.tasks.gym.arena import play
from eft.tasks.suites import resolve
from tests.helpers import EFT, contents, eft, lines, own_task, read, run, third_party_task, two_ranks, wait_for
from tests.test_tasks import frontier_problem, printing

pytestmark = [pytest.mark.long, pytest.mark.skipif(not find_spec("ray"), reason="the cluster extra is not installed")]

KEY = "sk-only-on-the-users-machine"
WHERE = "import os, time\ndef run(*_):\n    time.sleep({})\n    return os.environ['NODE']"
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")


def candidates_on(cluster, name):
    """The processes of a node that run in a scratch folder."""
    found = []
    for process in cluster.processes(name):
        try:
            if Path(process.cwd()).name.startswith("eft-"):
                found.append(process)
        except psutil.Error:
            continue
    return found


def journals(out):
    return {str(path.relative_to(out)): lines(path) for path in sorted(out.glob("*/seed-*/transitions.jsonl"))}


def test_a_search_that_loses_a_node_and_gains_one_writes_the_journals_of_one_machine(tmp_path):
    # Each candidate waits for a file while the node is killed, so the test does not depend on the machine's speed.
    gate = tmp_path / "open"
    program = f"import os, time\nx = 5.5\ndef run():\n    while x != 5.5 and not os.path.exists('{gate}'):\n"
    task = own_task(tmp_path / "gated", program + "        time.sleep(1 / 20)\n    return x", timeout=200)
    search = ["eval", f"tasks=[{task},tammes_14]", "scripted=true", "search=short", "iterations=6", "seeds=3"]
    with local_cluster() as cluster:
        cluster.start("first", cores=1)
        cluster.start("second", cores=1)
        cluster.wait_for("first", "second")
        command = [*EFT, *search, f"sandbox.cluster={cluster.address}", f"out={tmp_path / 'there'}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            try:
                wait_for(lambda: driver.poll() or (is_stuck(cluster, "first") and is_stuck(cluster, "second")))
                cluster.kill("second")
                cluster.start("third", cores=1)
                wait_for(lambda: driver.poll() or is_stuck(cluster, "third"))
                gate.touch()
                messages = driver.communicate(timeout=200)[1]
            finally:
                driver.kill()
    assert driver.returncode == 0, messages
    assert "Lost the node second (127.0.0.1)" in messages and "node first" not in messages
    run(*search, f"out={tmp_path / 'here'}")
    assert [len(rows) for rows in journals(tmp_path / "here").values()] == [6] * 6
    assert journals(tmp_path / "there") == journals(tmp_path / "here")
    assert not any(
        "error" in row["child_metrics"] for row in journals(tmp_path / "there")["gated/seed-0/transitions.jsonl"]
    )
    run(*search, f"out={tmp_path / 'there'}")  # the folder is not tied to its cluster


def is_stuck(cluster, name):
    """Whether a candidate on this node is waiting at the gate."""
    for process in candidates_on(cluster, name):
        try:
            program = Path(process.cwd(), PROGRAM).read_text()
        except (OSError, psutil.Error):
            continue
        if "os.path.exists" in program and "x = 5.5\n" not in program:
            return True
    return False


@pytest.mark.slow
def test_a_node_that_is_shut_down_candidate_first_spends_no_attempt(tmp_path):
    gate = tmp_path / "open"
    program = f"import os, time\ndef run():\n    while not os.path.exists('{gate}'):\n"
    program += "        time.sleep(0.05)\n    return 7"
    with local_cluster() as cluster:
        cluster.start("first", cores=1)
        cluster.wait_for("first")
        command = [*EFT, "score", f"task={own_task(tmp_path / 'gated', program, timeout=200)}"]
        with subprocess.Popen([*command, f"sandbox.cluster={cluster.address}"], stdout=subprocess.PIPE) as driver:
            try:
                wait_for(lambda: is_stuck(cluster, "first"))
                (candidate,) = candidates_on(cluster, "first")
                supervisor = candidate.parent()
                candidate.terminate()
                supervisor.wait(60)
                cluster.kill("first")
                gate.touch()
                cluster.start("second", cores=1)
                printed = driver.communicate(timeout=200)[0]
            finally:
                driver.kill()
    assert json.loads(printed)["value"] == 7


@pytest.mark.slow
def test_every_stage_that_scores_uses_the_cluster(tmp_path):
    # Only a node has the value that makes the program valid.
    program = "import os\nx = 5.5\ndef run():\n    return x * float(os.environ['FACTOR'])"
    task = own_task(tmp_path / "remote", program, environment={"FACTOR": None})
    with local_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        cluster.start("node", 2, {"FACTOR": "2"})
        cluster.wait_for("node")
        patch.setenv("FACTOR", "none")
        there = f"sandbox.cluster={cluster.address}"
        searched = tmp_path / "collect"
        run("collect", f"tasks=[{task}]", "scripted=true", "search=short", "iterations=6", there, f"out={searched}")
        run("probe", f"parents={searched}", "scripted=true", "prompts=2", there, f"out={tmp_path / 'probe'}")
        run("policy", "tasks=[CartPole-v1]", "scripted=true", "budget=4", there, f"out={tmp_path / 'policy'}")
        learning = "model=tiny-qwen3.5", "steps=1", "rollouts=3", "max_new_tokens=8", there
        run("rl", f"parents={searched}", "prompts=1", *learning, f"out={tmp_path / 'rl'}")
        two_ranks("train/ttrl.py", f"task={task}", "search=short", "parents=2", *learning, f"out={tmp_path / 'ttrl'}")
    for stage in ("collect", "ttrl"):
        assert read(tmp_path / stage / "results.json")["results"][0]["initial"] == 11


class Session:
    """One open sandbox on a cluster and one on this machine, which the tests below share.

    A process can use one cluster at a time, so a test that uses another from this process must stand above.
    """

    def __init__(self, cluster, private, runner, there, here, drivers_sockets):
        self.drivers_sockets = drivers_sockets
        self.cluster = cluster
        self.private = private  # a folder that the nodes cannot see, if this machine has mount namespaces
        self.run = runner.run
        self.there = there
        self.here = here

    def call(self, program, **options):
        return self.run(self.there.call({PROGRAM: program}, "run", 60, **options))

    def both(self, name, code=None, **sources):
        """A task's evaluation on the cluster, which must equal that on this machine."""
        (task,) = resolve([str(name)], TaskSources(start="short", **sources))
        there, here = (self.run(task.evaluate(code or task.program, each)) for each in (self.there, self.here))
        assert there == here
        return there

    def stored(self):
        """The files that the nodes were sent."""
        return list(self.cluster.folder.glob("*/cluster/contents/*"))


def hiding(folder):
    """A command that runs another with an empty folder over this one, or none where that is not allowed."""
    user = [] if os.getuid() == 0 else ["--map-root-user"]
    wrapper = ["unshare", *user, "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(folder)]
    works = shutil.which("unshare") and subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0
    return wrapper if works else []


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    private = tmp_path_factory.mktemp("private")
    with local_cluster() as cluster, pytest.MonkeyPatch.context() as patch, asyncio.Runner() as runner:
        wrapper = hiding(private)
        for name in ("a", "b"):
            cluster.start(name, 2, {"NODE": name, "LICENCE": "the-nodes-own"}, wrapper)
        cluster.wait_for("a", "b")
        for name, value in {"NODE": "driver", "LICENCE": KEY, "OPENAI_API_KEY": KEY}.items():
            patch.setenv(name, value)
        # Ray was imported before we could set any variable, as it may be in a user's notebook.
        patch.setattr("ray._private.services.node_ip_address_from_perspective", lambda _: pytest.fail("looked outside"))
        there = Sandbox(Limits(cluster=cluster.address, environment=["NODE"]))
        here = Sandbox(Limits(environment=["NODE"]))
        handler = signal.getsignal(signal.SIGTERM)
        earlier = {each.laddr for each in psutil.Process().net_connections()}
        runner.run(there.__aenter__())
        try:
            assert signal.getsignal(signal.SIGTERM) is handler
            runner.run(asyncio.wait_for(until(lambda: there.workers == 4), 120))
            sockets = [each for each in psutil.Process().net_connections() if each.laddr not in earlier]
            yield Session(cluster, private if wrapper else None, runner, there, here, sockets)
        finally:
            runner.run(there.__aexit__())
            runner.run(here.__aexit__())


@pytest.fixture
def private(session, request):
    if not session.private:
        pytest.skip("a node without the shared disk needs a mount namespace")
    return session.private / request.node.name[-20:]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


def test_candidates_spread_over_the_nodes_and_a_timed_task_keeps_to_one(session):
    async def places(timed, task="one"):
        programs = (WHERE.format(0.01 * n) for n in range(4))
        calls = (session.there.call({PROGRAM: program}, "run", 60, [task], timed=timed) for program in programs)
        return {outcome.value for outcome in await asyncio.gather(*calls)}

    assert session.run(places(timed=False)) == {"a", "b"}
    one, another = session.run(places(timed=True)), session.run(places(timed=True, task="another"))
    assert sorted([*one, *another]) == ["a", "b"]


def test_ray_listens_on_loopback_alone_and_has_no_dashboard(session):
    processes = [each for name in session.cluster.nodes for each in session.cluster.processes(name)]
    sockets = [each for process in processes for each in process.net_connections()] + session.drivers_sockets
    hosts = {address.ip for each in sockets for address in (each.laddr, each.raddr) if address}
    assert len(sockets) > 10 and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    logs = {path.name for path in session.cluster.folder.glob("ray-*/session_latest/logs/*")}
    assert "gcs_server.out" in logs and "dashboard.log" not in logs


def test_a_candidate_cannot_reach_ray(session):
    (raylet, *_) = session.cluster.folder.glob("ray-*/session_latest/sockets/raylet*")
    program = f"""
import os, socket
def fails(action):
    try:
        action()
    except PermissionError:
        return True
def run():
    denied = [
        fails(lambda: socket.socket().connect(("127.0.0.1", {session.cluster.address.partition(":")[2]}))),
        fails(lambda: socket.socket(socket.AF_UNIX).connect("{raylet}")),
        fails(lambda: os.listdir("{raylet.parent}")),
        fails(lambda: open("/proc/{session.cluster.nodes["a"].pid}/environ")),
    ]
    open_files = sum(os.path.exists(f"/proc/self/fd/{{number}}") for number in range(3, 1000))
    return denied, [name for name in os.environ if "RAY" in name], open_files
"""
    here = session.run(session.here.call({PROGRAM: program}, "run", 60))
    assert session.call(program).value == [[True] * 4, [], here.value[2]]


def test_a_candidate_starts_in_the_same_state_as_on_one_machine(session):
    program = """
import os, signal
def run():
    ignored = [number for number in range(1, 32) if signal.getsignal(number) == signal.SIG_IGN]
    return os.nice(0), sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])), ignored, sorted(os.environ)
"""
    assert session.call(program).value == session.run(session.here.call({PROGRAM: program}, "run", 60)).value


def test_a_cancelled_candidate_ends_on_its_node(session):
    def running():
        return candidates_on(session.cluster, "a") + candidates_on(session.cluster, "b")

    async def cancel():
        call = asyncio.ensure_future(session.there.call({PROGRAM: WHERE.format(500)}, "run", 600))
        await until(running)
        call.cancel()
        await until(lambda: not running())

    session.run(asyncio.wait_for(cancel(), 100))


def test_a_candidate_that_fails_is_reported_as_on_one_machine(session):
    assert "ZeroDivisionError" in session.both("tammes_14", "def sphere_points():\n    return 1 / 0").error


def test_data_reaches_a_node_once_by_content(session, private):
    def task_at(folder):
        (folder / "data").mkdir(parents=True)
        (folder / "data/numbers").write_bytes(b"7" * 100_000)
        (folder / "table.txt").write_text("x" * 50_000)
        program = f"def run():\n    return len(open('{folder}/data/numbers').read() + open('table.txt').read())"
        return own_task(folder, program, readable=["data"], ships=["table.txt"])

    def copies():
        return {path: path.stat().st_ino for path in session.stored() if path.stat().st_size == 100_000}

    async def on_both_nodes(folder):
        (task,) = resolve([str(folder)], TaskSources())
        evaluations = await asyncio.gather(*(task.evaluate(task.program, session.there) for _ in range(4)))
        return {evaluation.error or evaluation.value for evaluation in evaluations}

    assert session.run(on_both_nodes(task_at(private / "one"))) == {150_000}
    first = copies()
    assert session.run(on_both_nodes(task_at(private / "moved"))) == {150_000}
    assert len(first) == 2 and copies() == first
    missing = session.both(private / "one", f"def run():\n    open('{private}/one/data/none')")
    assert f"'{private}/one/data/none'" in missing.error


def test_a_shared_disk_is_used_in_place(session, tmp_path):
    before = session.stored()
    folder = third_party_task(tmp_path / "shared", "def evaluate(path):\n    return {'combined_score': 3}")
    assert session.both(folder).score == 3
    assert session.stored() == before


def test_keys_stay_on_the_users_machine(session, private):
    evaluator = "def evaluate(path):\n    return {'combined_score': float(open('data/weight').read())}"
    folder = third_party_task(private / "theirs", evaluator, config={"llm": {"api_key": KEY}})
    (folder / "data").mkdir()
    (folder / "data/weight").write_text("2.5")
    (folder / ".env").write_text(KEY)
    assert session.both(folder).score == 2.5

    program = "import os\ndef run():\n    return len(os.environ['LICENCE'])"
    (task,) = resolve([str(own_task(private / "ours", program, environment={"LICENCE": None}))], TaskSources())
    assert session.run(task.evaluate(program, session.there)).value == len("the-nodes-own")

    assert session.stored()
    assert not [name for name, content in contents(session.cluster.folder).items() if KEY.encode() in content]
    processes = [each for name in session.cluster.nodes for each in session.cluster.processes(name)]
    assert not [process for process in processes if KEY in process.environ().values()]


def test_the_users_own_judge_runs_with_its_folder(session, private):
    folder = own_task(private / "judged", "def run():\n    return 3")
    (folder / "factor.txt").write_text("4")
    (folder / "judge.py").write_text(
        "from pathlib import Path\n"
        "def judge(cell):\n"
        "    worker = cell.worker()\n"
        "    worker.load(cell.job.files, 'run')\n"
        "    return worker.call()[0] * int(Path(__file__).with_name('factor.txt').read_text())\n"
    )
    assert session.both(folder).value == 12


@needs_compiler
def test_a_checker_is_compiled_on_the_node_with_its_headers(session, private):
    frontier_problem(private, "301", "checker: chk.cc", "chk.cc", 'fscanf(fopen(v[2], "r"), "%lf", &got);')
    assert session.both("frontier_cs_301", printing("2"), task_data={"frontier_cs": private}).value == 37.5


def test_a_policys_episodes_and_their_trajectories_come_back(session, private):
    task = environments.policy_task("CartPole-v1")
    files = environments.as_files(task.program)
    played = [
        session.run(play(sandbox, task.environment, files, "training", range(3), private / name))
        for name, sandbox in {"there": session.there, "here": session.here}.items()
    ]
    assert played[0] == played[1] and played[0].mean > 0
    assert len(contents(private / "here")) >= 3 and contents(private / "there") == contents(private / "here")


def test_a_process_without_the_token_is_turned_away(session):
    variables = os.environ | {"RAY_AUTH_TOKEN": "another"}
    done = eft("score", "task=tammes_14", f"sandbox.cluster={session.cluster.address}", env=variables)
    assert done.returncode == 1 and "needs its token" in done.stderr and "Traceback" not in done.stderr


def test_the_private_parts_of_ray_that_we_change_exist():
    private = "import ray._private.worker as w, ray._private.ray_constants as c, ray._private.node as n\n"
    names = "w._worker_logs_enabled, c.ENABLE_RAY_CLUSTER, c.RAY_ENABLE_UV_RUN_RUNTIME_ENV, n.Node.start_api_server"
    subprocess.run([sys.executable, "-c", private + names], check=True)  # in this process we may have set them


def test_a_node_that_would_score_otherwise_is_refused_by_name(tmp_path):
    (tmp_path / "numpy-1.0.dist-info").mkdir()
    (tmp_path / "numpy-1.0.dist-info/METADATA").write_text("Name: numpy\nVersion: 1.0\n")
    (tmp_path / "libseccomp.so.2").write_text("not a library")
    with local_cluster() as cluster:
        cluster.start("old", 1, {"PYTHONPATH": str(tmp_path)})
        cluster.start("open", 1, {"LD_LIBRARY_PATH": str(tmp_path)})
        cluster.wait_for("old", "open")
        done = eft("score", "task=tammes_14", f"sandbox.cluster={cluster.address}")
    last = done.stderr.strip().splitlines()[-1]
    assert done.returncode == 1 and "every node of the cluster" in last
    assert "old (127.0.0.1): numpy is 1.0 there and 2." in last
    assert "open (127.0.0.1): cannot confine candidates here" in last
