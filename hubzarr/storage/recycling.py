"""Reuse the memory of large results once nobody refers to them any more.

Fresh memory costs a page fault for every page, and the allocator hoards what many threads free.
"""

import contextlib
import math
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np

from hubzarr._common.memory import transient
from hubzarr.arrays.dtypes import Array, DType

_SMALLEST = 2**18


class Recycler:
    """An allocator of arrays that keeps up to ``capacity`` freed bytes for reuse."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._free: deque[Array] = deque()  # its methods are atomic, and a finalizer must not lock

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not _SMALLEST <= size <= self._capacity or dtype.hasobject:
            return np.empty(shape, dtype)
        memory = self._take(size)
        # Through a memoryview, so that NumPy makes `lease` the base of every view of it.
        lease = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lease, _give_back, weakref.ref(self), memory).atexit = False
        return lease.view(dtype).reshape(shape)

    def bytes(self, size: int) -> memoryview:
        return self.empty([size], np.dtype(np.uint8)).data

    def _take(self, size: int) -> Array:
        try:
            for _ in range(len(self._free)):
                if size <= len(memory := self._free.pop()) <= size * 3 // 2:
                    return memory
                self._free.appendleft(memory)
            freed = 0
            while freed < size:  # so that what is kept never adds to the peak
                freed += len(self._free.popleft())
        except IndexError:
            pass
        return transient([size * 9 // 8], np.dtype(np.uint8))  # a slightly larger result fits later

    def keep(self, memory: Array) -> None:
        self._free.append(memory)
        with contextlib.suppress(IndexError):
            while sum(map(len, self._free.copy())) > self._capacity:
                self._free.popleft()

    def close(self) -> None:
        self._capacity = 0
        self._free.clear()


def _give_back(owner: "weakref.ref[Recycler]", memory: Array) -> None:
    if recycler := owner():
        recycler.keep(memory)
