"""What the reads of one pass over a dataset share: a chunk cache and a way to stop."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from typing import Any

from hubzarr._common.threads import Forkable
from hubzarr.arrays.dtypes import Array
from hubzarr.stores.recycling import Recycler

Chunk = Future[Array | None]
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
        self._entries: OrderedDict[Hashable, tuple[Chunk, int, int]] = OrderedDict()
        self._bytes = 0

    def close(self) -> None:
        """Stop the reads that are still under way."""
        self.closed = True
        self.recycler.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, (self.capacity,)

    def claim(self, key: Hashable, size: int, stamp: int) -> tuple[Chunk, bool]:
        """Return the chunk's future, and whether it falls to the caller to fulfil it."""
        with self._lock:
            chunk, _, before = self._entries.pop(key, None) or (None, 0, stamp)
            if chunk is None:
                self._bytes += size
            mine = chunk is None or (chunk.done() and chunk.exception() is not None)
            future: Chunk = Future() if chunk is None or mine else chunk
            self._entries[key] = future, size, max(stamp, before)
            return future, mine

    def trim(self, finished: int) -> None:
        """Shrink towards the capacity, now that the read stamped ``finished`` is done."""
        with self._lock:
            spent = []
            for key, (_, size, stamp) in self._entries.items():
                if self._bytes <= self.capacity:
                    break
                if stamp < finished:
                    spent.append(key)
                    self._bytes -= size
            for key in spent:
                del self._entries[key]


@dataclass(frozen=True)
class Visit:
    """The circumstances of one read."""

    cache: ChunkCache | None = None
    stamp: int = 0
    overlaps: bool = False  # later reads may want even chunks that this one uses whole
    eager: bool = False  # reading on is likely, so a round trip saved is worth surplus bytes

    def check(self) -> None:
        if self.cache is not None and self.cache.closed:
            raise CancelledError


ONCE = Visit()
