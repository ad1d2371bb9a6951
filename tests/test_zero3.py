"""Real DeepSpeed ZeRO-3, on two CPU ranks."""

import shutil
import subprocess
import sys

import pytest
import torch

from eft.models.weights import tiny_folder
from tests.helpers import EFT, ROOT, free_port, lines, run, two_ranks
from tests.training_helpers import SGD, assert_same_steps, assert_same_weights, steps_of, tied_model, tiny, weights

pytestmark = pytest.mark.long

OBSERVED = "tests/observed_stage.py"


def test_real_samples_train_sharded_as_in_one_process_and_the_export_generates(real_runs, tmp_path):
    run("prepare", f"sources={real_runs}", f"out={tmp_path / 'data'}")
    starts = dict.fromkeys(("one", "two"), tiny_folder())
    for stage in ("sft", "kto"):
        outs = {name: tmp_path / f"{stage}-{name}" for name in starts}
        commands = {
            name: [
                *tiny(
                    tmp_path / "data",
                    out,
                    f"model.path={starts[name]}",
                    "model.max_length=2600",
                    *SGD,
                    steps=2,
                    batch_size=3,
                ),
                "trainer.learning_rate=0.01",
            ]
            for name, out in outs.items()
        }
        run(stage, *commands["one"])
        two_ranks(OBSERVED, "shards", stage, *commands["two"])
        assert [float(path.read_text()) for path in outs["two"].glob("share-*")] == pytest.approx([0.5, 0.5], abs=0.001)
        assert_same_weights(outs["one"], outs["two"])
        ours, alone = steps_of(outs["two"]), steps_of(outs["one"])
        for key in ("loss", "kl", "reward_imp", "reward_reg"):
            assert [row.get(key) for row in ours] == pytest.approx(
                [row.get(key) for row in alone], abs=1e-3 if key != "loss" else 2e-4
            )
        starts = {name: out / "model" for name, out in outs.items()}
    run("export", f"checkpoint={starts['two']}", f"out={tmp_path / 'finch'}")
    search = ["tasks=circle_packing_26", "start=short", "seeds=1", "iterations=2", "max_new_tokens=4"]
    run("eval", f"model.path={tmp_path / 'finch'}", *search, f"out={tmp_path / 'eval'}")
    assert [
        row["reply"]["completion_tokens"] for row in lines(tmp_path / "eval/circle_packing_26/seed-0/transitions.jsonl")
    ] == [4, 4]


@pytest.mark.parametrize(("stage", "tied"), [("kto", False), ("kto", True), ("sft", True)])
def test_sharded_training_gives_the_weights_of_one_process(small_data, tmp_path, stage, tied):
    model = tied_model(tmp_path / "base") if tied else tiny_folder()
    settings = [f"model.path={model}", *SGD, "trainer.learning_rate=0.1", "trainer.save_steps=2"]
    run(stage, *tiny(small_data, tmp_path / "one", *settings))
    two_ranks(OBSERVED, "as-9b", stage, *tiny(small_data, tmp_path / "two", *settings))
    assert_same_steps(steps_of(tmp_path / "two"), steps_of(tmp_path / "one"))
    for out in ("one", "two"):
        run("export", f"checkpoint={tmp_path / out / 'checkpoint-2'}", f"out={tmp_path / out / 'early'}")
        run("export", f"checkpoint={tmp_path / out / 'model'}", f"out={tmp_path / out / 'last'}")
    for export in ("early", "last"):
        one, two = (weights(tmp_path / out / export) for out in ("one", "two"))
        torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
        assert (two["model.embed_tokens.weight"] - weights(model)["model.embed_tokens.weight"]).abs().max() > 1e-3


def test_a_sharded_adapter_with_every_layer_recomputed_is_that_of_one_process(small_data, tmp_path):
    settings = ["peft=lora", *SGD, "trainer.learning_rate=0.1"]
    run("sft", *tiny(small_data, tmp_path / "start", *settings, steps=1))  # a new adapter is drawn at random
    settings.append(f"model.path={tmp_path / 'start/model'}")
    run("sft", *tiny(small_data, tmp_path / "one", *settings, "recompute=none"))
    two_ranks(OBSERVED, "as-9b", "sft", *tiny(small_data, tmp_path / "two", *settings, "recompute=all"))
    one, two = (weights(tmp_path / out / "model") for out in ("one", "two"))
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)
    start = weights(tmp_path / "start/model")
    assert max((two[name] - start[name]).abs().max() for name in two) > 1e-3


