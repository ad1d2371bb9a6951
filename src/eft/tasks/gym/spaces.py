"""Gymnasium's spaces as a policy sees them, and its actions as an environment needs them."""

from collections.abc import Callable
from operator import le
from typing import Any

import numpy as np
from gymnasium import spaces

from eft.sandbox.job import Invalid

Repair = Callable[[Any], tuple[Any, bool]]  # the action to take, and whether it had to be changed

_MAX_LISTED_BOUNDS = 32


def describe(space: Any) -> dict[str, Any]:
    """A space as plain data, with the field names of EvoPolicyGym's protocol so that its policies run unchanged."""
    match space:
        case spaces.Box() if space.dtype == np.uint8 and len(space.shape) in (2, 3):
            return {"type": "Image", "shape": list(space.shape), "dtype": "uint8"}
        case spaces.Box():
            bounds = {"low": _bound(space.low), "high": _bound(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n)} | ({"start": int(space.start)} if space.start else {})
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [describe(each) for each in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "spaces": {key: describe(each) for key, each in space.spaces.items()}}
    return {"type": type(space).__name__}


def _bound(values: Any) -> Any:
    if values.size > _MAX_LISTED_BOUNDS:
        return {"min": float(values.min()), "max": float(values.max())}
    return values.tolist()


def repairer(space: Any) -> Repair:
    """A function that fits an action to the space.

    A number out of range is moved to the nearest one in range. NaN or a wrong shape raises `Invalid`.
    """
    match space:
        case spaces.Discrete():
            return _discrete(int(space.start), int(space.start) + int(space.n) - 1)
        case spaces.Box():
            return _array(space.low, space.high, space.dtype)
        case spaces.MultiDiscrete():
            sizes: Any = space.nvec
            return _array(space.start, sizes - 1 + space.start, space.dtype)
        case spaces.MultiBinary():
            return _array(np.zeros(space.shape), np.ones(space.shape), space.dtype)
        case spaces.Tuple():
            return _composite(dict(enumerate(map(repairer, space.spaces))), list)
        case spaces.Dict():
            return _composite({key: repairer(each) for key, each in space.spaces.items()}, dict)
    raise Invalid(f"actions of type {type(space).__name__} are not supported")


def _numbers(action: Any, shape: tuple[int, ...]) -> Any:
    """An action as an array of this shape. A single number stands for an array full of it."""
    try:
        array = np.array(action)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.shape not in ((), shape):
        wanted = f"numbers of shape {shape}" if shape else "one number"
        raise Invalid(f"act() must return {wanted}, not {action!r:.80}")
    if not np.isfinite(array).all():
        raise Invalid(f"act() returned NaN or infinity: {action!r:.80}")
    return np.broadcast_to(array.astype(np.float64), shape)


def _discrete(low: int, high: int) -> Repair:
    def repair(action: Any) -> tuple[Any, bool]:
        if type(action) is int and low <= action <= high:
            return action, False
        number = float(_numbers(action, ()))
        nearest = min(max(int(number), low), high)
        return nearest, nearest != number

    return repair


def _array(low: Any, high: Any, dtype: Any) -> Repair:
    if dtype.kind == "f":  # so that an unbounded action stays finite
        low, high = (np.clip(bound, np.finfo(dtype).min, np.finfo(dtype).max) for bound in (low, high))
    lows = low.tolist()
    highs = high.tolist()
    is_vector = low.ndim == 1 and dtype.kind == "f"

    def repair(action: Any) -> tuple[Any, bool]:
        # On the simplest environments NumPy's checks would take longer than the step. NaN fails these comparisons.
        if is_vector and type(action) is list and len(action) == len(lows):
            try:
                if all(map(le, lows, action)) and all(map(le, action, highs)):
                    return np.array(action, dtype), False
            except TypeError:
                pass
        numbers = _numbers(action, low.shape)
        nearest = np.clip(numbers, low, high).astype(dtype)
        return nearest, not np.allclose(nearest, numbers, rtol=1e-6)

    return repair


def _composite(parts: dict[Any, Repair], kind: type) -> Repair:
    def repair(action: Any) -> tuple[Any, bool]:
        given = dict(enumerate(action)) if type(action) is list else action
        if type(action) is not kind or given.keys() != parts.keys():
            raise Invalid(f"act() must return a {kind.__name__} with entries {list(parts)}, not {action!r:.80}")
        actions, changed = zip(*(part(given[key]) for key, part in parts.items()), strict=True)
        return (actions if kind is list else dict(zip(parts, actions, strict=True))), any(changed)

    return repair
