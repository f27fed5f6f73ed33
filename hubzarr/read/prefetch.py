"""Work ahead of a pass, as far as the memory budget allows, since its whole order is known.

Each read goes through three stages. Far ahead it is *located*: the links and the tables of its
shards are fetched. Then its chunks are *asked* for, and wait in the spool as they are stored.
Only just before it is due is it *decoded*.
"""

import itertools
import queue
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hubzarr._common.threads import CORES, result_of, spawn, waiting
from hubzarr.arrays.dtypes import Ints
from hubzarr.read.schedule import Read, Scheduler
from hubzarr.read.values import Block
from hubzarr.storage.spool import Spool
from hubzarr.stores import needs
from hubzarr.stores.visit import ChunkCache, Visit

_MOST_DECODING = min(CORES + 1, 16)
_MOST_READS, _MOST_ITEMS = 64, 2**21  # that are located ahead
_BUDGETS_AHEAD = 2  # times max_memory, that those not yet asked for may decode to
_MOST_LOCATING = 64  # columns of reads, since each may keep a thread waiting


def read_items(scheduler: Scheduler, ids: Ints, visit: Visit) -> Block:
    """Read items that may be in any order, and may repeat."""
    items, names, visit = scheduler.items, scheduler.names, replace(visit, kept={})
    if (np.diff(ids) > 0).all():
        return Block(items.read(ids, names, visit, {}), len(ids))
    distinct, order = np.unique(ids, return_inverse=True)
    return Block(items.read(distinct, names, visit, {}), len(ids), order)


@dataclass
class _Flight:
    """A read on its way."""

    read: Read
    visit: Visit
    unasked: deque[needs.Located] | None = None  # None until it is located
    failure: Exception | None = None


class _Pass:
    """Any thread that changes something calls ``_advance``, and none waits for another there."""

    def __init__(self, scheduler: Scheduler, reads: Iterator[Read], eager: bool) -> None:
        self._scheduler, self._budget, self._eager = scheduler, scheduler.budget, eager
        self._reads: Iterator[Read] | None = reads
        self._stamps = itertools.count()
        self._cache = ChunkCache(self._budget.cache, recycle=True)
        self._spool = Spool(recycled_bytes=self._budget.total)
        self._coming: deque[_Flight] = deque()
        self._decoding: deque[_Flight] = deque()  # or decoded, and not yet left by the consumer
        self._due: queue.SimpleQueue[Future[Block] | Exception | None] = queue.SimpleQueue()
        self._current = -1  # the stamp of the block that the consumer has, or waits for
        self._ending: list[Exception | None] = []  # it comes after the rows that are under way
        self._turn, self._stale = threading.Lock(), False

    def take(self) -> Block | None:
        self._current += 1
        self._advance()
        with waiting():
            due = self._due.get()
        if isinstance(due, Exception):
            raise due
        return None if due is None else result_of(due)

    def close(self) -> None:
        self._cache.close()
        self._spool.close()

    def _advance(self, *_: object) -> None:
        self._stale = True
        while self._stale and not self._cache.closed and self._turn.acquire(blocking=False):
            try:
                self._stale = False
                self._retire()
                self._decode()
                self._ask()
                self._locate()
            except Exception as error:
                self._due.put(error)
            finally:
                self._turn.release()

    def _retire(self) -> None:
        while self._decoding and (stamp := self._decoding[0].visit.stamp) < self._current:
            self._decoding.popleft()
            self._cache.trim(stamp)
            self._spool.trim(stamp)

    def _decode(self) -> None:
        while self._coming and (flight := self._coming[0]).unasked is not None:
            size = flight.read.bytes + sum(other.read.bytes for other in self._decoding)
            full = len(self._decoding) > _MOST_DECODING or size > 1.1 * self._budget.reads
            if full and self._decoding:
                return
            self._ask_for(flight, None)
            self._decoding.append(self._coming.popleft())
            self._due.put(flight.failure or self._start_decoding(flight))
        if self._ending and not self._coming:
            self._due.put(self._ending.pop())

    def _start_decoding(self, flight: _Flight) -> Future[Block]:
        def decode() -> Block:
            flight.visit.check()
            return read_items(self._scheduler, flight.read.ids, flight.visit)

        block = spawn(decode)
        block.add_done_callback(self._advance)  # it has made room in the spool
        return block

    def _ask(self) -> None:
        largest = max((flight.read.bytes for flight in self._coming), default=0)
        # Not all of their share, since the reads being decoded are counted in the spool too.
        decoded = min(self._budget.reads * 3 // 4, (_MOST_DECODING + 1) * largest)
        room = self._budget.total - decoded - self._cache.bytes
        for flight in self._coming:
            if flight.unasked is None:
                room -= flight.read.bytes
            elif not self._ask_for(flight, room):
                return

    def _ask_for(self, flight: _Flight, room: float | None) -> bool:
        """Whether the spool has room for all that is left of a read."""
        while flight.unasked:
            parts = flight.unasked[0].lacking(flight.visit)
            if room is not None:
                most = min(room, parts.tree.lead(parts.path))
                if self._spool.bytes + len(parts.runs()) > most:
                    return False
            flight.unasked.popleft()
            try:
                self._spool.ask(parts, flight.visit.stamp, ahead=True)
            except Exception as error:
                flight.failure = error
        return True

    def _locate(self) -> None:
        while self._reads is not None and (not self._coming or self._may_look_further()):
            self._stale, failure = True, None
            try:
                read = next(self._reads, None)
            except Exception as error:
                read, failure = None, error
            if read is None:
                self._reads, self._ending = None, [failure]
                return
            stamp = next(self._stamps)
            visit = Visit(self._cache, stamp, eager=self._eager and not stamp, spool=self._spool)
            self._coming.append(flight := _Flight(read, visit))
            if self._scheduler.items.table.remote:
                spawn(partial(self._find, flight))
            else:
                flight.unasked = deque()

    def _may_look_further(self) -> bool:
        coming, budget = self._coming, self._budget
        locating = sum(flight.unasked is None for flight in coming)
        unasked = sum(f.read.bytes for f in coming if f.unasked is None or f.unasked)
        return (
            self._scheduler.items.table.remote
            and coming[0].visit.stamp > 0  # the first rows are asked for before any others
            and locating * len(self._scheduler.names) < _MOST_LOCATING
            and len(coming) < _MOST_READS
            and sum(len(flight.read.ids) for flight in coming) < _MOST_ITEMS
            and unasked < _BUDGETS_AHEAD * budget.total
        )

    def _find(self, flight: _Flight) -> None:
        located, visit, scheduler = [], flight.visit, self._scheduler
        try:
            visit.check()
            wanted = scheduler.items.needs(np.unique(flight.read.ids), scheduler.names, visit, {})
            located = needs.locate(wanted, visit)
        except Exception as error:
            flight.failure = error
        flight.unasked = deque(located)
        self._advance()


def blocks(scheduler: Scheduler, reads: Iterator[Read], eager: bool = False) -> Generator[Block]:
    """Yield the items of the reads. Closing this stops all reading."""
    begun: deque[Read] = deque()

    def noted() -> Iterator[Read]:
        for read in reads:
            begun.append(read)
            yield read

    def take() -> Block | None:
        parts = []
        while (block := ahead.take()) is not None:
            parts.append(block)
            if not (read := begun.popleft()).goes_on:
                return block if read.order is None else Block.join(parts).reordered(read.order)
        return None

    ahead = _Pass(scheduler, noted(), eager)
    try:
        yield from iter(take, None)  # it keeps no block, so the consumer alone does
    finally:
        ahead.close()
