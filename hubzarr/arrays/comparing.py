"""Compare arrays of values."""

import numpy as np

from hubzarr.arrays.dtypes import Array


def differing(first: Array, second: Array) -> Array:
    """Where two arrays of one shape differ. With one dtype, every bit counts, NaN payloads too."""
    if first.dtype == second.dtype and not first.dtype.hasobject:
        if not first.size:
            return np.zeros(first.shape, bool)
        a, b = (np.ascontiguousarray(x).reshape(-1).view("u1") for x in (first, second))
        if np.array_equal(a, b):
            return np.zeros(first.shape, bool)
        return np.asarray((a != b).reshape(first.size, -1).any(axis=1).reshape(first.shape))
    if "V" in (first.dtype.kind, second.dtype.kind):  # records compare only with their like
        return np.ones(first.shape, bool)
    return np.asarray((first != second) & ((first == first) | (second == second)), bool)


def same_values(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "fc" and second.dtype.kind in "fc":
        return bool(np.array_equal(first, second, equal_nan=True))
    return not differing(first, second).any()
