import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from eft.config import Limits
from eft.sandbox import confine
from eft.sandbox.client import Sandbox
from tests.helpers import EFT, wait_for


def call(*bodies, timeout=20, **limits):
    """Each body's outcome, from one sandbox, in turn."""

    async def run():
        async with Sandbox(Limits(**limits)) as sandbox:
            programs = (f"import os, socket, subprocess, time\ndef run():\n    {body}" for body in bodies)
            return [await sandbox.call({"program.py": program}, "run", timeout) for program in programs]

    return asyncio.run(run())


def running(name):
    return [process for process in psutil.process_iter(["name"]) if process.info["name"] == name]


def named_loop(name):
    return f"import ctypes; ctypes.CDLL(None).prctl(15, b'{name}'); os.fork(); os.fork()\n    while True: pass"


def test_a_candidate_has_its_scratch_folder_and_the_libraries():
    (outcome,) = call("import scipy.fft; open('a', 'w').write('hi'); print('said'); return open('a').read()")
    assert (outcome.value, outcome.output) == ("hi", "said\n")


def test_a_candidate_cannot_reach_the_users_files_keys_or_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    (secret := tmp_path / "secret").write_text("secret")
    attempts = [
        f"return open({str(secret)!r}).read()",
        f"open({str(tmp_path / 'new')!r}, 'w')",
        f"os.remove({str(secret)!r})",
        f"os.chmod({str(secret)!r}, 0o600)",
        f"os.truncate({str(secret)!r}, 0)",
        f"return os.listdir({str(Path.home())!r})",
        f"return open('/proc/{os.getpid()}/environ').read()",
        f"return open({confine.__file__!r}).read()",
        f"os.kill({os.getpid()}, 0)",
        "return subprocess.run(['true'], start_new_session=True).returncode",
    ]
    *outcomes, environment = call(*attempts, "return dict(os.environ)")
    assert [outcome.error.split(":")[0] for outcome in outcomes] == ["PermissionError"] * len(attempts)
    assert "OPENAI_API_KEY" not in environment.value
    assert [path.read_text() for path in tmp_path.iterdir()] == ["secret"]
    removal = attempts.pop(2)
    assert [outcome.error for outcome in call(*attempts, removal, confine=False)] == [None] * (len(attempts) + 1)


def test_an_installed_package_is_hidden_among_readable_libraries(tmp_path, monkeypatch):
    for name in ("eft", "numpy"):
        (tmp_path / "lib/site-packages" / name).mkdir(parents=True)
    monkeypatch.setattr(confine, "_hidden", {tmp_path / "lib/site-packages/eft"})
    readable = [path for path, access in confine._reading([tmp_path / "lib"]) if access & confine.AccessFS.READ_FILE]
    assert readable == [str(tmp_path / "lib/site-packages/numpy")]


def test_a_candidate_has_no_network_unless_the_user_opts_out():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"socket.create_connection({listener.getsockname()}); return 1"
        assert "PermissionError" in call(connect)[0].error
        assert call(connect, confine=False)[0].value == 1


def test_a_looping_candidate_that_forks_ends_on_time_and_the_next_is_scored():
    name, started = f"loop{os.getpid()}", time.monotonic()
    looping, innocent = call(named_loop(name), "return 1", timeout=0.5)
    assert (looping.timed_out, innocent.value, running(name)) == (True, 1, [])
    assert time.monotonic() - started < 30


def test_nothing_outlives_a_killed_search(tmp_path):
    name = f"left{os.getpid()}"
    (tmp_path / "loop.py").write_text(f"import os\ndef run():\n    {named_loop(name)}")
    search = subprocess.Popen([*EFT, "score", "task=erdos_min_overlap", f"program={tmp_path / 'loop.py'}"])
    wait_for(lambda: running(name))
    search.kill()
    search.wait()
    wait_for(lambda: not running(name), seconds=20)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("os._exit(3)", "exited with status 3"),
        ("raise SystemExit", "SystemExit"),
        ("import ctypes; ctypes.string_at(0)", "exited with status -11"),
        ("print('x' * 20_000_000)", "printed more than 16 MB"),
        ("return 'x' * 20_000_000", "returned more than 16 MB"),
        ("return len(bytearray(2**31))", "MemoryError"),
        ("[os.fork() for _ in range(4)]; time.sleep(9)", "more than 8 processes"),
        ("os.fork(); os.fork(); data = b'x' * 2**28; time.sleep(9)", "used more than 0.75 GB"),
        ("open('big', 'wb').write(bytes(2**27))", "File too large"),
        ("return object()", "not object"),
    ],
)
def test_misbehaviour_is_an_error_with_a_reason(body, error):
    outcome, innocent = call(body, "return 1", memory_gb=0.75, processes=8)
    assert error in outcome.error
    assert len(outcome.output) <= 2000
    assert innocent.value == 1


def test_one_candidates_patch_does_not_reach_the_next():
    patch, honest = (
        "import numpy; numpy.sum = lambda _: 99; return numpy.sum([1])",
        "import numpy; return numpy.sum([1])",
    )
    assert [outcome.value for outcome in call(patch, honest)] == [99, 1]


def test_a_timed_candidate_runs_alone():
    files = {
        "program.py": "import time\ndef run():\n    start = time.time(); time.sleep(0.2); return start, time.time()"
    }

    async def run():
        async with Sandbox(Limits(workers=3)) as sandbox:
            return await asyncio.gather(*(sandbox.call(files, "run", 20, alone=n == 2) for n in range(5)))

    spans = [outcome.value for outcome in asyncio.run(run())]
    start, end = spans.pop(2)
    assert all(other_end <= start or other_start >= end for other_start, other_end in spans)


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


def test_on_the_kernel_of_ubuntu_24_04_seccomp_blocks_signals_in_landlocks_place(tmp_path):
    script = f"""
import os, pathlib, landlockpy
landlockpy.abi_version = landlockpy._syscall.abi_version = lambda: 4
from eft.sandbox.confine import confine
confine(pathlib.Path({str(tmp_path)!r}), [], tool=False)
print("confined", flush=True)
os.kill({os.getpid()}, 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "confined\n"
    assert "PermissionError" in done.stderr
