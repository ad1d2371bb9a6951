import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from accelerate.commands.launch import launch_command_parser

from eft.cli.lanes import reads_from
from eft.cli.steps import Step
from eft.errors import UserError
from eft.identity import Identity
from eft.machine import gpu_count, usable_cores
from eft.runs import NOTHING_UPCOMING, open_run
from tests.helpers import CPU_ZERO3, ROOT, eft, free_port, read, run

pytestmark = pytest.mark.long

# Self-improvement needs a model that writes valid programs, and is tested with one in test_ttrl.py.
# The paper's collection needs a teacher, and is tested with one in test_galapagos.py.
TESTED_APART = {"self_improve", "collection", "small_study"}
PRESETS = sorted({path.stem for path in (ROOT / "conf/experiment").iterdir()} - TESTED_APART)
SHORT_SEARCH = "extra.eval='tasks=erdos_min_overlap search=short seeds=1 iterations=1 max_new_tokens=1'"


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_runs_with_the_tiny_model_and_then_skips(name, small_data, tmp_path, launched):
    command = [f"experiment={name}", "values.model=tiny-qwen3.5", f"out={tmp_path / 'my run'}", SHORT_SEARCH]
    command += [f"extra.{stage}='batch_size=2 trainer.max_steps=1'" for stage in ("sft", "kto")]
    command += [f"++values.data='sources={small_data.parent / 'logs'}'", "++values.num_tasks=[1,3]"]
    command += ["extra.collect='tasks=[tammes_14,step_sizes_4] iterations=8'"]
    command += [
        "++values.start=null",
        "extra.ttrl='seeds=1 steps=1 parents=1 rollouts=3 max_new_tokens=1 search=short'",
    ]
    run("pipeline", *command)
    (report,) = tmp_path.glob("**/report/report.json")
    assert {each["distinguishable"] for each in read(report)["comparisons"]} == {False}  # so the terms are equal
    launched.clear()
    run("pipeline", *command)
    assert {arguments[0] for arguments in launched} <= {"report", "sweep"}


def test_every_step_of_the_small_study_passes_its_check(tmp_path):
    overrides = ("experiment=small_study", "values.model=tiny-qwen3.5", "values.training_tasks=tammes_14")
    assert not Step("pipeline", (*overrides, "values.tasks=step_sizes_4"), tmp_path).check(NOTHING_UPCOMING)


@pytest.mark.slow
def test_the_small_study_gives_every_recipe_the_same_tokens_and_judges_all_on_equal_terms(tmp_path, launched):
    command = ["experiment=small_study", "values.model=tiny-qwen3.5", f"out={tmp_path}", "cpu_lanes=1"]
    command += ["values.training_tasks=[tammes_14,max_cut_50]", "values.tasks=step_sizes_4"]
    command += ["values.data='rename_variables=true hold_out=max_cut_50'", "extra.collect='seeds=4 iterations=6'"]
    command += [f"extra.{stage}='trainer.max_steps=2 batch_size=1'" for stage in ("sft", "kto")]
    command += ["extra.rl='steps=1 rollouts=2 max_new_tokens=1'", "extra.probe='prompts=3 max_new_tokens=1'"]
    run("pipeline", *command, "extra.eval='seeds=2 iterations=1 max_new_tokens=1'")
    settings = {path.parent.name: read(path)["config"] for path in tmp_path.glob("train/*/run.json")}

    def tokens(name):
        start = settings[name]["model"]["path"]
        return settings[name]["token_budget"] + (tokens(Path(start).parent.name) if start else 0)

    assert {tokens(name) for name in settings if not name.startswith("start")} == {250_000}
    assert {task for path in tmp_path.glob("train/*/model/eft.json") for task in read(path)["tasks"]} == {"tammes_14"}
    for report, others in [("probes", 10), ("searches", 10), ("pooled-probes", 7), ("curves", 7)]:
        verdicts = [
            each["distinguishable"] for each in read(tmp_path / "report" / report / "report.json")["comparisons"]
        ]
        assert (len(verdicts), None in verdicts) == (others, False)


@pytest.mark.parametrize(
    ("override", "waits"),
    [
        ("sources=my run/logs/a", True),
        ("sources=my run/logs", True),
        ("model.path=my run/logs/a/model", True),
        ("runs=[my run/base,[my run/logs/*]]", True),
        ("sources=[{path:my run/logs/a,task:t}]", True),
        ("sources=my run/logs/ab", False),
        ("runs=[my run/base,my run/tuned-*]", False),
        ("sources=logs/a", False),
    ],
)
def test_a_step_waits_for_those_whose_folders_it_names(override, waits):
    out = Path("my run")
    assert reads_from(Step("any", (override,), out / "later"), Step("any", (), out / "logs/a"), out) == waits


