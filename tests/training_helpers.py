import pytest
import torch
from safetensors.torch import load_file

from eft.models.export import plain_name
from tests.helpers import lines

# Plain SGD without clipping or a schedule: one step moves each weight by exactly its gradient times the rate.
SGD = ["+trainer.optim=sgd", "trainer.lr_scheduler_type=constant", "trainer.warmup_steps=0", "trainer.max_grad_norm=0"]
IN_ORDER = "+trainer.train_sampling_strategy=sequential"


def tiny(data, out, *overrides, steps=3, batch_size=5):
    common = [f"batch_size={batch_size}", f"trainer.max_steps={steps}", "trainer.learning_rate=1e-3"]
    return ["model=tiny-qwen3.5", f"data={data}", f"out={out}", *common, "trainer.warmup_steps=0", *overrides]


def steps_of(out):
    return [row for row in lines(out / "metrics.jsonl") if "loss" in row]


def weights(folder):
    return {
        plain_name(name): tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()
    }


def assert_same_weights(first, second, atol=1e-5):
    torch.testing.assert_close(weights(first / "model"), weights(second / "model"), atol=atol, rtol=0)


def assert_same_steps(first, second):
    for key, tolerance in {"step": 0, "loss": 2e-5, "grad_norm": 1e-3}.items():
        assert [row[key] for row in first] == pytest.approx([row[key] for row in second], rel=tolerance)
