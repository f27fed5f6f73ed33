"""Cut a pass over the items into reads that fit the memory budget and follow the chunks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hubzarr import limits
from hubzarr._common.memo import Memo
from hubzarr._common.text import format_size
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import as_ints, ceil_div, distinct, spread
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError
from hubzarr.read.columns import Cost
from hubzarr.read.items.base import Items
from hubzarr.read.order import Order
from hubzarr.read.table import Part

USUAL_POOL_ITEMS = 2**17  # more would not mix better, and picking would miss the CPU's cache

_READ_BYTES = 16 * 2**20
_READ_ITEMS = 65_536
_MOST_BOUNDARIES = 2**20
_NEAR_ENOUGH = 1.05  # a block may outgrow its target by this factor to reach a power of two
_HEAVY_RATIO = 4  # a column is heavy unless the heaviest has more than this many times its bytes
_OVERFETCH = 1.25  # a read may decode this many times what it holds
_SORTING_BYTES = 48  # for each item of a pool, which tells only in a long one


@dataclass(frozen=True)
class Budget:
    """``max_memory``, shared out. What is not in use holds stored bytes that came early."""

    total: int

    @property
    def reads(self) -> int:
        return self.total // 2

    @property
    def cache(self) -> int:
        return self.total // 4

    @property
    def kept(self) -> int:
        """Stored bytes that stay at hand, in the cache or the spool, for the reads that follow."""
        return self.total // 3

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
    # Items that lie in too many chunks for one read come in several, which are then joined.
    goes_on: bool = False
    order: Ints | None = None  # on the last of those: how the joined items are handed out


@dataclass(frozen=True)
class Profile:
    """What reading the items of one store takes, in decoded bytes."""

    item_bytes: float
    step: int  # rows between the chunk boundaries of the columns that make up the bulk
    slab_bytes: int
    items_per_row: float
    heavy: int  # how many those columns are
    light: list[Cost]  # the other columns, whose chunks are left to the cache
    decoded_bytes: float = 0  # for each item in a run, of the heavy columns
    heavy_slab_bytes: int = 0
    costs: Mapping[str, Cost] = field(default_factory=dict)


def block_rows(profile: Profile, target_bytes: float, in_order: bool) -> int:
    """The rows of a block of about ``target_bytes``: whole chunks, and at least one."""
    items = min(target_bytes / profile.item_bytes, _READ_ITEMS)
    chunks = max(items / profile.items_per_row / profile.step, 1)
    if in_order:  # batch sizes are powers of two, and a batch within a block needs no copy
        chunks = 2 ** int(math.log2(_NEAR_ENOUGH * chunks))
    return int(chunks) * profile.step


def require_few(blocks: int) -> None:
    if blocks > limits.STORE_BLOCKS:
        raise UsageError(
            f"This would cut a store into {blocks:,} blocks, past the limit of "
            f"{limits.STORE_BLOCKS:,}. Call take(), skip() or shard() before shuffle(), or use "
            "larger chunks or patches."
        )


def split_large(cuts: Ints, item_bytes: float, most_bytes: float, part_items: int) -> Ints:
    """Cut each block of more than ``most_bytes`` again, every ``part_items``."""
    lengths = np.diff(cuts)
    counts = np.where(lengths * item_bytes > most_bytes, -(-lengths // part_items), 1)
    require_few(int(counts.sum()))
    inner = np.repeat(cuts[:-1], counts) + spread(np.zeros_like(counts), counts) * part_items
    return np.append(inner, cuts[-1])


class Scheduler:
    """Sizes the reads of some columns, from what they cost in each store."""

    def __init__(self, items: Items, names: Sequence[str], budget: Budget) -> None:
        self.items, self.names, self.budget = items, names, budget
        self._profiles: Memo[Profile] = Memo()

    def of(self, items: Items) -> "Scheduler":
        """For items that cost the same as these."""
        other = Scheduler(items, self.names, self.budget)
        other._profiles = self._profiles
        return other

    def profile(self, part: Part) -> Profile:
        return self._profiles.get(part.start, lambda: self._measure(part))

    def _measure(self, part: Part) -> Profile:
        costs = [self.items.cost(part, name) for name in self.names] or [Cost()]
        heaviest = max(cost.row_bytes for cost in costs)
        heavy = [cost for cost in costs if _HEAVY_RATIO * cost.row_bytes >= heaviest]
        return Profile(
            item_bytes=sum(cost.row_bytes for cost in costs),
            step=min(max(cost.chunk_rows for cost in heavy), part.entry.rows),
            slab_bytes=sum(cost.slab_bytes for cost in costs),
            items_per_row=self._density(part),
            heavy=len(heavy),
            light=[cost for cost in costs if _HEAVY_RATIO * cost.row_bytes < heaviest],
            decoded_bytes=sum(cost.decoded_bytes for cost in heavy),
            heavy_slab_bytes=sum(cost.slab_bytes for cost in heavy),
            costs=dict(zip(self.names, costs, strict=False)),
        )

    def _density(self, part: Part) -> float:
        """Items per row, where there are any: windows may cover only a part of a store."""
        first, stop = self.items.first_at(np.array([part.start, part.stop])).tolist()
        if first == stop:
            return 1
        low, high = self.items.row_of(np.array([first, stop - 1])).tolist()
        return float((stop - first) / (high - low + 1))

    def require_room(self, part: Part) -> None:
        needed = self.profile(part).slab_bytes
        if needed > self.budget.total:
            worst = max(self.names, key=lambda name: self.items.cost(part, name).slab_bytes)
            raise UsageError(
                f"One {self.items.noun} of {self.items.table.label} lies in chunks that decode to "
                f"{format_size(needed)}, mostly of {worst!r}; max_memory is "
                f"{format_size(self.budget.total)}. Raise max_memory, load fewer columns=, read "
                "parts of rows with patches(), or upload again with smaller --chunks."
            )

    def cuts(self, part: Part, target_bytes: float, span: range, in_order: bool = False) -> Ints:
        """The items at the edges of a store's blocks, at least of those with rows in ``span``."""
        profile = self.profile(part)
        target_items = max(int(target_bytes / profile.item_bytes), 1)
        most_bytes = max(2 * target_bytes, self.budget.pool)
        if (seams := self.items.seams(part)) is not None:
            require_few((seams[-1] - seams[0]) // target_items)
            chosen = np.searchsorted(seams, np.arange(seams[0], seams[-1], target_items))
            cuts = np.union1d(seams[chosen], seams[-1:])
        else:
            step = block_rows(profile, target_bytes, in_order)
            rows = range(part.start, part.stop, step)
            if in_order or len(rows) > limits.STORE_BLOCKS:  # a seed's order needs them all
                low, high = max(span.start - part.start, 0), span.stop - part.start
                rows = rows[low // step : ceil_div(high, step)]
            require_few(len(rows))
            edges = np.append(as_ints(rows), min(rows[-1] + step, part.stop))
            cuts = distinct(self.items.first_at(edges))
            if profile.items_per_row == 1:
                most_bytes = max(most_bytes, self.budget.reads)
        # Where that is too much to hold as items, the cache carries chunks from block to block.
        return split_large(cuts, profile.item_bytes, most_bytes, target_items)

    def reads(self, order: Order, position: int) -> Iterator[Read]:
        """The reads that hand out ``order`` from ``position`` on."""
        if order.mixing is not None:
            for ids in order.pools(position):
                yield from self.reads_of(ids)
            return
        if not order.runs.ascends:
            yield from self._listed_reads(order.runs, position)
            return
        first = True
        while position < len(order):
            item = order.runs.at(np.array([position]))
            row = int(self.items.row_of(item)[0])
            part = self.items.table.part_at(row)
            ahead = math.ceil(_READ_ITEMS / self.profile(part).items_per_row)
            cuts = self.cuts(part, self.budget.read, range(row, row + ahead), in_order=True)
            if first:  # only the chunks of the first row, so that it arrives at once
                step = self.profile(part).step
                edge = min(row + step - (row - part.start) % step, part.stop)
                cuts, first = np.union1d(cuts, self.items.first_at(np.array([edge]))), False
            for stop in map(int, np.unique(order.runs.rank(cuts[cuts > item]))):
                yield from self.reads_of(order.runs.slice(position, stop).ids())
                position = stop

    def _listed_reads(self, runs: Runs, position: int) -> Iterator[Read]:
        """Items in an order of their own. The more a read has, the more chunks they share."""
        while position < len(runs):
            row = self.items.row_of(runs.at(np.array([position])))[0]
            room = self.budget.pool / self.profile(self.items.table.part_at(row)).item_bytes
            count = min(max(int(room), 1), USUAL_POOL_ITEMS)
            yield from self.reads_of(runs.slice(position, position + count).ids())
            position += count

    def reads_of(self, ids: Ints, at_once: bool = False) -> Iterator[Read]:
        """One read, unless the items hold or decode to more than the budget allows."""
        if not len(ids):
            yield Read(ids, 0)
            return
        in_order = bool((ids[1:] > ids[:-1]).all())
        ascending = ids if in_order else np.sort(ids)
        parts = [part for part, _ in self.items.table.divide(self.items.row_of(ascending))]
        for part in parts:
            self.require_room(part)
        part = max(parts, key=lambda part: self.profile(part).item_bytes)
        profile, jumps = self.profile(part), np.flatnonzero(np.diff(ascending) > 1) + 1
        held, copied = len(ids) * profile.item_bytes, 0.0
        if self.items.span > 1:
            held = self.held_bytes(part, np.diff(jumps, prepend=0, append=len(ids)))
            copied = self.held_bytes(part, np.ones(1, np.int64))  # a lone window needs no copy
        if (
            held + copied > self.budget.reads
            and not at_once
            and len(ids) > 1
            and self._is_divisible(ids, profile)
        ):
            for half in np.array_split(ids, 2):
                yield from self.reads_of(half)
            return
        # An item that lies apart from the one before brings chunks of its own.
        apart = (ascending[jumps] - ascending[jumps - 1]) * profile.decoded_bytes
        apart = np.minimum(apart, max(profile.heavy_slab_bytes, profile.decoded_bytes))
        decoded = max(len(ids) * profile.decoded_bytes, apart.sum())
        if decoded <= max(_OVERFETCH * held, 2 * self.budget.read):
            yield Read(ids, held + _SORTING_BYTES * max(len(ids) - USUAL_POOL_ITEMS, 0))
            return
        ascending, order = np.unique(ids, return_inverse=True)
        loads = np.diff(ascending, prepend=ascending[0] - 1) * profile.decoded_bytes
        loads = np.minimum(loads, max(profile.heavy_slab_bytes, profile.decoded_bytes))
        turns = np.cumsum(loads) // max(self.budget.read, profile.heavy_slab_bytes)
        pieces = np.split(ascending, np.flatnonzero(np.diff(turns)) + 1)
        for number, piece in enumerate(pieces, 1):
            size = (held + loads.sum()) / len(pieces)
            if in_order:
                yield Read(piece, size)
            else:
                yield Read(
                    piece, size, number < len(pieces), order if number == len(pieces) else None
                )

    def _is_divisible(self, ids: Ints, profile: Profile) -> bool:
        """Rows that share their chunks are better read together, whatever they hold."""
        return self.items.span > 1 or len(ids) * profile.item_bytes > 2 * profile.slab_bytes

    def held_bytes(self, part: Part, lengths: Ints) -> float:
        """What runs of so many items hold, where each has rows in common with its neighbours."""
        costs = self.profile(part).costs
        each = (costs[name].row_bytes * self.items.overhead(lengths, name) for name in self.names)
        return float(lengths.sum() * sum(each))

    def parts(self, runs: Runs) -> list[Part]:
        return self.items.table.parts(self.items.covered(runs.distinct()))

    def chunk_starts(self, runs: Runs) -> Ints:
        """The items at which a chunk of the main columns starts."""
        parts = self.parts(runs)
        steps = [self.profile(part).step for part in parts]
        count = sum(part.entry.rows // step for part, step in zip(parts, steps, strict=True))
        coarser = max(ceil_div(count, _MOST_BOUNDARIES), 1)
        rows = [
            np.arange(p.start, p.stop, step * coarser) for p, step in zip(parts, steps, strict=True)
        ]
        starts = self.items.first_at(np.concatenate([np.empty(0, np.int64), *rows]))
        seams = [found for found in map(self.items.seams, parts) if found is not None]
        return np.unique(np.concatenate([starts, *seams]))
