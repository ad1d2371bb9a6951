import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import commands
from eft import cli
from eft.cli.compose import load_config
from eft.config import PolicyConfig, SearchConfig, Settings, TrainingConfig
from eft.errors import UserError
from eft.identity import Identity
from eft.runs import open_run
from tests.helpers import EFT, ROOT, eft, entry, free_port, run, write_lines


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["prepare", "sources=[/no/such/runs]"], "/no/such/runs"),
        (["prepare", "sources=[empty]"], "no search logs"),
        (["prepare", "sources=[unchanged]"], "no samples"),
        (["prepare"], "sources="),
        (["sft"], "run: eft prepare collection=finch"),
        (["sft", "data=elsewhere"], "eft prepare 'sources=[RUNS]' out="),
        (["sft", "batchsize=4"], "did you mean batch_size?"),
        (["sft", "+colour=red"], "colour=red: unknown key"),
        (["sft", "batch_size=many"], "batch_size=many"),
        (["sft", "trainer.adam_beta2=0.9"], "+trainer.adam_beta2="),
        (["sft", "model=gpt"], "qwen3.5-9b"),
        (["export", "out=f"], "checkpoint="),
        (["export", "checkpoint=nowhere", "out=f"], "nowhere"),
        (["eval", "tasks=offline"], "model.path="),
        (["eval", "tasks=circle_packing", "scripted=true"], "circle_packing_26"),
        (["eval", "scripted=true"], "task_data.atcoder="),
        (["eval", "tasks=prism", "model.path=/no/model"], "/no/model"),
        (["eval", "tasks=prism", "endpoint.url=http://127.0.0.1:PORT/v1", "endpoint.model=m"], "cannot reach"),
        (["score", "task=prism", "program=absent.py"], "absent.py"),
        (["report", "runs=[empty]"], "not the output"),
        (["pipeline"], "quickstart"),
        (["fly"], "no stage"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(arguments, named, tmp_path):
    (tmp_path / "empty").mkdir()
    write_lines(tmp_path / "unchanged" / "evolution_trace.jsonl", [entry(0, delta=0)])
    done = eft(*(argument.replace("PORT", str(free_port())) for argument in arguments), cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith("error: ")
    assert named in line


@pytest.mark.parametrize("stage", cli.STAGES)
def test_help_lists_the_keys_without_importing_torch(stage):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "eft", stage, "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert f"usage: eft {stage}" in done.stdout
    assert not any(line.endswith(" torch") for line in done.stderr.splitlines())


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["--help"], ["sft", "--help"]])
def test_help_is_quiet_when_its_reader_has_stopped(arguments, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        variables = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run([*EFT, *arguments], stdout=pipe, stderr=subprocess.PIPE, env=variables)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("stage", "refused", "taken"),
    [
        ("probe", "iterations start metric direction", "temperature request python"),
        ("rl", "start metric direction request", "retries same_model python"),
        ("policy", "upstream python metric direction", "budget request"),
        ("ttrl", "request", "start retries same_model"),
        ("doctor", "data where num_tasks wandb dry_run gpus max_steps num_train_epochs", "batch_size max_length"),
    ],
)
def test_help_leaves_out_the_keys_that_a_stage_always_refuses(stage, refused, taken, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["eft", stage, "--help"])
    cli.main()
    listed = {line.partition(":")[0].strip() for line in capsys.readouterr().out.splitlines()}
    assert listed.isdisjoint(refused.split())
    assert listed.issuperset(taken.split())


@pytest.mark.parametrize(
    ("users", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "passive"}, 0), ({"GOMP_SPINCOUNT": "7"}, 7)]
)
def test_torchs_threads_spin_only_briefly_unless_the_user_has_chosen(users, spins):
    """The oracle is torch's own OpenMP library, which prints its settings as it is loaded."""
    library = Path(find_spec("torch").origin).with_name("lib") / "libgomp.so.1"
    program = f"import ctypes, runpy; runpy.run_path('train/sft.py'); ctypes.CDLL('{library}')"
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    variables |= users | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=variables, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


def test_a_mistake_found_after_importing_torch_is_one_line_too(small_data, tmp_path):
    done = eft("sft", "model.path=/no/model", f"data={small_data}", f"out={tmp_path}")
    assert (done.returncode, done.stderr) == (1, "error: model folder /no/model does not exist\n")


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("experiment/mine", "about: Mine.", "must be: # @package _global_"),
        ("experiment/mine", "# @package _global_\nabout: Mine.", "lacks steps"),
        ("experiment/mine", "about: [", "not valid YAML"),
        ("experiment/kto", "about: Mine.", "name of a built-in experiment"),
    ],
)
def test_a_mistake_in_a_config_of_ones_own_is_named(name, text, error, tmp_path, monkeypatch):
    (tmp_path / "experiment").mkdir()
    (tmp_path / f"{name}.yaml").write_text(text)
    monkeypatch.setenv("EFT_CONF", str(tmp_path))
    with pytest.raises(UserError, match=error):
        run("pipeline", name.replace("/", "="), "dry_run=true")


def test_the_benchmark_has_a_row_for_every_command_and_function(tmp_path):
    timed = {name.split()[0] for name in commands.rows(commands.Inputs(tmp_path))}
    assert timed == {*cli.STAGES, "eft.run", "eft.transitions", "eft.results"}


def test_every_model_loads_with_the_papers_settings():
    names = sorted(path.stem for path in (ROOT / "conf" / "model").iterdir())
    assert names == ["qwen3-8b", "qwen3.5-2b", "qwen3.5-4b", "qwen3.5-9b", "smollm2-135m", "tiny-qwen3.5"]
    for name in names:
        config = load_config("sft", TrainingConfig, [f"model={name}"])
        assert (config.model.name, config.batch_size, config.peft) == (name, 128, None)
        assert (config.trainer["learning_rate"], config.trainer["num_train_epochs"]) == (1e-5, 1)
    search = load_config("eval", SearchConfig, [])
    assert (search.iterations, search.temperature, search.top_p, search.max_new_tokens) == (100, 0.7, 0.95, 30000)


class _Paths(Settings, extra="ignore"):
    runs: list[str]
    out: str


@given(st.text("aé日 (-=&", min_size=1, max_size=6).map(lambda text: f"/x{text}y"))
def test_any_path_passes_through_an_override(path):
    config = load_config("report", _Paths, [f"runs=[{path},/b]", f"out={path}"])
    assert (config.runs, config.out) == ([path, "/b"], path)


@pytest.mark.parametrize("command", ['run -p "Read it, then go"', "run -p 'go'", '"/my tools/run" -p "go"'])
def test_a_command_keeps_its_quotes(command):
    assert load_config("policy", PolicyConfig, [f"agent={command}"]).agent == command


def test_a_used_folder_is_refused_and_left_alone(tmp_path):
    trace, out = write_lines(tmp_path / "task" / "evolution_trace.jsonl", [entry(0)]), tmp_path / "out"
    run("prepare", f"sources={trace}", f"out={out}")
    with pytest.raises(UserError, match="seed was 0, now 1"):
        run("prepare", f"sources={trace}", f"out={out}", "seed=1")
    with pytest.raises(UserError, match="files that eft did not write"):
        run("prepare", f"sources={trace}", f"out={trace.parent}")
    with open_run(tmp_path / "busy", Identity("prepare")):
        assert "another command" in eft("prepare", f"sources={trace}", f"out={tmp_path / 'busy'}").stderr
    assert trace.exists()
