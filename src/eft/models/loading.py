"""Loads a model for training or generation, and gives it a head that scores replies only."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM
from trl.kernels import ChunkedLogProbFunction

from eft.config import Lora
from eft.errors import UserError
from eft.models import internals
from eft.models.attention import best_attention
from eft.models.checkpoints import ADAPTER_CONFIG, model_parts
from eft.models.fusion import recomputing_elementwise
from eft.models.merging import merge_adapter
from eft.runs import read_json

VOCABULARY_CHUNK = 8192
_LOGIT_RESCALING = ("final_logit_softcapping", "logit_scale", "logits_scaling", "lm_head_multiplier")


def load_model(
    folder: Path, dtype: torch.dtype, lora: Lora | None = None, attention: str | None = None, under: str | None = None
) -> Any:
    """The text model. With `lora`, only an adapter trains: the folder's own if it is one, else a new one.

    If the folder is an adapter, `under` is one more place to look for the weights that it adapts.
    """
    base, *adapters = model_parts(folder, under)
    attention = attention or best_attention(bf16=dtype == torch.bfloat16)
    merges = bool(adapters) and lora is None
    # Round only after the merge, since an adapter's small changes would vanish in weights that are rounded already.
    loaded_as = "auto" if merges and dtype == torch.bfloat16 else dtype
    try:
        # By default transformers would fetch kernels from the hub, and undo `fuse_layers` whenever training starts.
        model, found = AutoModelForCausalLM.from_pretrained(
            base, dtype=loaded_as, attn_implementation=attention, output_loading_info=True, use_kernels=False
        )
    except SafetensorError as error:
        raise UserError(f"the weights in {base} are damaged ({error})") from None
    if found["missing_keys"]:
        raise UserError(f"{base} lacks weights, such as {min(found['missing_keys'])}")
    if adapters:
        if "lm_head" in read_json(adapters[0] / ADAPTER_CONFIG)["target_modules"]:
            # Merged into a head that is tied, the adapter would change the embedding too.
            head = model.get_output_embeddings()
            model.config.tie_word_embeddings = False
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
        model = PeftModel.from_pretrained(model, adapters[0], is_trainable=lora is not None)
        if merges:
            model = merge_adapter(model).requires_grad_()
            for parameter in model.parameters():
                parameter.data = parameter.data.to(dtype)
        return model
    return add_adapter(model, lora) if lora else model


def add_adapter(model: Any, lora: Lora, head: bool = False) -> Any:
    """Put a new LoRA adapter on every linear layer of the model, and with `head` on its output layer too."""
    linear = {name.rpartition(".")[2] for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    targets = sorted(linear) if head else "all-linear"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the head is tied, which is no matter
        return get_peft_model(
            model, LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=targets, task_type="CAUSAL_LM")
        )


def causal_lm(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, PeftModel) else model


def check_logits(model: Any) -> None:
    if rescaled := [key for key in _LOGIT_RESCALING if getattr(causal_lm(model).config, key, None) not in (None, 1)]:
        raise UserError(f"models that set {rescaled[0]} are not supported")


def token_log_probs(head: Any, hidden: torch.Tensor, targets: torch.Tensor, temperature: float = 1.0) -> torch.Tensor:
    """The log-probability of each target token, computed in tiles so that no tokens × vocabulary tensor exists."""
    weight = head.weight
    if isinstance(head, LoraLayer) and not head.disable_adapters:
        # W·h + s·B·A·h is [W, B] times [h, s·A·h].
        down, up, scale = internals.lora_factors(head)
        extra = down(hidden.to(down.weight.dtype)) * scale
        hidden = torch.cat([hidden, extra.to(hidden.dtype)], 1)
        weight = torch.cat([weight, up.weight.to(weight.dtype)], 1)
    log_probs: torch.Tensor = ChunkedLogProbFunction.apply(
        hidden, weight, head.bias, targets, temperature, VOCABULARY_CHUNK, None, 1.0, ()
    )[0]
    return log_probs


def score_replies_only(model: Any) -> None:
    """Turn `model(input_ids, in_reply)` into the log-probability of each token that is in a reply, and 0 elsewhere.

    Rows are padded on the right, which a causal model cannot see, so there is no mask and no state passes
    between samples. The head and the last layer's MLP run on reply tokens alone.
    """
    check_logits(model)
    backbone = causal_lm(model).base_model
    head = causal_lm(model).get_output_embeddings()
    last_mlp = _OnSomeTokens.put_on(backbone.layers[-1])

    def forward(input_ids: torch.Tensor, in_reply: torch.Tensor, recompute_elementwise: bool = False) -> torch.Tensor:
        # The places in the whole batch whose next token is in a reply.
        predicts = torch.nn.functional.pad(in_reply[:, 1:], (0, 1)).flatten().nonzero()[:, 0]
        last_mlp.tokens = predicts
        # Not around the head: it needs its weight back as ZeRO-3's own parameter, which the context would not give.
        with recomputing_elementwise() if recompute_elementwise else nullcontext():
            hidden = backbone(input_ids=input_ids, use_cache=False).last_hidden_state
        log_probs = head(hidden.flatten(0, 1).index_select(0, predicts), input_ids.flatten()[predicts + 1])
        by_token: torch.Tensor = log_probs.new_zeros(input_ids.numel()).index_copy(0, predicts + 1, log_probs)
        return by_token.view(input_ids.shape)

    # Through the head's own call, ZeRO-3 gathers and prefetches its weight like any other.
    head.forward = partial(token_log_probs, head)
    model.forward = forward


class _OnSomeTokens:
    """An MLP's forward pass on `tokens` alone, which number the places of the whole batch. The others get zero."""

    tokens: torch.Tensor

    @classmethod
    def put_on(cls, layer: Any) -> "_OnSomeTokens":
        """Replace the forward pass of the layer's MLP. One of another kind, such as a mixture of experts, stays."""
        wrapper = cls()
        if hasattr(getattr(layer, "mlp", None), "down_proj"):
            layer.mlp.forward = partial(wrapper._forward, layer.mlp.forward)
        return wrapper

    def _forward(self, on_all: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(0, 1)
        some = on_all(rows.index_select(0, self.tokens)[None])[0]
        return some.new_zeros(rows.shape).index_put((self.tokens,), some).view(x.shape)


def recompute_first(model: Any, count: int) -> None:
    for number, layer in enumerate(causal_lm(model).base_model.layers):
        layer.gradient_checkpointing = number < count
