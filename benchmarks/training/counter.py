"""Counts what a pass over meta tensors would cost on a GPU: FLOPs, bytes moved and bytes held."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry


class Counter(TorchDispatchMode):
    """Each operation reads its tensors once and writes its results once. A view does neither."""

    def __init__(self, reply_tokens: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._reply_tokens = reply_tokens
        self._inside_a_kernel = False
        self._sizes: dict[int, int] = {}
        self._held = 0
        self.flops = 0.0
        self.moved = 0.0
        self.peak = 0

    def as_one_kernel(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call `function`, and count only what goes in and what comes out."""
        self._inside_a_kernel = True
        try:
            result = function(*arguments, **options)
        finally:
            self._inside_a_kernel = False
        self._count((arguments, options), result)
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.nonzero.default:  # the one size that depends on the data
            return torch.empty(self._reply_tokens, 1, dtype=torch.long, device="meta")
        result = func(*args, **kwargs)
        if not (self._inside_a_kernel or func.is_view):
            if formula := flop_registry.get(func.overloadpacket):
                self.flops += formula(*args, out_val=result)
            self._count(args, result)
        return result

    def _count(self, arguments: Any, result: Any) -> None:
        read, written = ([each for each in tree_leaves(tree) if torch.is_tensor(each)] for tree in (arguments, result))
        self.moved += sum(tensor.nbytes for tensor in (*read, *written))
        older = {id(tensor.untyped_storage()) for tensor in read}
        for storage in (tensor.untyped_storage() for tensor in written):
            if id(storage) not in older and id(storage) not in self._sizes:
                self._sizes[id(storage)] = storage.nbytes()
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self._held)

    def _release(self, key: int) -> None:
        self._held -= self._sizes.pop(key)
