"""The wheel, installed outside the checkout, with a model, a task and an experiment of the user's own."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT, free_port, lines, read

pytestmark = pytest.mark.long

OWN = {
    "conf/model/mine.yaml": "defaults: [tiny-qwen3.5, _self_]\nname: mine\nexport_name: Finch-mine",
    "conf/experiment/mine.yaml": """# @package _global_
about: Mine.
steps:
  collect: collect tasks=[tasks/mine,step_sizes_4] search=short iterations=8
  data: prepare sources=$out/collect
""",
}


def test_the_wheel_runs_the_main_job_from_the_users_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(tmp_path / "env", symlinks=True)
    python, work = tmp_path / "env/bin/python", tmp_path / "work"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    (packages,) = (tmp_path / "env/lib").glob("*/site-packages")
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"eft"}
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # the dependencies, without a download

    for name, text in OWN.items():
        (work / name).parent.mkdir(parents=True)
        (work / name).write_text(text)
    shutil.copytree(ROOT / "src/eft/tasks/catalog/tammes", work / "tasks/mine")
    description = work / "tasks/mine/task.yaml"
    description.write_text(description.read_text().replace("tammes_", "mine_"))

    def call(*command):
        done = subprocess.run([python, *command], cwd=work, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    eft = tmp_path / "env/bin/eft"
    assert Path(call("-c", "import eft; print(eft.__file__)").strip()).is_relative_to(packages)
    call(eft, "pipeline", "experiment=mine", "out=run")
    launch = ["-m", "accelerate.commands.launch", "--use_deepspeed", "--num_processes", "2"]
    training = ["model=mine", "data=run/data", "batch_size=2", "trainer.max_steps=2"]
    assert "2, ZeRO-3" in call(*launch, "--main_process_port", str(free_port()), "-m", "eft", "sft", *training)
    call(eft, "export", "checkpoint=outputs/mine/sft/model", "out=finch")
    search = ["tasks=[prism,CartPole-v1]", "search=short", "seeds=1", "iterations=1", "max_new_tokens=1"]
    call(eft, "eval", "model.path=finch", *search, "out=tuned")
    call(eft, "report", "runs=tuned")
    assert "mine_14" in read(work / "run/data/summary.json")["tasks"]
    assert read(work / "outputs/report/report.json")["runs"][0]["model"] == "Finch-mine"
    assert [row["step"] for row in lines(work / "outputs/mine/sft/metrics.jsonl")] == [1, 2]
