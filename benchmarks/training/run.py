"""Training throughput: eft, tuned TRL and LLaMA-Factory, on the same samples, precision, cores and batch.

python -m benchmarks.training.run --llamafactory ENV/bin/python
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks import measure
from benchmarks.training import workload
from eft.data.prepared import Prepared
from eft.machine import usable_cores
from eft.models import hardware
from eft.models.chat import load_tokenizer
from eft.training.arguments import zero_config
from eft.training.samples import load_samples

GPUS = torch.cuda.device_count()
_CPU_BATCHES = {"qwen3.5-mini": 16, workload.SMOLLM: 8}
_CPU_DIVISOR = 64  # of the paper's lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    on_gpus = ["qwen3.5-2b", "qwen3.5-9b"] if GPUS >= 4 else ["qwen3.5-2b"]
    parser.add_argument(
        "--models", nargs="+", choices=[*workload.SHAPES, workload.SMOLLM], default=on_gpus if GPUS else [*_CPU_BATCHES]
    )
    parser.add_argument("--ranks", nargs="+", type=int, default=[GPUS] if GPUS else [1, 2])
    parser.add_argument("--stages", nargs="+", choices=["sft", "kto"], default=["sft", "kto"])
    parser.add_argument("--repeats", type=int, default=3, help="timed steps, after one to warm up")
    parser.add_argument("--llamafactory", help="the Python of an environment that has it")
    parser.add_argument("--levers", nargs="+", default=[], help="compare eft with itself under each of these overrides")
    options = parser.parse_args()

    bf16 = hardware.has_fast_bf16()
    print(f"{GPUS} × {torch.cuda.get_device_name()}" if GPUS else measure.machine(), "in bf16" if bf16 else "in fp32")
    print(
        "| Model | Stage | Ranks | Contender | Tokens/s, median (range) | eft's lead | Peak GB |\n" + "|---" * 7 + "|"
    )
    for name in options.models:
        batch_size = 16 * GPUS or _CPU_BATCHES[name]  # the paper has 16 samples per GPU
        with tempfile.TemporaryDirectory() as scratch:
            model = workload.make_model(name, Path(scratch, "model"))
            data = workload.make_data(model, Path(scratch), batch_size, 1 if GPUS else _CPU_DIVISOR)
            tokens = (
                load_samples(Prepared.open(data), "sft", "train", load_tokenizer(model), 10**6).column("length").sum()
            )
            for stage, ranks in product(options.stages, options.ranks):
                spec = {"model": str(model), "data": str(data), "stage": stage, "ranks": ranks, "overrides": []}
                spec |= {"batch_size": batch_size, "steps": options.repeats + 1, "bf16": bf16}
                ours = None
                for label, python, settings in _contenders(options, stage, ranks):
                    try:
                        seconds, memory = _train(python, spec | settings, Path(tempfile.mkdtemp(dir=scratch)))
                    except SystemExit as failure:
                        if label == "eft" or "OutOfMemoryError" not in str(failure):
                            raise
                        print(f"| {name} | {stage.upper()} | {ranks} | {label} | out of memory | | |", flush=True)
                        continue
                    speeds = [tokens / each for each in seconds]
                    ours = ours or median(speeds)
                    cells = (
                        name,
                        stage.upper(),
                        ranks,
                        label,
                        measure.spread(speeds),
                        f"{ours / median(speeds):.2f}×",
                        memory,
                    )
                    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _contenders(options: argparse.Namespace, stage: str, ranks: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    yield "eft", sys.executable, {"contender": "eft"}
    for lever in options.levers:
        yield f"eft, `{lever}`", sys.executable, {"contender": "eft", "overrides": lever.split()}
    if options.levers:
        return
    plain = zero_config("zero3")
    gathered = zero_config("zero3")
    plain["zero_optimization"]["overlap_comm"] = gathered["zero_optimization"]["overlap_comm"] = bool(GPUS)
    gathered["zero_optimization"]["stage3_param_persistence_threshold"] = 10**10
    sizes = (2,) if stage == "kto" else (1,) if GPUS else (1, 2)  # TRL's KTO refuses one sample per device
    # On a GPU, try recomputing no layer, every second layer and every layer: the best that fits is the baseline.
    for size, every in product(sizes, (0, 2, 1) if GPUS else (0,)):
        tuned = {"micro_batch": size, "recompute_every": every, "zero": gathered if ranks > 1 else None}
        label = f"TRL, {size} per device"
        if every:
            label += f", recomputing 1 layer in {every}"
        yield label, sys.executable, {"contender": "trl", **tuned}
    if options.llamafactory:
        papers = {"micro_batch": 1, "zero": plain if ranks > 1 else None}
        yield "LLaMA-Factory", options.llamafactory, {"contender": "llamafactory", **papers}


def _train(python: str, spec: dict[str, Any], out: Path) -> tuple[list[float], str]:
    launcher = [python, "-m", "torch.distributed.run", "--nproc-per-node", spec["ranks"], "--master-addr", "127.0.0.1"]
    # LLaMA-Factory insists on a launcher even for one process.
    alone = spec["ranks"] == 1 and spec["contender"] != "llamafactory"
    environment = {"OMP_NUM_THREADS": str(max(usable_cores() // spec["ranks"], 1)), "EFT_CACHE": str(out / "cache")}
    environment |= {"HF_DATASETS_CACHE": str(out / "cache"), "GLOO_SOCKET_IFNAME": "lo", "DISABLE_VERSION_CHECK": "1"}
    script = ["-m", "benchmarks.training.contenders", json.dumps(spec | {"out": str(out)})]
    measure.run([*([python] if alone else launcher), *script], env=environment, watch_memory=False)
    result = json.loads((out / "result").read_text())
    estimate = out / "estimate_gb"
    planned = f" (planned {float(estimate.read_text()):.1f})" if estimate.exists() else ""
    return result["seconds"], f"{result['peak_gb']:.1f}{planned}"


if __name__ == "__main__":
    main()
