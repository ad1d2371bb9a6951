"""Runs a function of `elementwise` as one compiled kernel that keeps only its inputs for the backward pass.

Its outputs are then cheap to make again. Under `recomputing_elementwise`, the matrix products that would keep them
for their own gradient keep nothing, which saves memory and repeats no product.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from eft.models import hardware, internals

Elementwise = Callable[..., tuple[Tensor, ...]]


def fused(function: Elementwise, *inputs: Tensor, weight: Tensor | None = None, **constants: Any) -> tuple[Tensor, ...]:
    """`function(*inputs, weight, **constants)`. The first dimension of every tensor but the weight may be any size."""
    call = _Call(function, len(inputs), constants)
    # A copy, because ZeRO-3 may have released the parameter itself by the time that the outputs are made again.
    weights = [] if weight is None else [weight.to(torch.float32, copy=True)]
    outputs: tuple[Tensor, ...] = _Fused.apply(call, *inputs, *weights)
    return outputs


def recomputing_elementwise() -> Any:
    """A context in which autograd keeps no output of `fused`, and computes it again when it is needed."""
    return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)


def can_be_recomputed(tensor: Tensor) -> bool:
    """Whether `tensor` is an output of `fused`, or a view of one."""
    return isinstance(getattr(internals.viewed_tensor(tensor).grad_fn, "call", None), _Call)


@dataclass(frozen=True)
class _Call:
    """A function, how many of its tensors have a row for each token, and its other arguments."""

    function: Elementwise
    per_token: int
    constants: Mapping[str, Any]

    def outputs(self, tensors: Sequence[Tensor]) -> Any:
        return self._run(_outputs, tensors, ())

    def gradients(self, tensors: Sequence[Tensor], upstream: Sequence[Tensor]) -> Any:
        return self._run(_gradients, tensors, [each.contiguous() for each in upstream])

    def _run(self, what: Callable[..., Any], tensors: Sequence[Tensor], upstream: Sequence[Tensor]) -> Any:
        """Call the compiled `what` in the same state every time, since each other state would compile it again."""
        tensors = (*map(_any_length, tensors[: self.per_token]), *map(Tensor.detach, tensors[self.per_token :]))
        constants = {
            name: _any_length(each) if torch.is_tensor(each) else each for name, each in self.constants.items()
        }
        with torch.no_grad(), torch.autocast(hardware.device().type, enabled=False), internals.many_compilations():
            return _compiled(what)(self.function, tensors, constants, tuple(map(_any_length, upstream)))


def _outputs(function: Elementwise, tensors: Sequence[Tensor], constants: Mapping[str, Any], _: object) -> Any:
    return function(*tensors, **constants)


def _gradients(function: Elementwise, tensors: Sequence[Tensor], constants: Mapping[str, Any], upstream: Any) -> Any:
    _, pull_back = torch.func.vjp(partial(function, **constants), *tensors)[:2]
    return pull_back(upstream)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False)


def _any_length(tensor: Tensor) -> Tensor:
    detached = tensor.detach()
    internals.allow_any_length(detached)
    return detached


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.call = call
        context.recomputed = None
        context.save_for_backward(*tensors)
        # Detached, so that none is a view of the compiler's buffers and `viewed_tensor` finds the output itself.
        return tuple(output.detach() for output in call.outputs(tensors))

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        context.recomputed = None  # all who used the outputs are done
        return (None, *context.call.gradients(context.saved_tensors, upstream))


@dataclass(frozen=True)
class _Forgotten:
    """A view of one output of a `_Fused` call, without its values."""

    context: Any
    number: int
    size: torch.Size
    stride: tuple[int, ...]
    offset: int


def _pack(tensor: Tensor) -> Tensor | _Forgotten:
    if can_be_recomputed(tensor):
        output = internals.viewed_tensor(tensor)
        return _Forgotten(
            output.grad_fn, output.output_nr, tensor.size(), tensor.stride(), int(tensor.storage_offset())
        )
    # ZeRO-3 swaps a parameter's data, so that must stay itself. Any other tensor would refer to its own graph.
    return tensor if tensor.is_leaf else tensor.detach()


def _unpack(kept: Tensor | _Forgotten) -> Tensor:
    if isinstance(kept, Tensor):
        return kept
    context = kept.context
    if context.recomputed is None:
        context.recomputed = context.call.outputs(context.saved_tensors)
    output: Tensor = context.recomputed[kept.number]
    return output.as_strided(kept.size, kept.stride, kept.offset)
