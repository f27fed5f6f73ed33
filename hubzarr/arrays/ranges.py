"""Which byte ranges of a shard hold which chunks. Pure: nothing here reads data."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.spec import ArraySpec

_PIECE_BYTES = 2 * 2**20  # of a range, decoded while it is still in the CPU's cache
_CODEC_OVERHEAD = 96  # bytes that compression may add to a chunk, beyond 1/128 of it
_RANGES_IN_A_HEAD = 4


class RangePiece(NamedTuple):
    """Chunks that lie end to end in a shard, and are handed over together."""

    positions: list[int]  # in the list that was asked for
    sizes: list[int]
    start: int
    stop: int

    def split(self, data: Buffer) -> list[Buffer]:
        cuts = list(accumulate(self.sizes, initial=0))
        return list(map(memoryview(data).__getitem__, map(slice, cuts, cuts[1:])))


def plan_ranges(
    entries: Ints, positions: Ints, range_bytes: int, head_bytes: int = 0
) -> list[list[RangePiece]]:
    """The ranges, each in pieces, that hold just the chunks with these rows of a shard's table.

    Absent chunks are left out. A range that starts in the head, which is in hand, is one piece.
    """
    order = np.argsort(entries[:, 0], kind="stable")
    order = order[entries[order, 1] >= 0]
    starts, sizes = entries[order].T
    stops, asked = starts + sizes, positions[order]
    gaps = np.flatnonzero(starts[1:] != stops[:-1]) + 1

    def cut(low: int, high: int, size: int) -> list[tuple[int, int]]:
        """Parts with even numbers of chunks, and less than ``size`` bytes on average."""
        count = min((stops.item(high - 1) - starts.item(low)) // size + 1, high - low)
        if count == 1:  # as for most scattered chunks, where the general case would take longer
            return [(low, high)]
        return list(pairwise(low + (high - low) * k // count for k in range(count + 1)))

    def pieces(low: int, high: int) -> list[RangePiece]:
        start = starts.item(low)
        whole = start < head_bytes or stops.item(high - 1) - start <= _PIECE_BYTES
        parts = [(low, high)] if whole else cut(low, high, _PIECE_BYTES)
        return [
            RangePiece(asked[a:b].tolist(), sizes[a:b].tolist(), starts.item(a), stops.item(b - 1))
            for a, b in parts
        ]

    runs = pairwise([0, *gaps.tolist(), len(order)]) if len(order) else ()
    return [pieces(*part) for run in runs for part in cut(*run, range_bytes)]


class Head(NamedTuple):
    """The first bytes of a shard, asked for before its table says where the chunks are."""

    size: int = 0
    surplus: bool = False  # it may reach into chunks that a later read wants


def plan_head(
    spec: ArraySpec, coords: Ints, shard_bytes: int, range_bytes: int, eager: bool
) -> Head:
    """All of a small shard if all its chunks are wanted; if ``eager``, a guess at its first."""
    assert spec.sharding is not None
    counts = np.array(spec.sharding.counts, np.int64)
    corner = coords[0] // counts * counts
    held = np.minimum(counts, np.array(spec.grid.counts, np.int64) - corner).prod()
    if len(coords) == held and shard_bytes <= range_bytes:
        return Head(shard_bytes)
    if eager and spec.sharding.at_start and (coords[0] == corner).all():
        most = len(coords) * (spec.chunk_bytes + spec.chunk_bytes // 128 + _CODEC_OVERHEAD)
        guess = spec.sharding.table_bytes + min(most, _RANGES_IN_A_HEAD * range_bytes)
        return Head(min(guess, shard_bytes), surplus=True)
    return Head()
