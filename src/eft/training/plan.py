"""Everything about a training run that is known before any weights are loaded."""

import copy
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import set_seed

from eft.config import TrainingConfig
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.models import hardware, internals
from eft.models.attention import best_attention
from eft.models.chat import load_tokenizer, set_default_thinking, stop_tokens
from eft.models.checkpoints import Provenance, hash_model
from eft.models.loading import load_model
from eft.models.memory import MemoryPlan, plan_memory
from eft.models.placement import Placement, read_architecture
from eft.models.weights import model_folder
from eft.runs import open_run
from eft.training import arguments, resume, speedups
from eft.training.chat_data import ChatMix, mix_in_chats
from eft.training.preflight import identify_training
from eft.training.resources import available_and_capacity, choose_placement
from eft.training.samples import NO_TASK, Samples, load_samples
from eft.training.schedule import deal, padded_size
from eft.training.step_order import order_steps

MODEL = "model"


@dataclass(frozen=True)
class TrainingPlan:
    """A run's settings, samples, steps and memory plan."""

    stage: str
    config: TrainingConfig
    data: Prepared
    folder: Path  # of the weights to start from
    architecture: Any
    tokenizer: Any
    train: Samples
    validation: Samples
    steps: list[list[int]]
    placement: Placement
    memory: MemoryPlan
    zero: dict[str, Any] | None
    chats: ChatMix | None = None

    @classmethod
    def make(cls, stage: str, config: TrainingConfig, data: Prepared) -> "TrainingPlan":
        arguments.check_trainer_keys(stage, config.trainer)
        if not config.dry_run:
            hardware.require_usable_gpus()
            internals.let_gpu_segments_grow()
        tasks = data.training_tasks(config.num_tasks, config.seed)
        folder = model_folder(config.model.weights, with_weights=not config.dry_run)
        architecture = read_architecture(folder)
        tokenizer = load_tokenizer(folder)

        limit = config.trainer["max_length"] or config.model.max_length
        train = load_samples(data, stage, "train", tokenizer, limit, tasks, config.where)
        if not train.rows and not any(train.dropped.values()):
            raise UserError(f"no {stage.upper()} sample in {data.folder} matches where={config.where!r}")
        if not train.rows:
            raise UserError(
                f"no samples are left: {train.dropped['too_long']} are longer than {limit} tokens, and samples "
                "are never truncated; raise model.max_length"
            )
        validation = load_samples(data, stage, "validation", tokenizer, limit, where=config.where)
        del validation.rows[config.validation_samples :]
        set_default_thinking(tokenizer, train.mostly_thinking)
        chats = None
        if config.chat_data:
            chats = mix_in_chats(train, data, config, tokenizer, limit)
            train = chats.train

        placement, zero = choose_placement(config)
        memory = plan_memory(architecture, placement, *available_and_capacity(config))
        steps = order_steps(config, train)
        return cls(
            stage,
            config,
            data,
            folder,
            architecture,
            tokenizer,
            train,
            validation,
            steps,
            placement,
            memory,
            zero,
            chats,
        )

    @property
    def validates(self) -> bool:
        return bool(self.validation.rows or (self.chats and self.chats.validation.rows))

    @cached_property
    def weights_hash(self) -> str:
        return hash_model(self.folder)

    @cached_property
    def micro_step_sizes(self) -> set[int]:
        """The tokens of each micro-step's largest micro-batch, by which all ranks choose what to recompute."""
        length = self.train.chain_length
        ranks = self.placement.ranks
        limit = self.placement.micro_batch_tokens
        dealt = (deal(self.train.chains_of_rows(step), length, ranks, limit) for step in self.steps)
        return {padded_size(batches[0], length) for micro_steps in dealt for batches in micro_steps}

    @property
    def largest_micro_batch(self) -> int:
        """The most tokens that one rank will hold at once."""
        return max(self.micro_step_sizes)

    @cached_property
    def peak_memory(self) -> float:
        """The most bytes that one rank is expected to need. A shorter micro-batch recomputes less, so may need more."""
        memory = self.memory
        mode = self.config.recompute
        return max(memory.needed(size, memory.recomputation(size, mode)) for size in self.micro_step_sizes)

    def arguments(self, kind: Any, **stage_settings: Any) -> Any:
        """TRL's config. Making it joins the ranks, and has the next model load sharded."""
        zero = copy.deepcopy(self.zero)
        if zero is not None and self.memory.keep_gathered:
            zero["zero_optimization"]["stage3_param_persistence_threshold"] = self.memory.parameters
        if zero is not None and resume.needs_conversion(resume.latest(self.config.out), self.placement):
            zero["checkpoint"] = {"load_universal": True}
        warmup = self.config.trainer["warmup_steps"]
        return arguments.trl_arguments(
            kind,
            self.config,
            zero,
            max_steps=len(self.steps),
            # Rounded down: warm-up starts at a rate of 0, which would waste the first step of a short run.
            warmup_steps=int(warmup * len(self.steps) if warmup < 1 else warmup),
            bf16=self.placement.bf16,
            eval_strategy="steps" if self.validates else "no",
            save_total_limit=None,  # `resume.writing` prunes
            **stage_settings,
        )

    def load_model(self) -> Any:
        """Load the weights to start from, or those of the last whole checkpoint."""
        checkpoint = resume.latest(self.config.out)
        set_seed(self.config.seed)
        placement = self.placement
        folder = self.folder if placement.sharded else checkpoint or self.folder  # DeepSpeed restores its own shards
        model = load_model(folder, placement.dtype, placement.lora, best_attention(placement.bf16))
        speedups.speed_up(model, self.config.fp8, placement.fused)
        # It is saved with the model, so that a server stops where the trained replies do.
        generation = model.generation_config
        generation.eos_token_id = stop_tokens(self.tokenizer, generation.eos_token_id)
        return model

    def origin(self) -> Provenance:
        """The provenance of the weights that the run starts from."""
        model = self.config.model
        return Provenance.starting_from(self.folder, model.weights, model.export_name, self.placement.lora is not None)

    def provenance(self, origin: Provenance, steps: int) -> Provenance:
        """The provenance of the weights after this many steps."""
        seen = sorted({row for step in self.steps[:steps] for row in step})
        tasks = sorted(set(self.train.column("task")[seen].tolist()) - {NO_TASK})
        stage = {
            "stage": self.stage,
            "samples": len(seen),
            "steps": steps,
            "batch_size": self.config.batch_size,
            "learning_rate": self.config.trainer["learning_rate"],
            "lora": self.placement.lora is not None,
            "sources": self.data.summary["sources"],
        }
        after = origin.after(stage, tasks, self.data.held_out_among(tasks), self._choices())
        return replace(after, thinking=self.train.mostly_thinking)

    def _choices(self) -> dict[str, Any]:
        """What decided which samples were trained on, in `eft prepare` and here."""
        config = self.config
        choices = self.data.choices | config.model_dump(include={"where", "num_tasks", "token_budget"})
        choices["training_seed"] = config.seed  # the data has a `seed` of its own
        if config.chat_data:
            choices |= {"chat_data": config.chat_data.name, "chat_share": config.chat_share}
        return choices

    @contextmanager
    def output(self) -> Iterator[bool]:
        """Hold the output folder, on the first rank. Yields whether the run is still to do."""
        out = self.config.out
        with ExitStack() as stack:
            run = None
            if hardware.rank() == 0:
                run = stack.enter_context(open_run(out, identify_training(self.stage, self.config)))
                if not run.finished:
                    self._require_disk()
                    run.start()
            (finished,) = hardware.over_ranks([float(run is not None and run.finished)])
            try:
                yield not finished
            except Exception:
                if run:
                    run.abandon_if_empty()
                raise
            if run:
                run.finish()
                resume.keep_weights_only(out)
        hardware.leave_ranks()

    def disk_needed(self, steps: int) -> float:
        """The most bytes that the checkpoints and the model of a run of this many steps take at once."""
        settings = self.config.trainer
        weights = self.memory.trained * (self.placement.dtype.itemsize if self.placement.sharded else 4)
        # Adam's two moments in fp32, and under ZeRO-3 the master weights.
        checkpoint = weights + self.memory.trained * (12 if self.placement.sharded else 8)
        every = settings["save_steps"] if settings["save_steps"] >= 1 else settings["save_steps"] * steps
        saves = (steps - 1) // math.ceil(every) if every and settings.get("save_strategy") != "no" else 0
        kept = min(saves, settings["save_total_limit"] or saves)
        # An old checkpoint goes only once the new one is whole.
        return float(max(kept * checkpoint + weights, min(saves, kept + 1) * checkpoint))

    def _require_disk(self) -> None:
        """Refuse a run whose checkpoints and model would fill the disk before it ends."""
        out = self.config.out
        needed = self.disk_needed(len(self.steps)) - sum(path.stat().st_size for path in out.glob("checkpoint-*/**/*"))
        if needed > (free := shutil.disk_usage(out).free):
            raise UserError(
                f"No space left for {out}: its checkpoints and model need {needed / hardware.GB:.3g} GB more, and "
                f"{free / hardware.GB:.3g} GB are free; make room, choose another out=, lower "
                "trainer.save_total_limit or raise trainer.save_steps"
            )
