"""The Python interface."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hypothesis import given
from hypothesis import strategies as st

import eft
from eft.cli import load_stage
from eft.cli.from_python import _as_overrides
from tests.helpers import ROOT, contents, entry, run, write_lines
from tests.stand_in import mutate


def test_the_manuals_example_runs_inside_a_running_event_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}

    async def notebook():
        for cell in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
            exec(cell, names)

    asyncio.run(notebook())
    attempts, found = names["attempts"], eft.results(names["searches"])
    assert len(attempts) == found["attempts"].sum() == 24
    assert (attempts["label"] == "imp").sum() == found["imp"].sum() > 0
    assert set(eft.transitions(names["data"])["reply"]) <= set(attempts["reply"])
    assert list(eft.results(names["tuned"])["step"]) == [1, 2]


def test_prepared_samples_have_their_true_labels_and_the_columns_of_where(tmp_path):
    broken = entry(2, child_metrics={"combined_score": 0.0, "error": "SyntaxError: invalid syntax"})
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0, 0.5), entry(1, -0.25), broken])
    data = eft.run("prepare", sources=[trace], kto_negatives=["reg", "broken"], out=tmp_path / "data")
    frame = eft.transitions(data).sort_values("iteration")
    assert list(frame["label"]) == ["imp", "reg", "broken"]
    assert list(frame["gain"][:2]) == [0.5, -0.25]


def test_importing_it_loads_no_other_library():
    script = "import sys; known = set(sys.modules); import eft; print(*set(sys.modules) - known)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"eft"}


def test_it_writes_what_the_command_does_also_inside_a_hydra_program(tmp_path):
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0), entry(1, -1)])
    run("prepare", f"sources=[{{path:{trace},task:mine}}]", "sft_labels=[imp,reg]", f"out={tmp_path / 'a'}")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        out = eft.run(
            "prepare", sources=[{"path": trace, "task": "mine"}], sft_labels=("imp", "reg"), out=tmp_path / "b"
        )
        assert GlobalHydra.instance().hydra is theirs
    assert contents(out) == contents(tmp_path / "a")


@given(st.text("a1 ,'\"[]{}$\\:=é", min_size=1, max_size=8))
def test_text_stays_text(text):
    assert load_stage("report", list(_as_overrides({"runs": "a", "labels": [text]})))[1].labels == [text]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: eft.run("fly"), "no stage named"),
        (lambda: eft.run("sft", batchsize=4), "did you mean batch_size"),
        (lambda: eft.run("sft", model="gpt"), "qwen3.5-9b"),
        (lambda: eft.run("eval", model={"pth": "x"}), "did you mean model.path"),
        (lambda: eft.results("/no/run"), "neither a finished search"),
        (lambda: eft.transitions("/no/logs"), "does not exist"),
    ],
)
def test_a_mistake_raises(call, error):
    with pytest.raises(eft.UserError, match=error):
        call()


def test_an_interrupt_in_a_notebook_stops_the_search_and_it_resumes(server, tmp_path):
    settings = {"tasks": "tammes_14", "seeds": 1, "iterations": 8, "search": "greedy", "out": tmp_path}
    settings["endpoint"] = {"url": server.url, "model": "stand-in"}
    released = threading.Event()

    def interrupt_at_the_fourth(body):
        if len(server.requests) == 4:
            os.kill(os.getpid(), signal.SIGINT)
            released.wait(60)
        return mutate(body)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            eft.run("eval", **settings)

    server.answer = interrupt_at_the_fourth
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    loop = asyncio.new_event_loop()  # as a notebook's, it leaves SIGINT alone
    loop.run_until_complete(cell())
    loop.close()
    released.set()
    assert len(eft.transitions(tmp_path)) == 3
    assert list(eft.results(eft.run("eval", **settings))["attempts"]) == [8]


def test_real_logs_become_one_row_per_attempt(real_runs):
    assert eft.transitions(real_runs).groupby("task").size().to_dict()["soybean_yield"] == 20
