"""What real programs need from confinement, what can be granted, and how a denial is explained."""

import shutil
import subprocess
import sys

import pytest

from eft.config import Limits
from eft.errors import UserError
from eft.sandbox.job import Access
from tests.confined import MEMFD_CREATE, call, values, write_judge
from tests.helpers import eft, evaluate, third_party_task

POOLS = """
    import multiprocessing
    results = []
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            results += pool.map(abs, [-1])
    return results
"""
ORDINARY = {
    POOLS: [1, 1, 1],
    "from multiprocessing.pool import ThreadPool; return ThreadPool(2).map(abs, [-2])": [2],
    "from concurrent.futures import ProcessPoolExecutor; return ProcessPoolExecutor(2).submit(abs, -3).result()": 3,
    "import multiprocessing; return dict(multiprocessing.Manager().dict(a=4))": {"a": 4},
    """
    from multiprocessing.shared_memory import SharedMemory
    made = SharedMemory(create=True, size=1)
    made.buf[0] = 5
    opened = SharedMemory(made.name)
    return opened.buf[0]
    """: 5,
    """
    import shutil
    os.mkdir("a"); os.chmod("program.py", 0o751); os.utime("program.py", (6, 7))
    shutil.copy2("program.py", "a"); shutil.copytree("a", "b")
    return os.stat("b/program.py").st_mode & 0o777, os.stat("b/program.py").st_mtime
    """: [0o751, 7],
    "import argparse; return vars(argparse.ArgumentParser().parse_args())": {},
    """
    import psutil
    child = subprocess.Popen(["sleep", "100"])
    return psutil.Process().memory_info().rss > 0, [each.pid for each in psutil.Process().children()] == [child.pid]
    """: [True, True],
    "return subprocess.call(['python', '-c', 'import psutil; psutil.Process().memory_info()'])": 0,
    """
    import threading
    barrier = threading.Barrier(201)
    for _ in range(200):
        threading.Thread(target=barrier.wait).start()
    barrier.wait()
    """: None,
    "for _ in range(40): os.system('true &'); time.sleep(0.01)": None,  # orphans that have ended are not counted
    """
    open("a.c", "w").write("int main() { return 8; }")
    return subprocess.call("gcc a.c -o a && ./a", shell=True)
    """: 8,
    "return os.waitpid(os.posix_spawnp('true', ['true'], os.environ, resetids=True), 0)[1]": 0,  # as make does
    "return os.system('cp -p program.py a && install -m 755 a b')": 0,
}


def test_ordinary_programs_run_confined():
    assert values(call(*ORDINARY)) == list(ORDINARY.values())


def test_memory_that_forks_share_is_counted_once():
    body = """
        data = b"x" * (200 << 20)
        for _ in range(8):
            if os.fork() == 0:
                time.sleep(100)
        time.sleep(0.5)
        return len(data) >> 20
    """
    assert values(call(body, memory_gb=1)) == [200]


@pytest.mark.skipif(not shutil.which("cargo"), reason="Rust is not installed")
def test_cargo_builds_and_runs_a_program():
    body = """
        os.mkdir("src")
        open("Cargo.toml", "w").write('[package]\\nname = "a"\\nversion = "0.1.0"')
        open("src/main.rs", "w").write('fn main() { print!("{}", 6 * 7); }')
        return subprocess.check_output(["cargo", "run", "--offline"], text=True)
    """
    assert values(call(body)) == ["42"]


def test_an_evaluator_compiles_cpp_and_stops_it_by_its_session(tmp_path):
    evaluator = """
import os, subprocess, tempfile
def evaluate(path):
    binary = tempfile.mkdtemp() + "/program"
    subprocess.run(["g++", "-x", "c++", path, "-o", binary], check=True)
    process = subprocess.Popen([binary], stdout=subprocess.PIPE, start_new_session=True)
    score = float(process.stdout.readline())
    os.killpg(process.pid, 9)
    return {"combined_score": score, "status": process.wait()}
"""
    program = '#include <unistd.h>\nint main() { write(1, "0.25\\n", 5); pause(); }'
    third_party_task(tmp_path, evaluator, program)
    assert evaluate(tmp_path).metrics == {"combined_score": 0.25, "status": -9}


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An interpreter with neither NumPy nor msgpack, but with a module of its own and its own copy of the tasks."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("VALUE = 9")
    (packages / "galapagos/tasks").mkdir(parents=True)
    (packages / "galapagos/tasks/answer.py").touch()
    return folder / "bin/python"


JUDGES = {
    "no judge": None,
    "a worker": "worker = cell.worker(); worker.load(cell.job.files, 'run'); return worker.call()[0]",
    "a command": """
        import json, subprocess
        from eft.sandbox.job import Invalid
        code = cell.job.files["program.py"] + "\\nimport json; print(json.dumps(run()))"
        process = cell.start([cell.python, "-c", code], cell.folder(), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, error = process.communicate()
        if error:
            raise Invalid(error.decode())
        return json.loads(output)
    """,
}


