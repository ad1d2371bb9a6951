"""One contender's training process. LLaMA-Factory runs this in its own environment, so imports are local."""

import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback


class Timer(TrainerCallback):  # type: ignore[misc]
    """Seconds per step. Every step is one pass over the same samples."""

    def __init__(self, result: Path) -> None:
        self.result = result
        self.marks = [time.perf_counter()]
        self.setup = 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.marks = [time.perf_counter()]

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        if len(self.marks) == 1:
            self.setup = time.perf_counter() - self.marks[0]  # our KTO's reference pass, charged to every step

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.marks.append(time.perf_counter())
        if state.global_step < state.max_steps:
            return
        if state.is_world_process_zero:
            seconds = [end - start + self.setup for start, end in zip(self.marks[1:], self.marks[2:], strict=False)]
            on_cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_cpu
            self.result.write_text(json.dumps({"seconds": seconds, "peak_gb": peak / 2**30}))
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        os._exit(0)  # saving the model is no part of the measure


def eft(spec: dict[str, Any], timer: Timer) -> None:
    from trl import SFTConfig

    from eft.cli.compose import load_config
    from eft.config import TrainingConfig
    from eft.data.prepared import Prepared
    from eft.training.kto import KTOLoss, kto_arguments
    from eft.training.plan import TrainingPlan
    from eft.training.trainer import StepTrainer
    from train.kto import kto_losses
    from train.sft import sft_loss

    overrides = [f"{key}={spec[key]}" for key in ("data", "out", "batch_size")]
    overrides += [
        f"model.path={spec['model']}",
        f"trainer.max_steps={spec['steps']}",
        f"trainer.bf16={spec['bf16']}",
        "wandb=false",
    ]
    config = load_config(
        "sft", TrainingConfig, [*overrides, "+trainer.train_sampling_strategy=sequential", *spec["overrides"]]
    )
    if spec["stage"] == "kto":
        config.trainer.update(desirable_weight=1.0, undesirable_weight=1.0)
    plan = TrainingPlan.make(spec["stage"], config, Prepared.open(config.data))
    Path(spec["out"], "estimate_gb").write_text(str(plan.peak_memory / 2**30))
    if spec["stage"] == "sft":
        arguments = plan.arguments(SFTConfig)
        trainer = StepTrainer(plan.load_model(), arguments, plan, sft_loss)
    else:
        arguments = kto_arguments(plan)
        loss = KTOLoss(kto_losses, arguments, kl_pairs=max(config.batch_size // 8, 2))  # the default's 16 in 128
        trainer = StepTrainer(plan.load_model(), arguments, plan, loss, loss.prepare)
    trainer.add_callback(timer)
    trainer.fit()


def trl(spec: dict[str, Any], timer: Timer) -> None:
    """Tuned: ranks and micro-batches balanced by length, no recomputation where it fits, parameters kept gathered."""
    from datasets import load_dataset
    from transformers import AutoTokenizer
    from trl import KTOConfig, KTOTrainer, SFTConfig, SFTTrainer

    from eft.models.attention import best_attention
    from eft.models.kernels import loads

    dtype = "bfloat16" if spec["zero"] and spec["bf16"] else "float32"
    settings = _shared_settings(spec) | {
        "max_length": None,
        "activation_checkpointing": spec["recompute_every"] > 0,
        "activation_checkpointing_kwargs": {"every_n_layers": max(spec["recompute_every"], 1)},
        "model_init_kwargs": {"dtype": dtype, "attn_implementation": best_attention(spec["bf16"])},
        "use_liger_kernel": torch.cuda.is_available() and loads("liger_kernel"),
        "pad_to_multiple_of": None,
    }
    if spec["stage"] == "sft":
        config = SFTConfig(**settings, train_sampling_strategy="batch_rebalance")
        kind = SFTTrainer
    else:
        config = KTOConfig(**settings)
        kind = KTOTrainer
    data = load_dataset(spec["data"], spec["stage"])["train"]
    tokenizer = AutoTokenizer.from_pretrained(spec["model"])
    kind(spec["model"], args=config, train_dataset=data, processing_class=tokenizer, callbacks=[timer]).train()


def llamafactory(spec: dict[str, Any], timer: Timer) -> None:
    """As the paper used it: one sample per device and full recomputation, with Liger and flash-attn on a GPU."""
    import pyarrow.parquet as pq
    from llamafactory.train.tuner import run_exp  # type: ignore[import-not-found]

    folder = Path(spec["out"], f"data-{os.environ['RANK']}")
    folder.mkdir()
    rows = [
        {
            "system": system["content"],
            "instruction": user["content"],
            "output": row["completion"][0]["content"],
            "good": row["label"],
        }
        for row in pq.read_table(Path(spec["data"], "kto")).to_pylist()
        for system, user in [row["prompt"]]
    ]
    columns = {"prompt": "instruction", "query": None, "response": "output", "system": "system"}
    columns |= {"kto_tag": "good"} if spec["stage"] == "kto" else {}
    (folder / "rows.json").write_text(json.dumps(rows))
    (folder / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json", "columns": columns}}))
    own = {"stage": spec["stage"], "model_name_or_path": spec["model"], "dataset": "rows", "dataset_dir": str(folder)}
    own |= {
        "finetuning_type": "full",
        "do_train": True,
        "template": "qwen",
        "cutoff_len": 40000,
        "overwrite_output_dir": True,
    }
    if torch.cuda.is_available():
        # What `enable_liger_kernel` does for the published checkpoints. It does not know the type of our text-only one.
        from liger_kernel.transformers import apply_liger_kernel_to_qwen3_5  # type: ignore[import-not-found]

        needs_logits = spec["stage"] == "kto"
        apply_liger_kernel_to_qwen3_5(fused_linear_cross_entropy=not needs_logits, cross_entropy=needs_logits)
    run_exp(_shared_settings(spec) | own, callbacks=[timer])


def _shared_settings(spec: dict[str, Any]) -> dict[str, Any]:
    if spec["zero"] and not torch.cuda.is_available():
        import deepspeed

        deepspeed.ops.__compatible_ops__ = {}
        deepspeed.init_distributed("gloo")
    return {
        "output_dir": spec["out"],
        "per_device_train_batch_size": spec["micro_batch"],
        "gradient_accumulation_steps": spec["batch_size"] // spec["micro_batch"] // spec["ranks"],
        "max_steps": spec["steps"],
        "learning_rate": 1e-5,
        "bf16": spec["bf16"],
        "use_cpu": not torch.cuda.is_available(),
        "deepspeed": spec["zero"],
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": 1,
    }


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    {"eft": eft, "trl": trl, "llamafactory": llamafactory}[given["contender"]](
        given, Timer(Path(given["out"], "result"))
    )
