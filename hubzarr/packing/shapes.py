"""How many chunks go into a shard, along each axis. Pure: this sees only counts."""

import math
from dataclasses import dataclass

import numpy as np

from hubzarr import limits
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Grid, Shape, ceil_div

DECODED_BYTES = 512 * 10**6  # stock xarray makes a shard one Dask task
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
            found += (
                ids
                // self.grid.strides[axis]
                % self.grid.counts[axis]
                // count
                * shards.strides[axis]
            )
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
        return self.stored_bytes * min(chunks, self.count) // max(self.count, 1) + 16 * math.prod(
            counts
        )


def choose_counts(array: Footprint, shard_size: int, growth: int = 1) -> Shape:
    """The chunks in a shard along each axis; ``growth`` lifts every cap by that factor."""
    if array.previous is not None and array.frozen:
        return array.previous
    per_chunk = max(array.stored_bytes / max(array.count, 1), 1)
    cap = min(DECODED_BYTES / array.chunk_bytes, SHARD_CHUNKS)
    ideal = min(shard_size / per_chunk, cap)
    while ideal > 1 and array.ids is not None:  # scattered chunks must not drown in their tables
        counts = _filled(array, ideal)
        if 16 * math.prod(counts) * array.files(counts) <= max(
            array.stored_bytes, _FREE_TABLE_BYTES
        ):
            break
        ideal /= 4
    ideal = min(max(ideal, 1) * growth, _MOST_CHUNKS, max(0.8 * limits.FILE_BYTES / per_chunk, 1))
    counts = _filled(array, ideal)
    while array.widest_folder(counts) > limits.FOLDER_ENTRIES and ideal < _MOST_CHUNKS:
        counts = _filled(array, ideal := 2 * ideal)
    if (previous := array.previous) is None or array.widest_folder(
        previous
    ) > limits.FOLDER_ENTRIES:
        return counts
    size, covers = math.prod(previous), array.shard_grid(previous).size <= 1
    fits = (covers or size > 0.4 * ideal) and size <= min(1.25 * ideal, max(cap * growth, 1))
    return previous if fits else counts


def _filled(array: Footprint, ideal: float) -> Shape:
    """Take whole rows before a second row, so that reading and appending touch few shards."""
    grid = [max(count, 1) for count in array.grid.counts]
    if math.prod(grid) <= ideal:
        return tuple(grid)
    room = 2 ** int(math.log2(max(ideal, 1)))  # coarse, so that a changed chunk leaves it alone
    counts = [1] * len(grid)
    for axis in [*(k for k in reversed(range(len(grid))) if k != array.axis), array.axis][
        : len(grid)
    ]:
        counts[axis] = min(grid[axis], room)
        if axis != array.axis:
            counts[axis] = ceil_div(grid[axis], ceil_div(grid[axis], counts[axis]))  # even parts
        room //= counts[axis]
    return tuple(counts)