@pytest.mark.parametrize("judge", JUDGES)
def test_the_task_and_the_user_each_grant_one_thing_and_no_more(tmp_path, monkeypatch, bare_python, judge):
    for name in ("tasks", "users", "other"):
        (tmp_path / name).write_text(name)
    monkeypatch.setenv("USERS", "u")
    monkeypatch.setenv("OTHER", "o")
    granted, other_file, hidden_package = call(
        f"""
        import only_here
        files = [open({str(tmp_path)!r} + name).read() for name in ("/tasks", "/users")]
        return only_here.VALUE, files, [os.environ.get(name) for name in ("TASKS", "USERS", "OTHER")]
        """,
        f"open({str(tmp_path / 'other')!r})",
        "import galapagos.tasks.answer",
        access=Access((tmp_path / "tasks",), {"TASKS": "t", "USERS": "the task's"}, bare_python),
        judge=JUDGES[judge] and write_judge(tmp_path, JUDGES[judge]),
        readable=[tmp_path / "users"],
        environment=["USERS"],
    )
    assert values([granted]) == [[9, ["tasks", "users"], ["t", "u", None]]]
    assert f"Confinement denied access to {tmp_path / 'other'} " in other_file.error
    assert "PermissionError" in hidden_package.error


def test_a_pool_of_the_default_size_keeps_to_the_limit_on_processes(tmp_path):
    pool = "import multiprocessing; workers = len(multiprocessing.get_context('fork').Pool()._pool); time.sleep(0.3)"
    assert values(call(f"{pool}; return workers", processes=2)) == [1]
    task = third_party_task(tmp_path, f"import time\n{pool}\nevaluate = lambda _: {{'combined_score': workers}}")
    assert evaluate(task, limits=Limits(processes=3)).metrics == {"combined_score": 1}


def test_dot_files_and_configs_with_keys_are_hidden_at_any_depth_of_a_third_party_folder(tmp_path):
    names = ["lib/.env", "lib/deep/config_large.yaml", "lib/.git/config", "lib/deep/data", "lib/config.yaml"]
    evaluator = f"""
import os
def can_read(name):
    try:
        return bool(open(name).read())
    except PermissionError:
        return False
def evaluate(path):
    return {{"combined_score": 1, "read": list(filter(can_read, {names})), "listed": "deep" in os.listdir("lib")}}
"""
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("size: 3" if name == "lib/config.yaml" else "api_key: made-up")
    task = third_party_task(tmp_path, evaluator)
    assert evaluate(task).metrics == {"combined_score": 1, "read": names[3:], "listed": True}
    assert evaluate(task, limits=Limits(readable=[tmp_path / names[1]])).metrics["read"] == [names[1], *names[3:]]


def test_a_third_party_folder_gets_the_users_grants_and_no_value_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("LICENCE", "key-0123456789")
    (data := tmp_path / "data").write_text("3")
    evaluator = f"""
import os
def evaluate(path):
    return {{"combined_score": float(open({str(data)!r}).read()), "note": "used " + os.environ["LICENCE"]}}
"""
    task = third_party_task(tmp_path / "task", evaluator)
    limits = Limits(readable=[data], environment=["LICENCE"])
    assert evaluate(task, limits=limits).metrics == {"combined_score": 3, "note": "used $LICENCE"}
    done = eft("score", f"task={task}", f"sandbox.readable=[{data}]")
    assert "Confinement denied the variable LICENCE (sandbox.environment" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readable": ["/no/such/folder"]}, "/no/such/folder, which does not exist"),
        ({"environment": ["NO_SUCH_VARIABLE"]}, "NO_SUCH_VARIABLE, which is not set"),
        ({"environment": ["KEY=value"]}, "names only; export KEY and"),
        ({"environment": ["HOME"]}, "always the candidate's scratch folder"),
    ],
)
def test_a_grant_that_cannot_have_its_effect_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        call(**options)


def test_a_gpu_takes_both_the_tasks_need_and_the_users_consent(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    body = MEMFD_CREATE + "return os.environ['CUDA_VISIBLE_DEVICES']"
    assert values(call(body, access=Access(gpu=True), gpu=True)) == ["3"]
    (not_allowed,) = call(body, access=Access(gpu=True))
    (not_needed,) = call(body, gpu=True)
    assert "sandbox.gpu=true" in not_allowed.error
    assert "denied memfd_create" in not_needed.error


def test_what_was_denied_is_named_even_if_the_program_swallows_the_error(tmp_path):
    (secret := tmp_path / "secret").touch()
    raised, in_a_child, swallowed, unrelated = call(
        "socket.socket()",
        f"subprocess.run(['cat', {str(secret)!r}], check=True)",
        "try: socket.socket()\nexcept OSError as error: return {'error': str(error)}",
        "try: socket.socket()\nexcept OSError: 1 / 0",
    )
    assert raised.error.endswith("(line 3). Confinement denied the network.")
    assert f"Confinement denied access to {secret} " in in_a_child.error
    assert (swallowed.error, swallowed.denied) == (None, "Confinement denied the network.")
    assert (unrelated.error, unrelated.denied) == ("ZeroDivisionError: division by zero (line 4)", "")
