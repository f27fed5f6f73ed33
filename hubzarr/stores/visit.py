"""What the reads of one pass over a dataset share: decoded chunks, stored bytes, a way to stop."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr._common.forking import Forkable
from hubzarr._common.memory import Allocate, transient
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.storage.recycling import Recycler
from hubzarr.storage.spool import Spool

Promise = Future[Array | None]
"""A decoded chunk, or None for one that was never written."""


class ChunkCache(Forkable):
    """Chunks that one read used only in part, and that another may need.

    Reads carry ascending stamps. A chunk outlives the next stamp whatever the capacity,
    so a sequential pass fetches each chunk once, in whichever order its threads run.
    """

    def __init__(self, capacity: int, recycle: bool = False) -> None:
        self.capacity = capacity
        self.closed = False
        self.recycler = Recycler(capacity * 5 // 4 if recycle else 0)
        super().__init__()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[Hashable, int], tuple[Promise, int, int]] = OrderedDict()
        self._arrays: set[Hashable] = set()
        self.bytes = 0

    def close(self) -> None:
        """Stop the reads that are still under way."""
        self.closed = True
        self.recycler.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self.capacity,)

    def claim(self, key: tuple[Hashable, int], size: int, stamp: int) -> tuple[Promise, bool]:
        """Return the chunk's future, and whether it falls to the caller to fulfil it."""
        with self._lock:
            chunk, _, before = self._entries.pop(key, None) or (None, 0, stamp)
            if chunk is None:
                self.bytes += size
                self._arrays.add(key[0])
            mine = chunk is None or (chunk.done() and chunk.exception() is not None)
            future: Promise = Future() if chunk is None or mine else chunk
            self._entries[key] = future, size, max(stamp, before)
            return future, mine

    def lacking(self, array: Hashable, chunks: Ints, stamp: int) -> Ints:
        """The positions of the chunks that are not here. The others stay until that stamp."""
        lacks = np.ones(len(chunks), bool)
        with self._lock:
            for at, chunk in enumerate(chunks.tolist() if array in self._arrays else ()):
                if entry := self._entries.get((array, chunk)):
                    self._entries[array, chunk] = *entry[:2], max(stamp, entry[2])
                    lacks[at] = False
        return np.flatnonzero(lacks)

    def trim(self, finished: int) -> None:
        """Shrink towards the capacity, now that the read stamped ``finished`` is done."""
        with self._lock:
            spent = []
            for key, (_, size, stamp) in self._entries.items():
                if self.bytes <= self.capacity:
                    break
                if stamp < finished:
                    spent.append(key)
                    self.bytes -= size
            for key in spent:
                del self._entries[key]


@dataclass(frozen=True)
class Visit:
    """The circumstances of one read."""

    cache: ChunkCache | None = None
    stamp: int = 0
    overlaps: bool = False  # later reads may want even chunks that this one uses whole
    eager: bool = False  # reading on is likely, so a round trip saved is worth surplus bytes
    spool: Spool | None = None  # what has been fetched ahead
    transient: bool = False  # the result is soon dropped, on a thread that may never read again
    kept: dict[Hashable, Any] | None = None  # what this read has computed, and may want again

    @property
    def shared(self) -> "Visit":
        """For a read whose chunks are all wanted again."""
        return replace(self, overlaps=True)

    @property
    def empty(self) -> Allocate:
        """Where the results of this read get their memory."""
        if self.cache is not None:
            return self.cache.recycler.empty
        return transient if self.transient else np.empty

    def check(self) -> None:
        if self.cache is not None and self.cache.closed:
            raise CancelledError


ONCE = Visit()
