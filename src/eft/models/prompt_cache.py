"""The keys and values of recent prompts, for a later prompt that begins as one of them does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

# A conversation's next prompt may lack the end of this one, such as Qwen's empty think block.
_DROPPED_TOKENS = 8


@dataclass(frozen=True)
class _Remembered:
    tokens: NDArray[np.int64]
    states: Tensor  # its tokens run along the last dimension but one

    def shared_with(self, tokens: NDArray[np.int64]) -> int:
        """How many tokens the two have in common at their start."""
        length = min(len(self.tokens), len(tokens))
        differing = np.flatnonzero(self.tokens[:length] != tokens[:length])
        return int(differing[0]) if len(differing) else length


class PromptCache:
    """Holds at most `capacity` bytes, and forgets the oldest prompts first."""

    def __init__(self, capacity: float) -> None:
        self._capacity = capacity
        self._prompts: list[_Remembered] = []

    @property
    def size(self) -> int:
        return sum(each.states.untyped_storage().nbytes() for each in self._prompts)

    def recall(self, tokens: tuple[int, ...], into: Tensor) -> int:
        """Copy the states of the longest start of `tokens` that is remembered, and return its length."""
        wanted = np.array(tokens)
        best = max(self._prompts, key=lambda each: each.shared_with(wanted), default=None)
        if best is None:
            return 0
        length = best.shared_with(wanted)
        into[..., :length, :] = best.states[..., :length, :]
        return length

    def remember(self, tokens: tuple[int, ...], states: Tensor) -> None:
        """The prompt takes the place of any that it extends."""
        new = _Remembered(np.array(tokens), states)
        others = [each for each in self._prompts if each.shared_with(new.tokens) < len(each.tokens) - _DROPPED_TOKENS]
        self._prompts = [*others, new]
        while self.size > self._capacity:
            del self._prompts[0]

    def clear(self) -> None:
        self._prompts = []
