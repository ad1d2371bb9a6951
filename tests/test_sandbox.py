"""What confinement stops. test_sandbox_programs.py has what it must allow."""

import errno
import os
import socket
import subprocess
import sys
import time
from multiprocessing import shared_memory
from pathlib import Path

import psutil
import pytest

from eft.errors import UserError
from eft.machine import cache_dir
from eft.sandbox import confine, paths
from eft.sandbox.job import Access
from eft.tasks.installed import galapagos_folder
from tests.confined import MEMFD_CREATE, call, call_in_altered_server, running, values, write_judge
from tests.helpers import EFT, ROOT, third_party_task, wait_for


def named_loop(name):
    return f"ctypes.CDLL(None).prctl(15, b'{name}'); os.fork(); os.fork()\nwhile True: pass"


def daemon(name):
    """Code that leaves a process in a session of its own, by a double fork, and a file in shared memory."""
    return f"""
import ctypes, os, time
open('/dev/shm/{name}', 'w').close()
ready, started = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        ctypes.CDLL(None).prctl(15, b'{name}')
        os.write(started, b'.')
        time.sleep(100)
    os._exit(0)
os.read(ready, 1)
"""


def errors(outcomes):
    return [str(outcome.error).split(":")[0] for outcome in outcomes]


def test_a_candidate_has_its_scratch_folder_and_the_libraries():
    (outcome,) = call("import scipy.fft; open('a', 'w').write('hi'); print('said'); return open('a').read()")
    assert (outcome.value, outcome.output) == ("hi", "said\n")


def test_a_candidate_cannot_reach_the_users_files_keys_or_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    (secret := tmp_path / "secret").write_text("secret")
    before = secret.stat()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        attempts = [
            f"return open({str(secret)!r}).read()",
            f"open({str(tmp_path / 'new')!r}, 'w')",
            f"os.chmod({str(secret)!r}, 0o600)",
            f"os.symlink({str(secret)!r}, 'link'); os.chmod('link', 0o600)",
            f"os.chmod('secret', 0o600, dir_fd=os.open({str(tmp_path)!r}, os.O_PATH))",
            f"os.chown({str(secret)!r}, -1, os.getgid())",
            f"os.utime({str(secret)!r}, (0, 0))",
            f"os.truncate({str(secret)!r}, 0)",
            f"return os.listdir({str(Path.home())!r})",
            f"return open('/proc/{bystander.pid}/environ').read()",
            f"return open('/proc/{bystander.pid}/cmdline').read()",
            "return open(f'/proc/{os.getppid()}/maps').read()",
            f"return open({confine.__file__!r}).read()",
            f"os.kill({bystander.pid}, 0)",
            f"os.setpriority(os.PRIO_PROCESS, {bystander.pid}, 19)",
            f"os.sched_setaffinity({bystander.pid}, os.sched_getaffinity(0))",
            f"import resource; resource.prlimit({bystander.pid}, resource.RLIMIT_CORE, (0, 0))",
            MEMFD_CREATE,
            f"os.remove({str(secret)!r})",
        ]
        *outcomes, environment = call(*attempts, "return dict(os.environ)")
        assert errors(outcomes) == ["PermissionError"] * len(attempts)
        assert "OPENAI_API_KEY" not in environment.value
        assert [path.read_text() for path in tmp_path.iterdir()] == ["secret"]
        assert secret.stat().st_ctime_ns == before.st_ctime_ns
        values(call(*attempts, confine=False))


def test_what_is_granted_for_reading_cannot_be_changed(tmp_path):
    (data := tmp_path / "data").write_text("data")
    before = data.stat()
    outcomes = call(
        f"open({str(data)!r}, 'a')",
        f"os.fchmod(os.open({str(data)!r}, os.O_RDONLY), 0o777)",
        f"os.utime(os.open({str(data)!r}, os.O_RDONLY), (0, 0))",
        f"os.link({str(data)!r}, 'mine'); os.chmod('mine', 0o777)",
        f"os.setxattr({str(data)!r}, 'user.mark', b'.')",
        readable=[tmp_path],
    )
    assert errors(outcomes) == ["PermissionError"] * 3 + ["OSError"] * 2
    assert data.stat().st_ctime_ns == before.st_ctime_ns


