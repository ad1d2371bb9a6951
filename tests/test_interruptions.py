"""Every stage that writes, killed midway and run out of disk. The same command must then give the whole output."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

from eft.errors import UserError
from tests.helpers import EFT, contents, entry, lines, read, run, wait_for, write_lines
from tests.training_helpers import tiny

pytestmark = pytest.mark.long

SEARCH = ["tasks=[tammes_14,step_sizes_4]", "search=short", "seeds=2", "iterations=12", "scripted=true"]
FULL_AT = [float(share) for share in os.environ.get("EFT_TEST_FULL_AT", "0.6").split()]  # of the whole output's size

# For each stage, a file that appears while it still has work to do.
MIDWAY = {
    "collect": "*/seed-0/transitions.jsonl",
    "prepare": ".eft-staging/*/0",
    "sft": "checkpoint-1/whole.json",
    "kto": "checkpoint-1/whole.json",
    "ttrl": "*/seed-0/checkpoint-1",
    "rl": "metrics.jsonl",
    "export": ".eft-staging/*.safetensors",
    "eval": "*/seed-1/transitions.jsonl",
    "policy": "*/seed-0/transitions.jsonl",
    "probe": "*/*/transitions.jsonl",
    "report": ".eft-staging/figures",
    "pipeline": "first/*/seed-0/transitions.jsonl",
    "sweep": "tasks-0/eval/run.json",
}


@pytest.fixture(scope="module")
def inputs(small_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_lines(folder / "logs/evolution_trace.jsonl", [entry(n, user=f"{n} " * 300) for n in range(4000)])
    run("sft", *tiny(small_data, folder / "sft", steps=1))
    run("eval", *SEARCH, f"out={folder / 'eval'}")
    return folder


def command(stage, inputs, data, out):
    training = [*tiny(data, out, steps=4, batch_size=2), "trainer.save_steps=1"]
    search = " ".join(SEARCH)
    brief = "search=short max_new_tokens=2"
    steps = [f"+steps.first='eval {search}'", "+steps.report='report runs=$out/first'"]
    arguments = {
        "collect": SEARCH,
        "prepare": [f"sources={inputs / 'logs'}"],
        "sft": training,
        "kto": [*training, f"model.path={inputs / 'sft/model'}"],
        "ttrl": f"model=tiny-qwen3.5 task=prism {brief} steps=6 parents=1 rollouts=3".split(),
        "rl": [
            "model=tiny-qwen3.5",
            f"parents={inputs / 'eval'}",
            *"steps=6 prompts=1 rollouts=3 max_new_tokens=2".split(),
        ],
        "export": [f"checkpoint={inputs / 'sft/model'}"],
        "eval": SEARCH,
        "policy": ["tasks=CartPole-v1", "scripted=true", "budget=16", "episodes=2"],
        "probe": [f"parents={inputs / 'eval'}", "scripted=true", "prompts=9", "samples=3"],
        "report": [f"runs={inputs / 'eval'}"],
        "pipeline": ["~experiment", "+about=Two", *steps],
        "sweep": [
            "model=tiny-qwen3.5",
            f"data={data}",
            "num_tasks=1",
            f"extra.eval='{brief} tasks=prism iterations=1'",
        ],
    }[stage]
    return [stage, *arguments, f"out={out}"]


def results(out):
    """All that a user would keep, less what records times or paths."""
    unstable = {"run.json", "metrics.jsonl", "agent.log", "hidden.jsonl", "trainer_state.json"}
    kept = {
        name: content.replace(bytes(out), b"")
        for name, content in contents(out).items()
        if not ({*name.split("/")} & unstable or "checkpoint-" in name or "/." in f"/{name}")
    }
    steps = {path.relative_to(out): [row["step"] for row in lines(path)] for path in out.rglob("metrics.jsonl")}
    return kept, steps


@pytest.fixture(
    params=[pytest.param(stage, marks=[pytest.mark.slow] * (stage == "sweep")) for stage in MIDWAY], scope="module"
)
def whole(request, inputs, small_data, tmp_path_factory):
    """A stage, the command for it, and its output when nothing goes wrong."""
    out = tmp_path_factory.mktemp("whole") / "out"
    run(*command(request.param, inputs, small_data, out))
    return request.param, lambda folder: command(request.param, inputs, small_data, folder), out


def in_small_disk(disk, kilobytes, script):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mkdir -p {disk} && mount -t tmpfs -o size={kilobytes}k none {disk}"
    if not shutil.which("unshare") or subprocess.run([*private, mount]).returncode:
        pytest.skip("this system lets no user mount a small file system")
    return subprocess.run([*private, f"{mount}\n{script}"], capture_output=True, text=True, timeout=300)


def test_a_program_is_not_blamed_for_a_full_temporary_folder(tmp_path):
    done = in_small_disk(tmp_path, 32, f"TMPDIR={tmp_path} {shlex.join(EFT)} score task=tammes_14")
    assert (done.returncode, done.stdout, "room in $TMPDIR" in done.stderr) == (1, "", True)


def test_a_second_command_is_refused_and_a_killed_one_completes(whole, tmp_path):
    (stage, arguments, expected), out = whole, tmp_path / "out"
    with subprocess.Popen([*EFT, *arguments(out)], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: any(out.glob(MIDWAY[stage])))
            process.send_signal(signal.SIGSTOP)
            with pytest.raises(UserError, match="another command is writing"):
                run(*arguments(out))
        finally:
            process.kill()
    assert not (out / "run.json").exists() or not read(out / "run.json")["finished"]
    run(*arguments(out))
    assert results(out) == results(expected)


@pytest.mark.parametrize("share", FULL_AT)
def test_a_full_disk_is_named_and_the_same_command_completes(whole, share, tmp_path):
    (_, arguments, expected), disk = whole, tmp_path / "disk"
    pages = sum(-(-len(content) // 4096) for content in contents(expected).values())
    script = f"{shlex.join([*EFT, *arguments(disk / 'out')])}; status=$?; cp -r {disk}/out {tmp_path}; exit $status"
    done = in_small_disk(disk, 4 * max(int(share * pages), 1), script)
    assert (done.returncode, "Traceback" in done.stderr, "No space left" in done.stderr) == (1, False, True), (
        done.stderr
    )
    (tmp_path / "out").rename(disk / "out")
    assert not (disk / "out/run.json").exists() or not read(disk / "out/run.json")["finished"]
    run(*arguments(disk / "out"))
    assert results(disk / "out") == results(expected)
