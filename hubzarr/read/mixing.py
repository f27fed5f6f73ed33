"""Size the blocks and pools of a shuffle. These sizes decide the order that a seed gives."""

import math
from functools import cached_property

import numpy as np

from hubzarr.arrays.grid import ceil_div, distinct
from hubzarr.arrays.runs import Runs
from hubzarr.errors import warn
from hubzarr.read.order import Mixing, Order
from hubzarr.read.schedule import USUAL_POOL_ITEMS, Scheduler, require_few
from hubzarr.read.table import Part

_MOST_POOL_ITEMS = 2**21
_BLOCKS_IN_A_POOL = 32
_FEWEST_BLOCKS = 8
_WORTHWHILE_BYTES = 2 * 10**6
_DRAWN_TO_CHUNK = 1.5
_BLOCK_TO_REACH = 4  # a block is this many times as long as its windows reach into the next
_THRIFTY_TO_REACH = 2.5  # or at least this, so that an epoch fetches 1.4 times its bytes
_MOST_LISTED_BLOCKS = 2**20  # of patches that overlap; more of them share a longer block
_LONGEST_BLOCK = 2**16
_DENSE = 16  # patches overlap so that they hold this many times the bytes of their frame
_NO_CUTS = np.empty(0, np.int64)


def mixing_of(
    scheduler: Scheduler, runs: Runs, seed: int, buffer_size: int | None, drawn: int | None = None
) -> Mixing:
    """A shuffle of these items, or of so many ``drawn`` ones."""
    parts, count = scheduler.parts(runs), len(runs) if drawn is None else drawn
    if not count or not parts:
        return Mixing((seed,), _NO_CUTS, 1)
    shuffle = _Shuffle(scheduler, parts, runs, count, buffer_size)
    if drawn is not None or not runs.ascends:
        return shuffle.by_count(seed)
    return shuffle.by_grain(seed) if shuffle.is_dense else shuffle.by_chunks(seed)


def block_items(
    pool_items: int, room_items: int, item_bytes: float, heavy: int, least_items: float
) -> float:
    """The items in a block of a shuffle, whose bulk lies in ``heavy`` columns."""
    usual = pool_items / _BLOCKS_IN_A_POOL
    # Every column of a block is a request, and small ones cost more CPU than their bytes.
    worthwhile = min(_WORTHWHILE_BYTES * heavy / item_bytes, 2 * usual)
    return max(usual, worthwhile, min(least_items, room_items / _FEWEST_BLOCKS))