def test_a_candidate_makes_no_set_user_id_file_and_is_not_exempt_from_the_process_limit():
    mode, fork = call(
        "os.chmod('program.py', 0o6755); return os.stat('program.py').st_mode & 0o7777",
        """
        import resource
        assert 0 < resource.getrlimit(resource.RLIMIT_NPROC)[1] < 100_000
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        ctypes.CDLL(None).setuid(0)
        os.fork()
        """,
    )
    assert (mode.value, errors([fork])) == (0o755, ["BlockingIOError"])


def test_state_that_would_outlive_a_candidate_is_denied():
    # Each call would fail without confinement too, but with another error, and so leaves nothing behind.
    calls = ["shmget(0, 0, 0)", "semget(0, -1, 0)", "msgctl(-1, 0, 0)", "unshare(-1)"]
    bodies = [f"ctypes.CDLL(None, use_errno=True).{each}; return ctypes.get_errno()" for each in calls]
    assert values(call(*bodies)) == [errno.EPERM] * len(calls)
    assert values(call(*bodies, confine=False)) == [errno.EINVAL] * len(calls)


def test_an_installed_package_is_hidden_among_readable_libraries(tmp_path):
    packages = tmp_path / "lib/site-packages"
    for name in ("eft", "numpy"):
        (packages / name).mkdir(parents=True)
    (packages / "alias").symlink_to("eft")
    rules = paths.reading([tmp_path / "lib"], hidden={packages / "eft"})
    assert [path for path, access in rules if access & paths.AccessFS.READ_FILE] == [str(packages / "numpy")]


def test_other_tasks_and_their_data_are_hidden_even_inside_a_readable_folder():
    own, other = (galapagos_folder() / name / "evaluator.py" for name in ("adrs_cloudcast", "circle_packing"))
    own_data, other_data = (cache_dir(f"task-data/{name}") / "data" for name in ("own", "other"))
    own_data.write_text("own")
    other_data.write_text("other")
    reads = [f"open({str(path)!r}).read()" for path in (own, own_data, other, other_data)]
    access = Access(readable=(own.parent, own_data.parent))
    outcomes = call(*reads, access=access, readable=[cache_dir("").parent, galapagos_folder().parent])
    assert errors(outcomes) == ["None", "None", "PermissionError", "PermissionError"]
    assert errors(call(*reads)) == ["PermissionError"] * 4


