"""transformers' Trainer, with our own way to run, log, save and stop a step."""

import math
import shutil
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, override

import torch
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer

from eft.errors import UserError
from eft.identity import digest
from eft.models import hardware
from eft.models.loading import score_replies_only
from eft.terminal import progress, say
from eft.tracking import trainers_wandb_run
from eft.training import resume
from eft.training.micro_steps import MicroSteps, Terminated
from eft.training.plan import MODEL, TrainingPlan
from eft.training.samples import Samples
from eft.training.step_log import StepLog

# Runs some rows of the samples through the model. It returns their "loss" over all ranks, and whatever else to log.
BatchLoss = Callable[[MicroSteps, Samples, Sequence[int]], dict[str, float]]


class StepTrainer(Trainer):
    """A Trainer that sees a whole optimiser step as one batch.

    A step's number of micro-steps depends on its samples' lengths, so `loss` accumulates the gradient by itself.
    `before_first_step` is called once the model is sharded, and told whether it is still untrained.
    """

    control: Any

    def __init__(
        self,
        model: Any,
        arguments: Any,
        plan: TrainingPlan,
        loss: BatchLoss,
        before_first_step: Callable[[MicroSteps, bool], None] | None = None,
    ) -> None:
        self.plan = plan
        self._batch_loss = loss
        self._before_first_step = before_first_step
        self._terminated = False
        self._checkpoint = resume.latest(plan.config.out)
        self._origin = plan.origin() if hardware.rank() == 0 else None  # now, while the weights are those just loaded
        self._step_log = StepLog(plan, resume.step_of(self._checkpoint))
        super().__init__(
            model=model,
            args=arguments,
            train_dataset=plan.train.dataset,
            eval_dataset=plan.validation.dataset if plan.validates else None,
            processing_class=plan.tokenizer,
        )
        self.remove_callback(PrinterCallback)
        score_replies_only(self.model)

    def fit(self) -> None:
        """Train, from the last whole checkpoint if there is one, and save the model."""
        if self._checkpoint:
            say(f"Resuming from {self._checkpoint}")
            if resume.needs_conversion(self._checkpoint, self.plan.placement):
                resume.convert(self._checkpoint)
        previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        try:
            with self._tracking():
                self.train(resume_from_checkpoint=self._checkpoint and str(self._checkpoint))
        except Terminated:
            if self.state.global_step > resume.step_of(self._checkpoint):
                self._save_checkpoint(self.model_wrapped, None)
            raise UserError(
                f"stopped by SIGTERM after step {self.state.global_step}; the same command resumes"
            ) from None
        finally:
            signal.signal(signal.SIGTERM, previous)
        whole = self.plan.config.out / MODEL
        partial = self.plan.config.out / f".{MODEL}"
        self.save_model(str(partial))
        self._write_provenance(partial)
        if hardware.rank() == 0:
            (partial / "training_args.bin").unlink()  # a pickle that nothing reads
            shutil.rmtree(whole, ignore_errors=True)
            partial.rename(whole)
        hardware.wait_for_ranks()

    @override
    def get_train_dataloader(self) -> Any:
        """A loader of step numbers, since the plan has already chosen each step's samples."""
        steps: Any = range(len(self.plan.steps))
        return DataLoader(steps, collate_fn=lambda batch: {"step": batch[0]})

    @override
    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        self._step_log.start_step()
        model.train()
        self._last = self._batch_loss(self.micro_steps, self.plan.train, self.plan.steps[inputs["step"]])
        if self.plan.placement.sharded:
            model.step()  # ZeRO-3 skips the update when the gradient's norm is not finite
            if model.optimizer.overflow:
                raise self._not_finite()
        return torch.tensor(self._last["loss"], device=self.args.device)

    @override
    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        self._get_ready()
        self.model_wrapped.eval()
        metrics = {}
        with torch.no_grad():
            if self.plan.validation.rows:
                metrics = self._batch_loss(self.micro_steps, self.plan.validation, self.plan.validation.rows)
            if (chats := self.plan.chats) and chats.validation.rows:
                metrics["chat_loss"] = self.micro_steps.mean_nll(chats.validation, chats.validation.rows)
        metrics = {f"eval_{key}": value for key, value in metrics.items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    @override
    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update(self._last | logs | self._step_log.speed(self.state.global_step))
        super().log(logs, start_time)
        if logs.keys() & {"loss", "eval_loss", "eval_chat_loss"}:
            self._step_log.write(self.state.global_step, logs)

    @override
    def _run_epoch(self, **kwargs: Any) -> None:
        """Run all of the plan's steps, which are the Trainer's one "epoch"."""
        self._get_ready()
        self._steps_seen = self.state.global_step
        with progress(self.plan.stage.upper(), len(self.plan.steps), self._steps_seen) as self._advance:
            super()._run_epoch(**kwargs)

    @override
    def _load_from_checkpoint(self, *_: Any) -> None:
        """Do nothing: the weights are loaded already. Trainer's way would skip Qwen3.5's, which are saved renamed."""

    @override
    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> float:
        """Stop if the norm is not finite. Without ZeRO-3, this is the last call before the update."""
        norm = float(super()._get_grad_norm(model, grad_norm))
        if not math.isfinite(norm):
            raise self._not_finite()
        return norm

    @override
    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        plan = self.plan
        step = self.state.global_step
        if step > self._steps_seen:
            self._steps_seen = step
            self._step_log.end_step(plan.steps[step - 1])
            self._advance(note=f"loss {self._last['loss']:.3f}")
        self.state.epoch = sum(map(len, plan.steps[:step])) / len(plan.train.rows)
        if step == len(plan.steps):
            self.control.should_save = False  # the model itself is about to be saved
        super()._maybe_log_save_evaluate(*args, **kwargs)

    @override
    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._checkpoint = self.plan.config.out / f"checkpoint-{self.state.global_step}"
        with resume.writing(self._checkpoint, self.plan.placement, keep=self.plan.config.trainer["save_total_limit"]):
            super()._save_checkpoint(model, trial)
            self._write_provenance(self._checkpoint)

    def _tracking(self) -> AbstractContextManager[object]:
        if hardware.rank() != 0 or "wandb" not in (self.args.report_to or ()):
            return nullcontext()
        config = self.plan.config
        run_id = digest(str(config.out), config.trainer, config.seed)
        return trainers_wandb_run(self.plan.stage, str(self.args.run_name), config.out, run_id)

    def _get_ready(self) -> None:
        """Once the model is sharded, and before the first step or validation, whichever comes first."""
        if not hasattr(self, "micro_steps"):
            self.micro_steps = MicroSteps(self.plan, self.model, self.model_wrapped, lambda: self._terminated)
            if self._before_first_step:
                self._before_first_step(self.micro_steps, self.state.global_step == 0)

    def _write_provenance(self, folder: Path) -> None:
        if self._origin:
            self.plan.provenance(self._origin, self.state.global_step).write(folder)

    def _not_finite(self) -> UserError:
        intact = f"; {self._checkpoint} is intact" if self._checkpoint else ""
        return UserError(
            f"the gradient of step {self.state.global_step + 1} is not finite, so training stopped before the "
            f"update{intact}; try a lower trainer.learning_rate"
        )
