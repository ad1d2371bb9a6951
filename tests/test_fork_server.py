"""Steps that are forked from a server, against steps in new processes."""

import json
import os
import signal
import subprocess
from contextlib import closing
from functools import partial

import psutil
import pytest

from eft.cli.fork_server import ForkServer
from eft.cli.steps import Step, end_with_us, environment, fork_server_for
from eft.errors import UserError
from eft.machine import usable_cores
from tests.helpers import EFT, eft, read, wait_for
from tests.training_helpers import tiny

pytestmark = pytest.mark.long

SEARCH = "tasks=erdos_min_overlap search=short seeds=1 iterations=2 max_new_tokens=4"


def training(data, out, *overrides, steps=2):
    words = [str(each) for each in tiny(data, out, *overrides, steps=steps)]
    return Step.of("sft", [word for word in words if not word.startswith("out=")], out)


def test_forked_steps_write_what_new_processes_write(small_data, tmp_path, monkeypatch):
    """On two threads, since a fork would hang if the server had started torch's."""
    monkeypatch.setenv("OMP_NUM_THREADS", "2")

    def steps(out):
        export = Step.of("export", [f"checkpoint={out / 'sft/model'}"], out / "finch")
        search = Step.of("eval", [f"model.path={out / 'finch'}", *SEARCH.split()], out / "eval")
        return [training(small_data, out / "sft"), export, search]

    for step in steps(tmp_path / "new"):
        step.run()
    before = set(psutil.Process().children())
    with fork_server_for(steps(tmp_path / "forked"), None) as server:
        monkeypatch.setattr(Step, "command", None)
        with pytest.raises(UserError, match="failed"):
            Step.of("export", ["checkpoint=nowhere"], tmp_path / "other").run(server=server)
        for step in steps(tmp_path / "forked"):
            step.run(server=server)
    assert set(psutil.Process().children()) <= before
    for name in ("finch/model.safetensors", "eval/erdos_min_overlap/seed-0/transitions.jsonl"):
        assert (tmp_path / "forked" / name).read_bytes() == (tmp_path / "new" / name).read_bytes()


@pytest.mark.parametrize(
    ("command", "accelerate", "gpus", "forks"),
    [
        ("sft", None, 0, True),
        ("sft", "config.yaml", 0, False),
        ("sft", None, 1, False),
        ("export", "config.yaml", 0, True),
        ("eval model.path=finch", None, 0, True),
        ("eval model.path=finch", None, 8, False),
        ("eval scripted=true", None, 0, False),
        ("sweep model=tiny-qwen3.5", None, 0, False),
    ],
)
def test_only_steps_that_load_a_model_on_the_cpu_are_forked(command, accelerate, gpus, forks, tmp_path, monkeypatch):
    monkeypatch.setattr("eft.cli.steps.gpu_count", lambda: gpus)
    stage, *overrides = command.split()
    assert Step.of(stage, overrides, tmp_path).should_fork(accelerate) == forks


def test_a_server_that_dies_fails_one_step_and_is_replaced(tmp_path):
    before = set(psutil.Process().children())
    with closing(ForkServer(environment(), end_with_us)) as server:
        step = server.fork(["--help"])
        (process,) = set(psutil.Process().children()) - before
        process.kill()
        assert step.wait() == 1
        assert server.fork(["--help"], tmp_path / "log").wait() == 0
    assert (tmp_path / "log").read_text() == eft("--help").stdout  # with no library's complaints as the fork exits


@pytest.mark.parametrize(("ending", "lanes"), [("Ctrl-C", 1), ("Ctrl-C", 2), ("SIGTERM", 1), ("SIGKILL", 2)])
def test_no_process_outlives_a_pipeline(ending, lanes, small_data, tmp_path):
    if lanes > usable_cores():
        pytest.skip("there are too few cores")
    out = tmp_path / "out"
    endless = training(small_data, out / "sft", "trainer.logging_steps=1", "trainer.save_steps=9999", steps=9999)
    step = json.dumps(" ".join(["sft", *endless.overrides]))
    command = [*EFT, "pipeline", "~experiment", "+about=Test", f"+steps.sft={step}", f"cpu_lanes={lanes}", f"out={out}"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=heed_ctrl_c
    ) as process:
        try:
            wait_for(lambda: any(path.stat().st_size for path in out.glob("sft/metrics.jsonl")), seconds=300)
            (server,) = process.children()
            (fork,) = server.children()
            if lanes > 1:
                assert len(fork.cpu_affinity()) < usable_cores()
            if ending == "Ctrl-C":
                os.killpg(process.pid, signal.SIGINT)
            else:
                process.send_signal(getattr(signal, ending))
            errors = process.communicate(timeout=120)[1]
            wait_for(lambda: all(has_ended(each) for each in (server, fork)))
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert "Traceback" not in errors
    assert not read(out / "sft/run.json")["finished"]
    if ending == "Ctrl-C":
        assert process.returncode == 130
    else:
        assert any(out.glob("sft/checkpoint-*/whole.json"))  # it saved first


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
