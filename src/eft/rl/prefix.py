"""Log-probabilities of many replies to one prompt, with the prompt computed once, forward and backward.

transformers' caches write in place, which breaks both the gradient and recomputation. These layers only record,
while the prompt runs, and afterwards only read.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, override

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import Cache, DynamicLayer, LinearAttentionLayer

from eft.errors import UserError
from eft.models import hardware, internals
from eft.models.loading import causal_lm, token_log_probs
from eft.models.placement import layer_types

States = dict[str, torch.Tensor]  # what one layer passes from the prompt to the replies


class _Attention(DynamicLayer):
    def __init__(self, before: States) -> None:
        super().__init__()
        self._before = before
        self.after = States()

    @override
    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        if not self._before:
            self.after = {"keys": keys, "values": values}
            return keys, values
        return torch.cat([self._before["keys"], keys], dim=-2), torch.cat([self._before["values"], values], dim=-2)

    @override
    def get_seq_length(self) -> int:
        return self._before["keys"].shape[-2] if self._before else 0


class _DeltaNet(LinearAttentionLayer):
    def __init__(self, before: States, length: int) -> None:
        super().__init__()
        self._before = before
        self._length = length
        self.after = States()
        self.has_previous_state[0] = bool(before)
        self.recurrent_states[0] = before.get("recurrent")

    @override
    def update_conv_state(self, inputs: torch.Tensor, *_: Any, conv_kernel_size: int, **__: Any) -> torch.Tensor:
        if not self._before:
            self.after["conv"] = inputs[..., -conv_kernel_size:]
            return inputs
        return torch.cat([self._before["conv"], inputs], dim=-1)

    @override
    def update_recurrent_state(self, state: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        if not self._before:
            self.after["recurrent"] = state
        return state

    @override
    def get_seq_length(self) -> int:
        return self._length


class SharedPrompt:
    """A prompt that has been through the model once, so that batches of replies can continue from it.

    After the backward passes of the replies, `finish` sends their gradient through the prompt.
    """

    def __init__(self, model: Any, prompt: Sequence[int], temperature: float) -> None:
        self._model = causal_lm(model)
        self._prompt = prompt
        self._temperature = temperature
        self._types = layer_types(self._model.config)
        if others := set(self._types) - {"full_attention", "linear_attention"}:
            raise UserError(f"models with {min(others)} layers are not supported")
        for layer in self._model.base_model.layers:
            internals.keep_cache_when_recomputed(layer)  # which holds the prompt
        # The last token is left for the replies' pass, since it predicts their first.
        cache = self._cache([{} for _ in self._types], 0)
        self._run(torch.tensor([prompt[:-1]], device=hardware.device()), cache)
        self._outputs: list[States] = [dict(layer.after) for layer in cache.layers]
        self._inputs = [
            {name: state.detach().requires_grad_(state.requires_grad) for name, state in states.items()}
            for states in self._outputs
        ]

    def log_probs(self, replies: Sequence[Sequence[int]]) -> torch.Tensor:
        """The log-probability of every token of the replies, one reply after another."""
        tensor: Callable[..., torch.Tensor] = partial(torch.tensor, device=hardware.device())
        rows = [tensor([self._prompt[-1], *reply]) for reply in replies]
        # One column more than the longest needs, since a single column would take the in-place path of decoding.
        ids = pad_sequence(rows, batch_first=True)
        predicts = torch.arange(ids.shape[1], device=ids.device) < tensor([[len(reply)] for reply in replies])
        before = [
            {name: state.expand(len(rows), *state.shape[1:]) for name, state in states.items()}
            for states in self._inputs
        ]
        hidden = self._run(ids, self._cache(before, len(self._prompt) - 1))
        head = self._model.get_output_embeddings()
        return token_log_probs(head, hidden[predicts], ids.roll(-1, 1)[predicts], self._temperature)

    def finish(self) -> None:
        pairs = [
            (outputs[name], state.grad)
            for outputs, inputs in zip(self._outputs, self._inputs, strict=True)
            for name, state in inputs.items()
            if state.grad is not None
        ]
        torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])

    def _cache(self, before: Sequence[States], length: int) -> Any:
        pairs = zip(self._types, before, strict=True)
        return Cache(
            layers=[_Attention(each) if kind == "full_attention" else _DeltaNet(each, length) for kind, each in pairs]
        )

    def _run(self, ids: torch.Tensor, cache: Any) -> torch.Tensor:
        hidden: torch.Tensor = self._model.base_model(input_ids=ids, cache=cache, use_cache=False).last_hidden_state
        return hidden
