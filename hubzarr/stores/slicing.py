"""NumPy-style keys, turned into selections."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hubzarr._common.memory import require_memory
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Indices, Selection, Shape
from hubzarr.errors import RowIndexError
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.reading import Readable


def positions(key: Any, size: int) -> Ints:
    """The positions that an integer, slice, list or mask picks from ``size``, in its order."""
    if isinstance(key, slice):
        count = len(range(*key.indices(size)))
        require_memory(8 * count, f"Numbering {count:,} rows", "Take a shorter slice, or iterate")
        return np.arange(*key.indices(size), dtype=np.int64)
    picked = np.asarray(key)
    if picked.dtype == bool and picked.shape == (size,):
        return np.flatnonzero(picked)
    if picked.ndim > 1 or (picked.size and picked.dtype.kind not in "iu"):
        raise RowIndexError(f"Index with an integer, a slice or a list of integers, not {key!r}.")
    outside = picked[(picked < -size) | (picked >= size)]
    if outside.size:
        raise RowIndexError(f"Index {outside.flat[0]} is out of range for a length of {size:,}.")
    return np.atleast_1d(picked).astype(np.int64) % max(size, 1)


def is_integer(key: Any) -> bool:
    return not isinstance(key, slice | range | list | tuple) and np.ndim(key) == 0


def for_each_axis(key: Any, ndim: int, label: str) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    at = next((axis for axis, part in enumerate(keys) if part is ...), len(keys))
    before, after = keys[:at], keys[at + 1 :]
    if len(before) + len(after) > ndim:
        raise RowIndexError(f"Too many indices for {label}, which has {ndim} axes.")
    return [*before, *[slice(None)] * (ndim - len(before) - len(after)), *after]


def read_outer(array: Readable, key: Any, ahead: LookAhead | None = None) -> Array:
    read = partial(ahead.read, array) if ahead else array.read
    return outer(read, array.spec.shape, array.label, key)


def outer(read: Callable[[Selection], Array], shape: Shape, label: str, key: Any) -> Array:
    """Index what ``read`` reads; each list in ``key`` is for its own axis, as in ``numpy.ix_``."""
    keys = for_each_axis(key, len(shape), label)
    selection: list[Indices] = []
    reorder: dict[int, Ints] = {}
    for axis, (part, size) in enumerate(zip(keys, shape, strict=True)):
        if isinstance(part, slice) and (part.step or 1) > 0:
            selection.append(range(*part.indices(size)))
        else:
            distinct, reorder[axis] = np.unique(positions(part, size), return_inverse=True)
            selection.append(distinct)
    values = read(selection)
    for axis, order in reorder.items():
        if not np.array_equal(order, np.arange(len(order))):
            values = values.take(order, axis)
    return values[(*(0 if is_integer(part) else slice(None) for part in keys), ...)]
