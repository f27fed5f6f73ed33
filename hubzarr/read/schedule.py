"""Cut a pass over the items into reads that fit the memory budget and follow the chunks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hubzarr._common.text import format_size
from hubzarr._common.threads import Memo
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import ceil_div, spread
from hubzarr.errors import UsageError, warn
from hubzarr.read.columns import Cost
from hubzarr.read.items import Items
from hubzarr.read.order import Mixing, Order
from hubzarr.read.runs import Runs
from hubzarr.read.table import Part

_READ_BYTES = 16 * 2**20
_READ_ITEMS = 65_536
_USUAL_POOL_ITEMS = 2**17  # more would not mix better, and picking would miss the CPU's cache
_MOST_POOL_ITEMS = 2**21
_BLOCKS_IN_A_POOL = 32
_FEWEST_BLOCKS = 8
_WORTHWHILE_BYTES = 2 * 10**6
_MOST_BOUNDARIES = 2**20


@dataclass(frozen=True)
class Budget:
    """``max_memory``, shared out. The last quarter is for compressed bytes in transit."""

    total: int

    @property
    def reads(self) -> int:
        return self.total // 2

    @property
    def cache(self) -> int:
        return self.total // 4

    @property
    def read(self) -> int:
        return min(_READ_BYTES, self.reads // 8)

    @property
    def pool(self) -> int:
        return self.reads // 2  # one is being handed out while the next one arrives


@dataclass(frozen=True)
class Read:
    """Items that are read together."""

    ids: Ints  # in the order in which they are handed out
    bytes: float


@dataclass(frozen=True)
class _Profile:
    item_bytes: float
    step: int  # rows between the chunk boundaries of the columns that make up the bulk
    slab_bytes: int
    items_per_row: float
    heavy: int  # how many those columns are
    light: list[Cost]  # the other columns, whose chunks are left to the cache


class Scheduler:
    def __init__(self, items: Items, names: Sequence[str], budget: Budget) -> None:
        self.items, self.names, self.budget = items, names, budget
        self._profiles: Memo[_Profile] = Memo()

    def _profile(self, part: Part) -> _Profile:
        return self._profiles.get(part.start, lambda: self._measure(part))

    def _measure(self, part: Part) -> _Profile:
        costs = [self.items.cost(part, name) for name in self.names] or [Cost()]
        heaviest = max(cost.row_bytes for cost in costs)
        heavy = [cost for cost in costs if 4 * cost.row_bytes >= heaviest]
        return _Profile(
            item_bytes=sum(cost.row_bytes for cost in costs),
            step=min(max(cost.chunk_rows for cost in heavy), part.entry.rows),
            slab_bytes=sum(cost.slab_bytes for cost in costs),
            items_per_row=self._density(part),
            heavy=len(heavy),
            light=[cost for cost in costs if 4 * cost.row_bytes < heaviest],
        )

    def _density(self, part: Part) -> float:
        """Items per row, where there are any: windows may cover only a part of a store."""
        first, stop = self.items.first_at(np.array([part.start, part.stop])).tolist()
        if first == stop:
            return 1
        low, high = self.items.row_of(np.array([first, stop - 1])).tolist()
        return float((stop - first) / (high - low + 1))

    def require_room(self, part: Part) -> None:
        needed = self._profile(part).slab_bytes
        if needed > self.budget.total:
            worst = max(self.names, key=lambda name: self.items.cost(part, name).slab_bytes)
            raise UsageError(
                f"One {self.items.noun} of {self.items.table.label} lies in chunks that decode to "
                f"{format_size(needed)}, mostly of {worst!r}; max_memory is "
                f"{format_size(self.budget.total)}. Raise max_memory, load fewer columns=, read "
                "parts of rows with patches(), or upload again with smaller --chunks."
            )

    def _cuts(self, part: Part, target: float, in_order: bool = False) -> Ints:
        """The items of a store at which blocks of about ``target`` bytes start, and its end."""
        profile = self._profile(part)
        size = max(int(target / profile.item_bytes), 1)
        room = max(2 * target, self.budget.pool)
        if (seams := self.items.seams(part)) is not None:
            chosen = np.searchsorted(seams, np.arange(seams[0], seams[-1], size))
            cuts = np.union1d(seams[chosen], seams[-1:])
        else:
            items = min(target / profile.item_bytes, _READ_ITEMS)
            chunks = max(items / profile.items_per_row / profile.step, 1)
            if in_order:  # batch sizes are powers of two, and a batch within a block needs no copy
                chunks = 2 ** int(math.log2(1.05 * chunks))
            rows = np.append(
                np.arange(part.start, part.stop, int(chunks) * profile.step), part.stop
            )
            cuts = np.unique(self.items.first_at(rows))
            if profile.items_per_row == 1:
                room = max(room, self.budget.reads)
        # Where that is too much to hold as items, the cache carries chunks from block to block.
        lengths = np.diff(cuts)
        counts = np.where(lengths * profile.item_bytes > room, -(-lengths // size), 1)
        inner = np.repeat(cuts[:-1], counts) + spread(np.zeros_like(counts), counts) * size
        return np.append(inner, cuts[-1])

    def reads(self, order: Order, position: int) -> Iterator[Read]:
        """The reads that hand out ``order`` from ``position`` on."""
        if order.mixing is not None:
            yield from map(self.read_of, order.pools(position))
            return
        first = True
        while position < len(order):
            item = order.runs.at(np.array([position]))
            row = int(self.items.row_of(item)[0])
            part = self.items.table.part_at(row)
            cuts = self._cuts(part, self.budget.read, in_order=True)
            if first:  # only the chunks of the first row, so that it arrives at once
                step = self._profile(part).step
                edge = min(row + step - (row - part.start) % step, part.stop)
                cuts, first = np.union1d(cuts, self.items.first_at(np.array([edge]))), False
            for stop in map(int, np.unique(order.runs.rank(cuts[cuts > item]))):
                yield self.read_of(order.runs.slice(position, stop).ids())
                position = stop

    def read_of(self, ids: Ints) -> Read:
        rows = self.items.row_of(ids)
        parts = [part for part, _ in self.items.table.divide(np.sort(rows))]
        for part in parts:
            self.require_room(part)
        return Read(ids, len(ids) * max((self._profile(p).item_bytes for p in parts), default=0))

    def _parts(self, runs: Runs) -> list[Part]:
        return self.items.table.parts(self.items.covered(runs))

    def chunk_starts(self, runs: Runs) -> Ints:
        """The items at which a chunk of the main columns starts."""
        parts = self._parts(runs)
        steps = [self._profile(part).step for part in parts]
        count = sum(part.entry.rows // step for part, step in zip(parts, steps, strict=True))
        coarser = max(ceil_div(count, _MOST_BOUNDARIES), 1)
        rows = [
            np.arange(p.start, p.stop, step * coarser) for p, step in zip(parts, steps, strict=True)
        ]
        starts = self.items.first_at(np.concatenate([np.empty(0, np.int64), *rows]))
        seams = [found for found in map(self.items.seams, parts) if found is not None]
        return np.unique(np.concatenate([starts, *seams]))

    def mixing(self, runs: Runs, seed: int, buffer_size: int | None) -> Mixing:
        """Size the blocks and pools of a shuffle."""
        parts = self._parts(runs)
        if not len(runs):
            return Mixing((seed,), np.empty(0, np.int64), 1)
        profiles = [self._profile(part) for part in parts]
        weights = [p.entry.rows * q.items_per_row for p, q in zip(parts, profiles, strict=True)]
        item_bytes = float(np.average([q.item_bytes for q in profiles], weights=weights))
        room = min(max(int(self.budget.pool / item_bytes), 1), _MOST_POOL_ITEMS)
        if buffer_size is not None and min(buffer_size, len(runs)) > room:
            warn(
                f"max_memory leaves room to mix {room:,} {self.items.noun}s, "
                f"not the buffer_size of {buffer_size:,}. Raise max_memory to mix more."
            )
        pool = min(buffer_size or _USUAL_POOL_ITEMS, room, len(runs))
        block = max(
            pool / _BLOCKS_IN_A_POOL,
            # Every column of a block is a request, and small ones cost more CPU than their bytes.
            min(_WORTHWHILE_BYTES * profiles[0].heavy / item_bytes, 2 * pool / _BLOCKS_IN_A_POOL),
            min(self._least_block(parts, item_bytes), room / _FEWEST_BLOCKS),
        )
        cuts = np.unique(np.concatenate([self._cuts(part, block * item_bytes) for part in parts]))
        typical = len(runs) / max(len(Order(runs).chunk_bounds(cuts)) - 1, 1)
        if len(runs) > room and room < 2 * typical:
            warn(
                "The chunks are so large beside max_memory that shuffle() holds one block at a "
                "time and mixes little. Raise max_memory, or upload again with smaller --chunks."
            )
        # However small the buffer, a batch should draw on many places.
        blocks = 2 * _FEWEST_BLOCKS if buffer_size else _BLOCKS_IN_A_POOL
        return Mixing((seed,), cuts, max(pool, min(math.ceil(blocks * typical), room)))

    def _least_block(self, parts: list[Part], item_bytes: float) -> float:
        """The items that a block needs so that it does not mostly fetch its neighbours' bytes."""
        first = self._profile(parts[0])
        # The last windows of a block reach into the next one, and fetch whole chunks of it.
        reach = ceil_div(self.items.span - 1, first.step) * first.step
        overlap = 4 * reach * first.items_per_row
        light_bytes = sum(
            cost.row_bytes * part.entry.rows for part in parts for cost in self._profile(part).light
        )
        uncached = sum(cost.slab_bytes for cost in first.light) * (light_bytes > self.budget.cache)
        return max(overlap, 2 * uncached / item_bytes)
