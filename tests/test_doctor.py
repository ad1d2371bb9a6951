import json

import pytest
import torch

from eft.cli import load_stage
from eft.doctor import kernel_checks
from eft.errors import UserError, last_error
from eft.models.placement import Placement, build_on_meta
from eft.models.shapes import known_architectures
from tests.helpers import eft, read, run
from tests.test_kernels import ARCHITECTURES

SMALL = ["model=tiny-qwen3.5", "model.max_length=200"]


def test_without_a_gpu_it_says_so_and_still_tries_everything_else(tmp_path):
    done = eft("doctor", *SMALL, f"out={tmp_path}")
    report = read(tmp_path / "doctor.json")
    findings = {each["check"]: each for each in report["findings"]}
    assert (done.returncode, report["will_run"], findings["GPUs"]["state"]) == (1, False, "failed")
    assert "will not train here" in done.stderr
    for name in ("confinement", "disk", "delta net", "output head", "memory", "speed"):
        assert findings[name]["state"] == "ok"
    speed = findings["speed"]["figures"]
    assert speed["hours"] * 3600 * speed["tokens_per_second"] == pytest.approx(30_445 * (8902 + 6865))
    assert report["packages"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert str(tmp_path) not in json.dumps(report)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["doctor.json", "doctor.log"]


@pytest.mark.long
def test_with_two_devices_it_joins_two_ranks_and_trains_sharded(tmp_path, monkeypatch):
    monkeypatch.setattr("eft.machine.gpu_count", lambda: 2)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script, config = load_stage("doctor", [*SMALL, f"out={tmp_path}"])
    findings = {each.check: each for each in script["on_every_gpu"](config)}
    assert "training" not in findings, (tmp_path / "doctor.log").read_text()
    assert findings["collectives"].state == "ok"
    assert "on 2 rank(s)" in findings["speed"].detail


def test_a_kernel_with_a_wrong_gradient_fails_its_check_and_no_other(monkeypatch):
    right = kernel_checks.token_log_probs

    def wrong(head, hidden, targets):
        return right(head, 1.2 * hidden - 0.2 * hidden.detach(), targets)

    monkeypatch.setattr(kernel_checks, "token_log_probs", wrong)
    findings = kernel_checks.check_kernels(ARCHITECTURES["qwen3.5"], Placement("cpu", 1, False, None, 1024))
    (failed,) = (each for each in findings if each.state != "ok")
    assert failed.check == "output head"
    assert failed.figures == pytest.approx({"forward_error": 0, "backward_error": 0.2}, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "billions"), [("Qwen3.5-2B", 1.88), ("Qwen3.5-4B", 4.21), ("Qwen3.5-9B", 8.95), ("Qwen3-8B", 8.19)]
)
def test_each_known_architecture_has_its_published_size(name, billions):
    model = build_on_meta(known_architectures()[f"Qwen/{name}"], Placement("cpu", 1, False, None, 1024))
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e9, 2) == billions


def test_settings_of_a_real_run_are_refused():
    with pytest.raises(UserError, match="data has no effect here"):
        run("doctor", "data=somewhere")


def test_the_cause_of_a_crash_is_found_behind_the_launchers_own_error():
    log = "[rank1]: torch.OutOfMemoryError: CUDA out of memory\nerrors.ChildFailedError: \n=====\nsft FAILED\n"
    assert last_error(log) == "OutOfMemoryError: CUDA out of memory"
