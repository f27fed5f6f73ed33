"""How many chunks go into a shard, along each axis. Pure: this sees only counts."""

import math
import operator
from dataclasses import dataclass

import numpy as np

from hubzarr import limits
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Grid, Shape, ceil_div

SHARD_CHUNKS = 65_536  # a table of 1 MB
_MOST_CHUNKS = 2**22  # even when shards must grow
_FREE_TABLE_BYTES = 8 * 2**20


@dataclass(frozen=True, eq=False)
class Footprint:
    """What the layout needs to know of an array."""

    grid: Grid
    chunk_bytes: int  # decoded
    stored_bytes: int
    ids: Ints | None = None  # the chunks that exist; None if all do
    axis: int = 0  # of its rows
    previous: Shape | None = None  # the counts of the array that this one replaces
    frozen: bool = False  # whether those must stay
    growing: bool = False  # whether its shards are to be cheap to write again

    @property
    def count(self) -> int:
        return self.grid.size if self.ids is None else len(self.ids)

    def shard_grid(self, counts: Shape) -> Grid:
        return Grid(self.grid.counts, counts)

    def shard_ids(self, counts: Shape) -> Ints:
        """The shard of each chunk that exists."""
        ids = np.arange(self.grid.size) if self.ids is None else self.ids
        shards, found = self.shard_grid(counts), np.zeros(len(ids), np.int64)
        for axis, count in enumerate(counts):
            coordinate = ids // self.grid.strides[axis] % self.grid.counts[axis]
            found += coordinate // count * shards.strides[axis]
        return found

    def files(self, counts: Shape) -> int:
        if self.ids is None:
            return self.shard_grid(counts).size
        return len(np.unique(self.shard_ids(counts)))

    def widest_folder(self, counts: Shape) -> int:
        """No folder of shard keys has more entries than this."""
        widest = max(self.shard_grid(counts).counts, default=1)
        return widest if widest <= limits.FOLDER_ENTRIES else min(widest, self.files(counts))

    def shard_bytes(self, counts: Shape) -> int:
        """About the size of a full shard."""
        chunks = math.prod(map(min, counts, self.grid.counts))
        stored = self.stored_bytes * min(chunks, self.count) // max(self.count, 1)
        return stored + table_bytes(counts)


def table_bytes(counts: Shape) -> int:
    return 16 * math.prod(counts)


def growing_weight(stored: float, decoded: int) -> float:
    """What a chunk counts for in an array that grows, whose later rows may not compress at all."""
    return max(stored, decoded / 2)


def chunks_in_shard(array: Footprint, shard_size: int) -> float:
    """How many chunks a shard of that size has room for."""
    per_chunk = max(array.stored_bytes / max(array.count, 1), 1)
    if array.growing:
        shard_size = limits.GROWING_SHARD_BYTES
        per_chunk = growing_weight(per_chunk, array.chunk_bytes)
    return min(shard_size / per_chunk, _cap(array))


def _cap(array: Footprint) -> float:
    return min(limits.SHARD_DECODED_BYTES / array.chunk_bytes, SHARD_CHUNKS)


def choose_counts(array: Footprint, shard_size: int, growth: int = 1) -> Shape:
    """The chunks in a shard along each axis; ``growth`` lifts every cap by that factor."""
    previous = array.previous
    if previous is not None and array.frozen:
        return previous
    per_chunk = max(array.stored_bytes / max(array.count, 1), 1)
    cap, ideal = _cap(array), chunks_in_shard(array, shard_size)
    while ideal > 1 and _drowns_in_tables(array, _filled(array, ideal)):
        ideal /= 4
    ideal = min(max(ideal, 1) * growth, _MOST_CHUNKS, max(0.8 * limits.FILE_BYTES / per_chunk, 1))
    while _overfills_a_folder(array, _filled(array, ideal)) and ideal < _MOST_CHUNKS:
        ideal *= 2
    if previous is not None and not _overfills_a_folder(array, previous):
        size, covers = math.prod(previous), array.shard_grid(previous).size <= 1
        if (covers or size > 0.4 * ideal) and size <= min(1.25 * ideal, max(cap * growth, 1)):
            return previous
    return _filled(array, ideal)


def _drowns_in_tables(array: Footprint, counts: Shape) -> bool:
    """Whether scattered chunks would weigh less than the tables of their shards."""
    if array.ids is None:
        return False
    return table_bytes(counts) * array.files(counts) > max(array.stored_bytes, _FREE_TABLE_BYTES)


def _overfills_a_folder(array: Footprint, counts: Shape) -> bool:
    return array.widest_folder(counts) > limits.FOLDER_ENTRIES


def _filled(array: Footprint, ideal: float) -> Shape:
    """About ``ideal`` chunks, with enough along each axis to keep its folders within the limit."""
    counts = _whole_rows(array.grid.counts, array.axis, ideal)
    sparse = array.count < array.grid.size / 2  # then the grid says little about its folders
    if sparse or not _overfills_a_folder(array, counts):
        return counts
    least = tuple(
        2 ** (ceil_div(count, limits.FOLDER_ENTRIES) - 1).bit_length()
        for count in array.grid.counts
    )
    blocks = _whole_rows(array.shard_grid(least).counts, array.axis, ideal / math.prod(least))
    return tuple(map(operator.mul, least, blocks))


def _whole_rows(cells: Shape, row_axis: int, ideal: float) -> Shape:
    """Take whole rows before a second row, so that reading and appending touch few shards."""
    grid = [max(count, 1) for count in cells]
    if math.prod(grid) <= ideal:
        return tuple(grid)
    room = 2 ** int(math.log2(max(ideal, 1)))  # coarse, so that a changed chunk leaves it alone
    counts = [1] * len(grid)
    for axis in sorted(range(len(grid)), key=lambda axis: (axis == row_axis, -axis)):
        counts[axis] = min(grid[axis], room)
        if axis != row_axis:
            counts[axis] = ceil_div(grid[axis], ceil_div(grid[axis], counts[axis]))  # even parts
        room //= counts[axis]
    return tuple(counts)