@pytest.mark.skipif(usable_cores() < 2 or gpu_count() > 0, reason="lanes need two cores and no GPU")
def test_steps_in_lanes_overlap_and_a_failure_loses_no_other(tmp_path, monkeypatch, capfd):
    steps = {
        "logs": "collect tasks=[tammes_14,tammes_25] search=short iterations=8",
        "data": "prepare sources=$out/logs hold_out=$aside",
        "other": "collect tasks=step_sizes_4 search=short iterations=2",
    }
    preset = tmp_path / "conf/experiment/mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_text("# @package _global_\n" + json.dumps({"about": "Mine.", "cpu_lanes": 2, "steps": steps}))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"`eft prepare .* failed"):
        run("pipeline", "experiment=mine", "+values.aside=misspelt", "out=out")
    printed = capfd.readouterr().out
    order = ["[3/3] eft collect", "[1/3] ended after", "[2/3] eft prepare", "no task in the logs matches misspelt"]
    assert sorted(order, key=printed.index) == order
    assert read(tmp_path / "out/other/run.json")["finished"]
    run("pipeline", "experiment=mine", "+values.aside=tammes_25", "out=out")
    assert "eft collect" not in capfd.readouterr().out
    assert read(tmp_path / "out/data/summary.json")["read"] == 16


def test_a_dry_run_prints_the_plan_and_its_cost_and_writes_nothing(small_data, tmp_path, launched, capsys):
    command = ["experiment=kto", "values.model=tiny-qwen3.5", "values.tasks=offline", f"out={tmp_path}", "dry_run=true"]
    command.append("extra.eval='start=short'")
    run("pipeline", *command)
    printed = capsys.readouterr().out
    assert ("[9/9] eft report" in printed, printed.count("3,600 attempts"), list(tmp_path.iterdir())) == (True, 3, [])
    run("prepare", f"sources={small_data.parent / 'logs'}", f"out={tmp_path / 'data'}")
    run("pipeline", *command, f"values.data='sources={small_data.parent / 'logs'}'")
    assert capsys.readouterr().out.count("memory per rank") == 2


def sweep(data, out, *overrides):
    training = "extra.sft='batch_size=2'"
    return [
        "sweep",
        "model=tiny-qwen3.5",
        f"data={data}",
        "num_tasks=[1,2]",
        f"out={out}",
        training,
        SHORT_SEARCH,
        *overrides,
    ]


def test_a_failed_point_loses_no_other_and_a_rerun_does_only_what_is_missing(small_data, tmp_path, launched):
    with open_run(tmp_path / "out", Identity("sweep")) as earlier:
        earlier.start()
    with open_run(tmp_path / "out/tasks-1/finch", Identity("export")), pytest.raises(UserError, match="1 of 3 points"):
        run(*sweep(small_data, tmp_path / "out"))
    assert read(tmp_path / "out/report/report.json")["scaling"] == {"base": 0, "2 tasks": 2}
    launched.clear()
    run(*sweep(small_data, tmp_path / "out"))
    assert [arguments[0] for arguments in launched] == ["export", "eval", "report"]
    few, more = (set(read(tmp_path / f"out/tasks-{count}/finch/eft.json")["tasks"]) for count in (1, 2))
    assert few < more
    assert (tmp_path / "out/report/figures/scaling.pdf").exists()


def test_a_sweep_of_two_rank_jobs_completes(small_data, tmp_path):
    config = tmp_path / "accelerate.yaml"
    config.write_text(f"{CPU_ZERO3.read_text()}main_process_port: {free_port()}\n")
    done = eft(*sweep(small_data, tmp_path / "out", f"accelerate={config}", "token_budget=400"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("2, ZeRO-3") == 2


def test_points_go_to_slurm_through_submitit(small_data, tmp_path, launched, monkeypatch):
    import submitit

    parameters = []
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))

    def submit(self, function, *arguments):
        """There is no cluster here: keep the batch script, and run the job in place."""
        parameters.append(self._executor._make_submission_file_text("command", "id"))
        result = function(*arguments)
        return SimpleNamespace(exception=lambda: None, result=lambda: result)

    monkeypatch.setattr(submitit.AutoExecutor, "submit", submit)
    run(*sweep(small_data, tmp_path, "launcher=slurm", "slurm.slurm_partition=big"))
    assert len(parameters) == 3
    assert all(line in parameters[0] for line in ("#SBATCH --gpus-per-node=8", "#SBATCH --partition=big"))
    assert (tmp_path / "report/index.html").exists()


def test_the_slurm_template_gives_each_node_its_rank(tmp_path):
    commands = {"scontrol": "printf 'n1\\nn2\\n'", "srun": 'shift; SLURM_NODEID=1 "$@"', "accelerate": 'echo "$@"'}
    for name, body in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_NODELIST": "n[1-2]", "JOB_NUM_NODES": "2", "GPUS_ON_NODE": "8", "JOB_ID": "7"}
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | {f"SLURM_{key}": value for key, value in job.items()}
    printed = subprocess.check_output(["bash", ROOT / "launch/slurm.sbatch", "sft", "seed=1"], env=environment)
    launch = launch_command_parser().parse_args(printed.decode().split()[1:])
    assert (launch.machine_rank, launch.num_machines, launch.num_processes, launch.main_process_ip) == (1, 2, 16, "n1")
    assert (launch.module, launch.training_script, launch.training_script_args) == (True, "eft", ["sft", "seed=1"])