@pytest.fixture(scope="module")
def alone(small_data, tmp_path_factory):
    """Four steps in one process. The third has a single sample, so under ZeRO-3 one rank has none."""
    out = tmp_path_factory.mktemp("alone")
    run("sft", *tiny(small_data, out, steps=4))
    return out


def test_sigterm_on_one_rank_saves_and_the_run_resumes_on_two_ranks_or_on_one(small_data, alone, tmp_path):
    stopped = two_ranks(
        OBSERVED, "sigterm", "sft", *tiny(small_data, tmp_path / "two", "recompute=all", steps=4), succeeds=False
    )
    assert "stopped by SIGTERM after step 2" in stopped.stderr
    shutil.copytree(tmp_path / "two", tmp_path / "one")
    two_ranks("train/sft.py", *tiny(small_data, tmp_path / "two", steps=4))
    subprocess.run([*EFT, "sft", *tiny(small_data, tmp_path / "one", steps=4)], check=True)
    for resumed in (tmp_path / "two", tmp_path / "one"):
        assert_same_steps(steps_of(resumed), steps_of(alone))
        assert_same_weights(resumed, alone, atol=1e-4)


@pytest.mark.parametrize(("fault", "message"), [("nan", "step 3 is not finite"), ("raise", "rank 1 failed")])
def test_a_fault_on_one_rank_ends_all_and_the_last_checkpoint_stays(small_data, tmp_path, fault, message):
    done = two_ranks(
        OBSERVED,
        fault,
        "sft",
        *tiny(small_data, tmp_path, "trainer.save_steps=1", batch_size=4, steps=4),
        succeeds=False,
    )
    assert message in done.stderr
    assert sorted(path.parent.name for path in tmp_path.glob("*/whole.json")) == ["checkpoint-1", "checkpoint-2"]


def test_two_launchers_started_apart_shard_with_no_config_and_share_one_folder(small_data, alone, tmp_path):
    nodes = ["--multi_gpu", "--num_machines=2", "--num_processes=2", "--main_process_ip=127.0.0.1", "--same_network"]
    launch = [sys.executable, "-m", "accelerate.commands.launch", *nodes, f"--main_process_port={free_port()}"]
    stage = [ROOT / OBSERVED, "shards", "sft", *(part for part in tiny(small_data, "", steps=4) if part != "out=")]
    launchers = [subprocess.Popen([*launch, f"--machine_rank={node}", *stage], cwd=tmp_path) for node in (1, 0)]
    assert [launcher.wait(300) for launcher in launchers] == [0, 0]
    (out,) = tmp_path.glob("outputs/*/*")
    assert [float(path.read_text()) for path in out.glob("share-*")] == pytest.approx([0.5, 0.5], abs=0.001)
    assert_same_steps(steps_of(out), steps_of(alone))


def test_offload_trains_alike(small_data, alone, tmp_path):
    two_ranks("train/sft.py", *tiny(small_data, tmp_path, "zero=zero3_offload", steps=4))
    assert_same_steps(steps_of(tmp_path), steps_of(alone))


def test_kto_in_bf16_starts_at_one_half_on_the_path_that_a_large_model_takes(small_data, tmp_path):
    two_ranks(OBSERVED, "as-9b", "kto", *tiny(small_data, tmp_path, f"model.path={tiny_folder()}", "trainer.bf16=true"))
    first, *rest = steps_of(tmp_path)
    assert (first["loss"], first["kl"]) == (pytest.approx(0.5, abs=1e-6), 0)
    assert all(0 < row["loss"] < 1 and row["loss"] != 0.5 for row in rest)


def test_no_rank_aborts_as_it_exits_on_a_busy_machine(tmp_path):
    command = [sys.executable, ROOT / "tests/starved_exit.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.split()[-1:] == ["0"], done.stderr
