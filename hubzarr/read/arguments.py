"""Check the arguments that users give to ``load`` and to a dataset's methods."""

import numbers
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import DType
from hubzarr.errors import UsageError


def whole(value: Any, name: str, least: int) -> int:
    try:
        if (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    raise UsageError(f"{name} must be an integer of at least {least}, not {value!r}.")


def share_or_count(value: Any, name: str) -> float:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | np.floating) and 0 < value < 1:
        return float(str(value))  # a float32 of 0.1 is a little more
    raise UsageError(f"{name} must be a share between 0 and 1, or a count, not {value!r}.")


def pads(edge: Any) -> bool:
    if edge not in ("drop", "pad"):
        raise UsageError(f"edge must be 'drop' or 'pad', not {edge!r}.")
    return bool(edge == "pad")


def padding(pad: Any, size: int) -> tuple[int, int]:
    if np.shape(pad) != (2,) or max(whole(rows, "pad", 0) for rows in pad) >= size:
        raise UsageError(
            f"pad must be (before, after), each less than the size {size}, not {pad!r}."
        )
    return int(pad[0]), int(pad[1])


def sizes(size: Any) -> dict[str, int]:
    if not isinstance(size, Mapping) or not size:
        raise UsageError(
            f"Give the size by dimension, such as {{'y': 256, 'x': 256}}, not {size!r}."
        )
    return {dim: whole(length, f"The size of {dim!r}", 1) for dim, length in size.items()}


def strides(stride: Any, size: Mapping[str, int]) -> dict[str, int]:
    if isinstance(stride, Mapping):
        given = dict(stride)
    else:
        given = {} if stride is None else dict.fromkeys(size, stride)
    if not given.keys() <= size.keys():
        raise UsageError(f"stride names dimensions that size does not: {given}.")
    return {dim: whole(given.get(dim, size[dim]), "stride", 1) for dim in size}


def function(value: Any, method: str) -> Any:
    if not callable(value):
        raise UsageError(
            f"{method}() takes a function, not {type(value).__name__}. A mask goes to select()."
        )
    return value


def float_dtype(dtype: Any) -> DType | None:
    try:
        if dtype is None or np.dtype(dtype).kind == "f":
            return None if dtype is None else np.dtype(dtype)
    except TypeError:
        pass
    raise UsageError(
        f"dtype must be one of NumPy's floating-point types, such as 'float32', not {dtype!r}."
    )
