"""Arrow columns from Python values.

`pyarrow.array` does the same, but imports pandas first, which takes each worker longer than writing a small shard.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

_NUMBER_TYPES = {int: (pa.int64(), np.int64), float: (pa.float64(), np.float64)}


def column(values: Sequence[Any], kind: type) -> pa.Array:
    """Values of type `kind`, which is str, int, float or bool. None is a missing value."""
    if kind is str:  # an id or a folder's name need not be valid Unicode
        return strings([None if text is None else text.encode(errors="replace") for text in values])
    if kind is bool:
        return pa.Array.from_buffers(pa.bool_(), len(values), [_present(values), _bits(map(bool, values))])
    arrow_type, numpy_type = _NUMBER_TYPES[kind]
    numbers = np.array([0 if value is None else value for value in values], numpy_type)
    return pa.Array.from_buffers(arrow_type, len(values), [_present(values), pa.py_buffer(numbers)])


def strings(texts: Sequence[bytes | None]) -> pa.Array:
    """Texts that are UTF-8 already."""
    parts = [text or b"" for text in texts]
    buffers = [_present(texts), _offsets(map(len, parts)), pa.py_buffer(b"".join(parts))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def lists(items: pa.Array, lengths: Sequence[int]) -> pa.Array:
    """`items`, cut into lists of these lengths."""
    return pa.Array.from_buffers(pa.list_(items.type), len(lengths), [None, _offsets(lengths)], children=[items])


def structs(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def _offsets(lengths: Iterable[int]) -> pa.Buffer:
    return pa.py_buffer(np.fromiter(accumulate(lengths, initial=0), np.int32))


def _present(values: Iterable[object]) -> pa.Buffer:
    return _bits(value is not None for value in values)


def _bits(flags: Iterable[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.fromiter(flags, bool), bitorder="little"))
