"""Refuse at once what could never be held, and give back what is no longer needed."""

import math
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from hubzarr._common.text import format_size
from hubzarr.errors import DataError

_MACHINE_BYTES = (
    2**40 if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
)
Allocate = Callable[[Sequence[int], np.dtype[Any]], npt.NDArray[Any]]

_MAPPED_BYTES = 2**21


class TooLargeError(DataError, MemoryError):
    """A result would not fit the machine: read it in parts."""


def require_memory(size: float, what: str, way_out: str = "Read it in parts") -> None:
    if size > _MACHINE_BYTES:
        raise TooLargeError(
            f"{what} would take {format_size(size)}, past the limit of this machine's "
            f"{format_size(_MACHINE_BYTES)} of memory. {way_out}."
        )


def cast(values: npt.NDArray[Any], dtype: np.dtype[Any], empty: Allocate) -> npt.NDArray[Any]:
    """``astype`` into memory of the caller's choice, and with no needless copy."""
    if values.dtype == dtype or type(values) is not np.ndarray:
        return values.astype(dtype, copy=False)
    np.copyto(out := empty(values.shape, dtype), values, casting="unsafe")
    return out


@cache
def reuse_freed_blocks() -> None:
    """Have glibc keep a few freed blocks of some megabytes, which are dear to fault in again.

    It keeps twice the largest block that was ever freed, up to 32 MiB: see mallopt(3).
    """
    np.empty(30 * 10**6, np.uint8)


def transient(shape: Sequence[int], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """An empty array whose memory goes back to the system with it.

    The allocator would keep up to 64 MB for each thread that has ever freed a large one.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _MAPPED_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)
