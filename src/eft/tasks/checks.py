"""What verifiers use to turn a candidate's answer into arrays that can be trusted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eft.sandbox.job import Invalid

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_LENGTH = 1_000_000
_DRAWN_STEPS = 200


def require(condition: Any, message: str) -> None:
    if not condition:
        raise Invalid(message)


def floats(value: Any, shape: tuple[int | None, ...], name: str) -> Floats:
    """`value` as finite numbers of exactly this shape. None stands for any length from 1 to MAX_LENGTH."""
    wanted = f"{name} must be numbers of shape ({', '.join(str(size or 'n') for size in shape)})"
    try:
        array = np.array(value)
    except ValueError:
        raise Invalid(f"{wanted}, not rows of unequal length") from None
    require(array.dtype.kind in "biuf", wanted)
    fits = array.ndim == len(shape) and all(
        actual == size if size else 1 <= actual <= MAX_LENGTH for actual, size in zip(array.shape, shape, strict=True)
    )
    require(fits, f"{wanted}, not {array.shape}")
    require(np.isfinite(array).all(), f"{name} must be finite")
    return array.astype(np.float64)


def integers(value: Any, shape: tuple[int | None, ...], name: str, low: int, high: int) -> Integers:
    array = floats(value, shape, name)
    whole = (array == np.round(array)) & (array >= low) & (array <= high)
    require(whole.all(), f"{name} must be whole numbers from {low} to {high}")
    return array.astype(np.int64)


def distinct(rows: Integers, name: str) -> Integers:
    require(len(np.unique(rows, axis=0)) == len(rows), f"{name} must be distinct")
    return rows


def permutation(value: Any, size: int, name: str) -> Integers:
    return distinct(integers(value, (size,), name, 0, size - 1), name)


def solution(answer: Any, dimensions: int) -> Any:
    """The solution itself, whether it came alone or at the head of a tuple. Claimed values are ignored."""
    depth = 0
    item = answer
    while isinstance(item, list) and item:
        depth = depth + 1
        item = item[0]
    return answer[0] if depth == dimensions + 1 else answer


def unit_scale(array: Floats, name: str) -> Floats:
    """Scaled to a largest magnitude of 1, so that a scale-free objective cannot overflow or underflow."""
    largest = np.abs(array).max()
    require(largest > 0, f"{name} must not be all zero")
    scaled: Floats = array / largest
    return scaled


def draw_steps(answer: Any) -> dict[str, Any]:
    """A step function for the report, averaged down to a size that is cheap to journal."""
    heights = unit_scale(np.array(solution(answer, 1), dtype=float), "the heights")
    parts = np.array_split(heights, min(len(heights), _DRAWN_STEPS))
    return {"steps": [round(float(part.mean()), 3) for part in parts]}
