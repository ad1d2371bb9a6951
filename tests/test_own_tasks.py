"""Tasks in our layout that need more than NumPy: data files, variables, another interpreter, or C++."""

import json
import shutil
import venv

import numpy as np
import pytest

from eft.config import TaskSources
from eft.errors import UserError
from eft.tasks.suites import resolve_one
from tests.helpers import evaluate, example_task, own_task, run

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="C++ tasks need g++")


def version(folder):
    return resolve_one(str(folder), TaskSources()).version


def test_the_manuals_task_reads_its_data_however_it_was_saved(tmp_path):
    example_task("Data, variables and another interpreter", tmp_path)
    assert evaluate(tmp_path).value == 3
    (tmp_path / "prices.csv").write_bytes(b"\xef\xbb\xbf10\r\n12\r\n14\r\n")
    assert evaluate(tmp_path).value == 3


def test_a_shipped_folder_arrives_byte_for_byte_and_nothing_else_does(tmp_path):
    task = own_task(tmp_path / "task", "import numpy\nrun = lambda: numpy.load('data/deep/a.npy').sum()", ships="data")
    (task / "data/deep").mkdir(parents=True)
    np.save(task / "data/deep/a.npy", np.array([13, 10, 255], dtype=np.uint8))  # CR, LF, and no UTF-8
    (task / "answers.txt").write_text("1")
    assert evaluate(task).value == 278
    for path in ("answers.txt", task / "answers.txt"):
        assert evaluate(task, f"run = lambda: int(open({str(path)!r}).read())").error


def test_a_readable_path_is_known_by_its_content_and_cannot_be_written(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "n.txt").write_text("7")
    program = f"run = lambda: int(open({str(outside / 'n.txt')!r}).read())"
    assert evaluate(own_task(tmp_path / "without", program)).error
    task = own_task(tmp_path / "task", program, readable=["../outside"])
    assert evaluate(task).value == 7
    assert evaluate(task, f"run = lambda: open({str(outside / 'n.txt')!r}, 'w').write('9')").error
    before = version(task)
    moved = outside.rename(tmp_path / "moved")
    assert version(own_task(task, program, readable=[str(moved)])) == before
    (moved / "n.txt").write_text("8")
    assert version(task) != before


def test_a_program_gets_the_named_variables_and_no_others(tmp_path, monkeypatch):
    program = "import os\nrun = lambda: sum(int(os.environ.get(name, 0)) for name in ('SET', 'PASSED', 'OTHER'))"
    task = own_task(tmp_path / "task", program, environment={"SET": 1, "PASSED": None})
    monkeypatch.setenv("PASSED", "20")
    monkeypatch.setenv("OTHER", "300")
    assert evaluate(task).value == 21
    before = version(task)
    assert version(own_task(task, program, environment={"SET": 2, "PASSED": None})) != before


def test_a_program_runs_under_the_interpreter_of_the_task_or_of_the_command(tmp_path, capsys):
    task = own_task(tmp_path / "task", "import only_there\nrun = lambda: only_there.N")
    for number in (1, 2):
        venv.create(tmp_path / f"env{number}", symlinks=True)
        (packages,) = (tmp_path / f"env{number}/lib").glob("*/site-packages")
        (packages / "only_there.py").write_text(f"N = {number}")
    assert "only_there" in evaluate(task).error
    before = version(task)
    own_task(task, (task / "program.py.jinja").read_text(), python="../env1/bin/python")
    assert (evaluate(task).value, version(task) != before) == (1, True)
    run("score", f"task={task}", f"python={tmp_path / 'env2/bin/python'}")
    assert json.loads(capsys.readouterr().out)["value"] == 2


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"ships": ["absent.csv"]}, "ships names absent.csv, which does not exist"),
        ({"ships": [".."]}, "outside the folder"),
        ({"readable": ["absent"]}, "readable names absent, which does not exist"),
        ({"environment": {"NOT_SET_ANYWHERE": None}}, "NOT_SET_ANYWHERE from you, and it is not set"),
        ({"environment": {"HOME": "/"}}, "HOME is always"),
        ({"environment": {"A=B": "1"}}, "environment"),
        ({"python": "env/bin/python"}, "python names env/bin/python, which does not exist"),
        ({"python": "python3", "language": "cpp"}, "python has no effect"),
    ],
)
def test_what_a_task_cannot_be_given_is_named(tmp_path, fields, error):
    with pytest.raises(UserError, match=error):
        version(own_task(tmp_path / "task", "run = lambda: 1", **fields))


@needs_compiler
def test_the_manuals_cpp_task_scores_what_each_run_prints(tmp_path):
    example_task("C++", tmp_path)
    assert evaluate(tmp_path).value == 1 + 49
    assert "does not compile" in evaluate(tmp_path, "int main() { return x; }").error
    assert "status 3" in evaluate(tmp_path, "int main() { return 3; }").error
    with pytest.raises(UserError, match="python= has no effect"):
        evaluate(tmp_path, python="python3")


@needs_compiler
def test_a_cpp_program_without_inputs_has_its_files_its_variables_and_a_time_limit(tmp_path):
    task = own_task(tmp_path / "task", "", language="cpp", timeout=0.3, ships=["a.h", "b.txt"], environment={"C": 100})
    (task / "a.h").write_text("#include <cstdio>\n#include <cstdlib>\nconst int a = 1;")
    (task / "b.txt").write_text("20")
    body = 'int b; fscanf(fopen("b.txt", "r"), "%d", &b); printf("%d", a + b + atoi(getenv("C")));'
    (task / "program.cpp.jinja").write_text(f'#include "a.h"\nint main() {{ {body} }}')
    assert evaluate(task).value == 121
    assert "more than 0.3 s" in evaluate(task, "int main() { for (volatile int i = 0;;) i = 1; }").error
