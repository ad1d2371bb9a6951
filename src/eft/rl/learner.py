"""The adapter that learns from rollouts: TTT-Discover's update, and its state on disk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import reduce
from peft import get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from eft.config.rl import LearningConfig
from eft.errors import UserError
from eft.models import hardware
from eft.models.generation import Completion, Prompt
from eft.models.loading import add_adapter, check_logits, load_model, recompute_first
from eft.models.memory import plan_memory
from eft.models.placement import Placement
from eft.rl.prefix import SharedPrompt
from eft.training.schedule import MICRO_BATCH_TOKENS, deal

_WEIGHTS = "adapter_model.safetensors"
_OPTIMISER = "optimizer.pt"
# Each row also stores the prompt's keys and values. A prompt token counts as 1/16 of a reply token.
_PROMPT_SHARE = 16


@dataclass(frozen=True)
class Group:
    """The rollouts of one prompt, each with its advantage."""

    prompt: Prompt
    completions: Sequence[Completion]
    advantages: Sequence[float]


class Learner:
    """A model with an adapter, and the adapter's optimiser.

    Every rank holds the whole model and its own groups, and must make the same calls to `update`.
    """

    def __init__(self, folder: Path, config: LearningConfig) -> None:
        self._config = config
        bf16 = hardware.has_fast_bf16() if config.model.bf16 is None else config.model.bf16
        tokens = config.micro_batch_tokens or MICRO_BATCH_TOKENS[hardware.device().type]
        self.placement = Placement(
            hardware.device().type, hardware.world_size(), bf16, config.lora, tokens, adapts_head=config.lora_head
        )
        architecture = AutoConfig.from_pretrained(folder)
        # A server loads the whole checkpoint, and knows the text model's layers by longer names.
        self._nested = hasattr(architecture, "vision_config")
        self.model = load_model(folder, self.placement.dtype).eval()
        if config.learns:
            self._memory = plan_memory(architecture.get_text_config(), self.placement, *hardware.memory_per_rank())
            check_logits(self.model)
            self.model.activation_checkpointing_enable()
            self.model.disable_input_require_grads()
            self.model = add_adapter(self.model, config.lora, head=config.lora_head)
        self.model.to(hardware.device())
        self._trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def start(self, seed: int, checkpoint: Path | None) -> None:
        """A new adapter that changes nothing, or the checkpoint's."""
        torch.manual_seed(seed)
        for layer in self.lora_layers():
            layer.reset_lora_parameters("default", init_lora_weights=True)
        self._optimiser = torch.optim.Adam(self._trained, self._config.learning_rate, self._config.adam_betas)
        if checkpoint:
            set_peft_model_state_dict(self.model, load_file(checkpoint / _WEIGHTS))
            self._optimiser.load_state_dict(torch.load(checkpoint / _OPTIMISER, "cpu", weights_only=True))

    def lora_layers(self) -> list[Any]:
        return [module for module in self.model.modules() if isinstance(module, LoraLayer)]

    def update(self, groups: Sequence[Group]) -> dict[str, float]:
        """One Adam step on the sum over tokens of the unclipped importance ratio times the advantage."""
        sampled = [[_tensor(each.log_probs) for each in group.completions] for group in groups]
        base = sampled
        if self._config.measures_kl:
            with self.model.disable_adapter():
                base = [self.log_probs(group.prompt, group.completions) for group in groups]
        drifts = [[new - old for new, old in zip(*pair, strict=True)] for pair in zip(sampled, base, strict=True)]
        flat = [drift for group in drifts for drift in group]
        total, tokens = hardware.over_ranks([sum(drift.sum().item() for drift in flat), sum(map(len, flat))])
        loss = 0.0
        gap = 0.0
        mean_drift = total / tokens
        self.model.train()
        for group, old, drift in zip(groups, sampled, drifts, strict=True):
            shared = self._share(group.prompt, group.completions)
            for rows, log_probs in self._micro_batches(shared, group.prompt, group.completions):
                shift = log_probs - torch.cat([old[row] for row in rows])
                advantages = [group.advantages[row] + self._config.kl * (mean_drift - drift[row]) for row in rows]
                part = -(shift.exp() * torch.cat(advantages)).sum()
                part.backward()
                loss = loss + part.item()
                gap = gap + shift.abs().sum().item()
            shared.finish()
        self.model.eval()
        loss, gap, prompt_tokens = hardware.over_ranks([loss, gap, sum(len(group.prompt.tokens) for group in groups)])
        metrics = {"loss": loss / tokens, "grad_norm": self._step(), "log_prob_gap": gap / tokens}
        metrics["trained_tokens"] = int(prompt_tokens + tokens)  # a group's prompt counts once
        if self._config.measures_kl:
            metrics["kl"] = mean_drift
        return metrics

    @torch.no_grad()
    def log_probs(self, prompt: Prompt, completions: Sequence[Completion]) -> list[torch.Tensor]:
        found: dict[int, torch.Tensor] = {}
        shared = SharedPrompt(self.model, prompt.tokens, self._config.temperature)
        for rows, log_probs in self._micro_batches(shared, prompt, completions):
            found.update(zip(rows, log_probs.split([len(completions[row].tokens) for row in rows]), strict=True))
        return [found[row] for row in range(len(completions))]

    def _share(self, prompt: Prompt, completions: Sequence[Completion]) -> SharedPrompt:
        widest = max(self.placement.micro_batch_tokens, *(len(each.tokens) for each in completions))
        recomputation = self._memory.recomputation(len(prompt.tokens) + widest, self._config.recompute)
        recompute_first(self.model, recomputation.layers)
        return SharedPrompt(self.model, prompt.tokens, self._config.temperature)

    def _micro_batches(
        self, shared: SharedPrompt, prompt: Prompt, completions: Sequence[Completion]
    ) -> Iterator[tuple[list[int], torch.Tensor]]:
        def length(row: int) -> int:
            return len(completions[row].tokens) + len(prompt.tokens) // _PROMPT_SHARE

        for (rows,) in deal(range(len(completions)), length, 1, self.placement.micro_batch_tokens):
            yield rows, shared.log_probs([completions[row].tokens for row in rows])

    def _step(self) -> float:
        for parameter in self._trained:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = reduce(gradient, "sum")
        norm = float(torch.nn.utils.get_total_norm([parameter.grad for parameter in self._trained]))
        if not math.isfinite(norm):
            raise UserError("the gradient is not finite, so the run stopped before the update; the last step is intact")
        self._optimiser.step()
        self._optimiser.zero_grad()
        return norm

    def save(self, folder: Path) -> None:
        self.save_adapter(folder)
        torch.save(self._optimiser.state_dict(), folder / _OPTIMISER)

    def save_adapter(self, folder: Path, for_server: bool = False) -> None:
        weights = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        if for_server and self._nested:
            weights = {
                name.replace(".model.layers.", ".model.language_model.layers."): each for name, each in weights.items()
            }
        self.model.peft_config["default"].save_pretrained(folder)
        save_file(weights, folder / _WEIGHTS, {"format": "pt"})


def _tensor(values: Sequence[float]) -> torch.Tensor:
    return torch.tensor(values, device=hardware.device())
