"""Run reads in the background, as far ahead as the memory budget allows."""

import itertools
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from functools import partial

import numpy as np

from hubzarr._common.threads import result_of, spawn
from hubzarr.arrays.dtypes import Ints
from hubzarr.errors import HubzarrError
from hubzarr.read.order import Order
from hubzarr.read.schedule import Read, Scheduler
from hubzarr.read.values import Block
from hubzarr.stores.visit import ChunkCache, Visit

_MOST_READS = 16


def read_items(scheduler: Scheduler, ids: Ints, visit: Visit) -> Block:
    """Read items that may be in any order, and may repeat."""
    if (np.diff(ids) > 0).all():
        return scheduler.items.read(ids, scheduler.names, visit)
    distinct, order = np.unique(ids, return_inverse=True)
    return scheduler.items.read(distinct, scheduler.names, visit).reordered(order)


def blocks(scheduler: Scheduler, order: Order, position: int = 0) -> Generator[Block]:
    """Yield the items of ``order`` from ``position`` on. Closing this stops all reading."""
    cache = ChunkCache(scheduler.budget.cache, recycle=True)
    reads, stamps = scheduler.reads(order, position), itertools.count()
    flying: deque[tuple[Future[Block], float]] = deque()
    upcoming: Read | None = None

    def launch(most: int, held: float) -> None:
        nonlocal upcoming
        while len(flying) < most:
            try:
                upcoming = upcoming or next(reads, None)
            except HubzarrError as error:  # it belongs after the rows that are already under way
                failed: Future[Block] = Future()
                failed.set_exception(error)
                flying.append((failed, 0))
                return
            used = held + sum(size for _, size in flying)
            if upcoming is None or (used and used + upcoming.bytes > 1.1 * scheduler.budget.reads):
                return
            stamp = next(stamps)
            visit = Visit(cache, stamp, eager=stamp == 0 and order.mixing is None)
            flying.append(
                (spawn(partial(read_items, scheduler, upcoming.ids, visit)), upcoming.bytes)
            )
            upcoming = None

    try:
        # The first rows get the network to themselves.
        launch(1 if order.mixing is None else 2, 0)
        for stamp in itertools.count():
            if not flying:
                launch(_MOST_READS, 0)
            if not flying:
                return
            future, size = flying[0]
            ready = [result_of(future)]
            flying.popleft()
            del future
            cache.trim(stamp)
            launch(_MOST_READS, size)
            yield ready.pop()  # no reference stays here, so the consumer alone keeps it alive
    finally:
        cache.close()
        for future, _ in flying:
            future.cancel()