def test_a_candidate_has_no_network_and_no_socket_of_the_users(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")  # a socket's path must be short
    path, abstract, datagram = str(folder / "stream"), f"\0eft-test-{os.getpid()}", str(folder / "datagram")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(path, family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.bind(datagram)
        attempts = [
            f"socket.create_connection({tcp.getsockname()})",
            "socket.socket(type=socket.SOCK_DGRAM)",
            f"socket.socket(socket.AF_UNIX).connect({path!r})",
            f"os.symlink({path!r}, 'link'); socket.socket(socket.AF_UNIX).connect('link')",
            f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            f"socket.socket(socket.AF_UNIX).bind({abstract + '-new'!r})",
            f"socket.socket(socket.AF_UNIX).bind({path + '-new'!r})",
            f"socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'.', {datagram!r})",
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', {datagram!r})",
        ]
        assert errors(call(*attempts)) == ["PermissionError"] * len(attempts)
        values(call(*attempts, confine=False))


def test_shared_memory_is_private_and_ends_with_the_candidate(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    users = shared_memory.SharedMemory(create=True, size=1)
    mine = f"/dev/shm/eft-test-{os.getpid()}"
    try:
        outcomes = call(
            f"open('/dev/shm/{users.name}')",
            f"os.unlink('/dev/shm/{users.name}')",
            f"open({mine!r}, 'w').close(); open({mine!r}); os.mkdir('closed', 0); os.chmod('.', 0)",
            f"open({mine!r})",
        )
    finally:
        users.unlink()
    assert errors(outcomes) == ["FileNotFoundError", "FileNotFoundError", "None", "FileNotFoundError"]
    assert not Path(mine).exists()
    assert list(tmp_path.iterdir()) == []


def test_a_looping_candidate_that_forks_ends_on_time_and_the_next_is_scored():
    name, started = f"loop{os.getpid()}", time.monotonic()
    looping, innocent = call(named_loop(name), "return 1", timeout=0.5)
    assert (looping.timed_out, innocent.value, running(name)) == (True, 1, [])
    assert time.monotonic() - started < 30


def test_a_daemon_ends_with_the_candidate_even_if_it_keeps_moving():
    name = f"hop{os.getpid()}"
    moving = f"""
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(15, b'{name}')
            deadline = time.monotonic() + 30
            while time.monotonic() < deadline and os.fork() == 0:
                os.setsid()
            os._exit(0)
        time.sleep(0.05)
    """
    started = time.monotonic()
    values(call(daemon(name), moving, processes=1000))
    assert running(name) == []
    assert time.monotonic() - started < 30


@pytest.mark.parametrize("victim", ["search", "supervisor"])
def test_an_evaluators_daemon_does_not_outlive_a_kill(tmp_path, victim):
    name = f"left{os.getpid()}"
    third_party_task(tmp_path / "task", f"{daemon(name)}\ntime.sleep(100)")
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*EFT, "score", f"task={tmp_path / 'task'}"], env=environment) as search:
        wait_for(lambda: running(name))
        if victim == "search":
            search.kill()
        else:
            (server,) = psutil.Process(search.pid).children()
            for supervisor in server.children():
                supervisor.kill()
    wait_for(lambda: not running(name), seconds=20)
    if victim == "search":
        wait_for(lambda: not list(scratch.iterdir()), seconds=20)


def test_a_timed_worker_cannot_leave_the_group_that_is_paused(tmp_path):
    judge = write_judge(tmp_path, "worker = cell.worker(); worker.load(cell.job.files, 'run'); worker.call()")
    (outcome,) = call("subprocess.run(['true'], start_new_session=True)", judge=judge)
    assert "Confinement denied starting a session" in outcome.error


def test_misbehaviour_is_an_error_with_a_reason():
    reasons = {
        "os._exit(3)": "exited with status 3",
        "raise SystemExit": "SystemExit",
        "ctypes.string_at(0)": "exited with status -11",
        "print('x' * 20_000_000)": "printed more than 16 MB",
        "return 'x' * 20_000_000": "returned more than 16 MB",
        "return len(bytearray(2**31))": "MemoryError",
        "[os.fork() for _ in range(4)]; time.sleep(20)": "more than 8 processes",
        "os.fork(); os.fork(); data = b'x' * 2**28; time.sleep(20)": "used more than 0.75 GB",
        "import mmap; m = mmap.mmap(-1, 2**30); m[::4096] = bytes(2**18); time.sleep(20)": "used more than 0.75 GB",
        "open('big', 'wb').write(bytes(2**27))": "Confinement denied a file of more than 64 MB",
        "[open(f'{n}', 'w').truncate(2**25) for n in range(25)]; time.sleep(20)": "wrote more than 0.75 GB",
        "return object()": "not object",
    }
    *outcomes, innocent = call(*reasons, "return 1", memory_gb=0.75, processes=8)
    for outcome, reason in zip(outcomes, reasons.values(), strict=True):
        assert reason in outcome.error
        assert len(outcome.output) <= 2000
    assert innocent.value == 1


def test_one_candidates_patch_does_not_reach_the_next():
    patch, honest = (
        "import numpy; numpy.sum = lambda _: 99; return numpy.sum([1])",
        "import numpy; return numpy.sum([1])",
    )
    assert [outcome.value for outcome in call(patch, honest)] == [99, 1]


def test_a_system_without_landlock_is_refused_and_the_opt_out_is_named():
    script = (
        "import errno, pyseccomp, runpy; rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW);"
        "rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444); rules.load(); runpy.run_module('eft', run_name='__main__')"
    )
    refused, allowed = (
        subprocess.run([sys.executable, "-c", script, "score", "task=tammes_14", *more], capture_output=True, text=True)
        for more in ([], ["sandbox.confine=false"])
    )
    assert (refused.returncode, allowed.returncode) == (1, 0)
    assert "no Landlock" in refused.stderr
    assert "sandbox.confine=false" in refused.stderr


def test_on_the_kernel_of_ubuntu_24_04_signals_reach_only_a_candidates_own_processes(tmp_path):
    old_landlock = "import landlockpy; landlockpy.abi_version = landlockpy._syscall.abi_version = lambda: 4"
    own = """
        import multiprocessing
        with multiprocessing.Pool(2) as pool:
            pool.map(abs, [1])
        child = subprocess.Popen(['sleep', '100'], start_new_session=True)
        os.killpg(child.pid, signal.SIGKILL)
        return child.wait()
    """
    others = ["os.kill(os.getppid(), 0)", "os.killpg(os.getpgid(os.getppid()), 0)", f"os.kill({os.getpid()}, 0)"]
    allowed, *denied = call_in_altered_server(old_landlock, own, *others)
    assert values([allowed]) == [-9]
    judge = write_judge(tmp_path, "worker = cell.worker(); worker.load(cell.job.files, 'run'); worker.call()")
    denied += call_in_altered_server(old_landlock, others[0], judge=judge)
    assert all("Confinement denied signals to other processes" in outcome.error for outcome in denied)


def test_where_a_container_has_taken_the_seccomp_listener_candidates_run_and_stay_in_their_group():
    taken = (
        "import pyseccomp; rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW);"
        "rules.add_rule(pyseccomp.NOTIFY, 'swapon'); rules.load()"
    )
    bodies = ["import scipy.fft", "subprocess.run(['true'], start_new_session=True)", "socket.socket()"]
    assert errors(call_in_altered_server(taken, *bodies)) == ["None", *["PermissionError"] * 2]


DOCKERS_CAPABILITIES = "chown dac_override fowner fsetid kill setgid setuid setpcap net_bind_service".split()


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="only root can become the others")
@pytest.mark.parametrize(
    "user",
    [
        pytest.param("unshare --user --map-user=1000 --map-group=1000", id="an ordinary user"),
        pytest.param(f"setpriv --bounding-set=-all,+{',+'.join(DOCKERS_CAPABILITIES)}", id="root under Docker"),
    ],
)
def test_all_of_this_holds_for_other_users(user, tmp_path):
    tests = ["tests/test_sandbox.py", "tests/test_sandbox_programs.py"]
    if user.startswith("unshare"):  # outside its namespace it is still root, whom the kernel exempts
        tests += ["-k", "not process_limit"]
    command = [*user.split(), sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'inner'}", *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_python_that_was_built_without_pidfd_open_confines_programs():
    outcomes = call_in_altered_server("import os; vars(os).pop('pidfd_open', None)", "return 7")
    assert values(outcomes) == [7]


def test_an_error_in_the_supervisor_is_named():
    setup = "from eft.sandbox import pidfd; pidfd.open_process = lambda pid: 1 / 0"
    with pytest.raises(UserError, match="ZeroDivisionError: division by zero"):
        call_in_altered_server(setup, "return 7")


@pytest.mark.parametrize("confined", [True, False])
def test_a_program_inherits_only_its_streams_and_the_pipe_for_its_result(confined):
    setup = "import os; os.dup2(os.open(os.devnull, os.O_RDONLY), 700); del os.closerange"
    body = """
        def is_open(descriptor):
            try:
                return bool(os.fstat(descriptor))
            except OSError:
                return False
        return sum(map(is_open, range(1000)))
    """
    assert values(call_in_altered_server(setup, body, confine=confined)) == [4]
