"""Finds out whether the recipe will run on this machine. It needs no download and no data.

eft doctor model=qwen3.5-9b
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import ClassVar

from eft.cli import run_stage
from eft.config import TrainingConfig
from eft.doctor import host
from eft.doctor.findings import Finding
from eft.errors import UserError, last_error
from eft.machine import free_port, gpu_count
from eft.runs import write_json
from eft.sandbox.supervised import supervised
from eft.terminal import say

_OF_A_REAL_RUN = """
    data where chat_data num_tasks token_budget validation_samples wandb dry_run gpus
    trainer.num_train_epochs trainer.max_steps
""".split()


class Config(TrainingConfig):
    never_used: ClassVar[dict[str, str]] = dict.fromkeys(_OF_A_REAL_RUN, "the doctor takes four steps on random tokens")


def main(config: Config) -> None:
    if "RANK" in os.environ:
        raise UserError("run `eft doctor` without a launcher; it starts a process for each GPU itself")
    config.out.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    findings = []
    for finding in examine(config):
        say(f"{finding.state:<8}{finding.check}: {finding.detail}")
        findings.append(finding)

    failed = [finding.check for finding in findings if finding.state == "failed"]
    report = config.out / "doctor.json"
    summary = {"will_run": not failed, "model": config.model.name, "seconds": round(time.monotonic() - started)}
    write_json(report, summary | {"findings": [asdict(each) for each in findings], **host.describe_host()})
    if failed:
        raise UserError(f"{config.model.name} will not train here as it is ({', '.join(failed)}); see {report}")
    say(f"{config.model.name} will train here. The details are in {report}")


def examine(config: Config) -> Iterator[Finding]:
    yield host.check_driver()
    yield host.check_compiler()
    yield host.check_confinement()
    with ThreadPoolExecutor() as pool:
        vllm = pool.submit(host.check_vllm)  # it takes many seconds to import
        yield from on_every_gpu(config)
        yield vllm.result()


def on_every_gpu(config: Config) -> Iterator[Finding]:
    """The findings of `eft.doctor.ranks`, as they come."""
    log = config.out / "doctor.log"
    log.unlink(missing_ok=True)
    with tempfile.NamedTemporaryFile("r") as findings:
        command = [*launcher(gpu_count()), "-m", "eft.doctor.ranks", findings.name, config.model_dump_json()]
        with supervised(command, log, os.environ) as ranks:
            has_ended = False
            while not has_ended:
                time.sleep(0.2)
                has_ended = ranks.poll() is not None
                yield from (Finding(**json.loads(line)) for line in findings.readlines())
    if ranks.returncode:
        yield Finding("training", "failed", f"{last_error(log.read_text(errors='replace'))}; see {log.name}")


def launcher(ranks: int) -> list[str]:
    if ranks <= 1:
        return [sys.executable]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]


if __name__ == "__main__":
    run_stage("doctor", Config, main)