class _Shuffle:
    """The sizes that a shuffle aims at, in items, and three ways to cut its blocks."""

    def __init__(
        self,
        scheduler: Scheduler,
        parts: list[Part],
        runs: Runs,
        count: int,
        buffer_size: int | None,
    ) -> None:
        self._scheduler, self._items, self._budget = scheduler, scheduler.items, scheduler.budget
        self._parts, self._runs, self._count, self._buffer_size = parts, runs, count, buffer_size
        profiles = [scheduler.profile(part) for part in parts]
        weights = [p.entry.rows * q.items_per_row for p, q in zip(parts, profiles, strict=True)]
        self._first = profiles[0]
        self._item_bytes = float(np.average([q.item_bytes for q in profiles], weights=weights))
        self._room = min(max(int(self._budget.pool / self._item_bytes), 1), _MOST_POOL_ITEMS)
        if buffer_size is not None and min(buffer_size, count) > self._room:
            warn(
                f"max_memory leaves room to mix {self._room:,} {self._items.noun}s, "
                f"not the buffer_size of {buffer_size:,}. Raise max_memory to mix more."
            )
        self._pool = min(buffer_size or USUAL_POOL_ITEMS, self._room, count)
        # The last windows of a block reach into the next one, and fetch whole chunks of it.
        self._reach = ceil_div(self._items.span - 1, self._first.step)
        self._thrifty, least = self._thrifty_block(), self._least_block()
        block = block_items(self._pool, self._room, self._item_bytes, self._first.heavy, least)
        self._block = max(block, self._thrifty)

    @property
    def is_dense(self) -> bool:
        overlaps = _DENSE * self._first.decoded_bytes < self._item_bytes
        return overlaps and self._count > _MOST_LISTED_BLOCKS * self._block

    def by_count(self, seed: int) -> Mixing:
        """For items that may repeat, or have an order of their own."""
        # A block shares a chunk with each neighbour, so it must be longer than one.
        chunk = self._first.step * self._first.items_per_row / self._items.copies
        wanted = max(self._block, _DRAWN_TO_CHUNK * chunk)
        size = math.ceil(min(wanted, max(self._room, self._thrifty)))
        if 2 * self._count > len(self._runs):
            self._warn_of_refetching(size * self._items.copies)
        return Mixing((seed,), _NO_CUTS, self._pool_of(_BLOCKS_IN_A_POOL * size), size)

    def by_grain(self, seed: int) -> Mixing:
        """For patches that overlap so much that their blocks would be too many to list."""
        grain = math.ceil(self._block)
        size = grain * ceil_div(min(self._count // _MOST_LISTED_BLOCKS, _LONGEST_BLOCK), grain)
        require_few(self._count // size)
        return Mixing((seed,), _NO_CUTS, grain * max(self._pool // grain, 1), size, grain)

    def by_chunks(self, seed: int) -> Mixing:
        runs, rows = self._runs, self._items.covered(self._runs)
        span, target = range(rows.starts[0], rows.stops[-1]), self._block * self._item_bytes
        cuts = distinct(
            np.concatenate([self._scheduler.cuts(p, target, span) for p in self._parts])
        )
        typical = len(runs) / max(len(Order(runs).chunk_bounds(cuts)) - 1, 1)
        if self._room < min(len(runs), 2 * typical):
            cause, way_out = "chunks are so large", "upload again with smaller --chunks"
            if self._thrifty:
                cause, way_out = "windows are so long", "select fewer values"
            warn(
                f"The {cause} beside max_memory that shuffle() holds one block at a time and "
                f"mixes little. Raise max_memory, or {way_out}."
            )
        self._warn_of_refetching((cuts[-1] - cuts[0]) / max(len(cuts) - 1, 1))
        # However small the buffer, a batch should draw on many places.
        blocks = 2 * _FEWEST_BLOCKS if self._buffer_size else _BLOCKS_IN_A_POOL
        return Mixing((seed,), cuts, self._pool_of(math.ceil(blocks * typical)))

    def _pool_of(self, wanted: int) -> int:
        return max(self._pool, min(wanted, self._room))

    def _fit_as_stored(self, rows: float) -> bool:
        entry, first = self._parts[0].entry, self._first
        decoded = first.decoded_bytes * first.items_per_row
        return rows * min(entry.bytes / entry.rows, decoded) <= self._budget.kept

    @cached_property
    def _is_kept(self) -> bool:
        return self._fit_as_stored(len(self._items.covered(self._runs.distinct())))

    def _thrifty_block(self) -> float:
        """Too many windows to hold at once may still share rows that are kept as stored."""
        if not self._items.thrifty or self._is_kept:
            return 0
        rows = math.ceil(_THRIFTY_TO_REACH * self._reach) * self._first.step
        fits = self._fit_as_stored(rows + self._reach * self._first.step)
        return rows * self._first.items_per_row + 0.5 if fits and rows else 0

    def _least_block(self) -> float:
        """The items that a block needs so that it does not mostly fetch its neighbours' bytes."""
        first, profile = self._first, self._scheduler.profile
        overlap = _BLOCK_TO_REACH * self._reach * first.step * first.items_per_row
        light = sum(
            c.row_bytes * part.entry.rows for part in self._parts for c in profile(part).light
        )
        uncached = sum(cost.slab_bytes for cost in first.light) * (light > self._budget.cache)
        return max(overlap, 2 * uncached / self._item_bytes)

    def _warn_of_refetching(self, block: float) -> None:
        """A block fetches the rows that its windows reach, and the rest of its last chunks."""
        items, table, first = self._items, self._items.table, self._first
        if not table.remote or table.cached or not self._scheduler.names or self._is_kept:
            return
        lengths, rows = np.array([max(round(block), 1)]), max(block / first.items_per_row, 1)
        held = self._scheduler.held_bytes(self._parts[0], lengths)
        times = held / (lengths[0] * first.item_bytes)
        times += (first.step - 1) / rows * (items.span > 1 or rows < first.step / 2)
        if times > 2:
            by_offsets = items.span > 1 and not items.thrifty
            warn(
                f"Each shuffled epoch fetches its chunks about {times:.0f} times, since max_memory "
                "holds too few neighbours. Load with cache=True to fetch them once, or raise "
                f"max_memory.{' window(offsets=) mixes less to fetch less.' * by_offsets}"
            )
