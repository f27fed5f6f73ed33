"""Which byte ranges of a shard hold which chunks. Pure: nothing here reads data."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.spec import ArraySpec

_PIECE_BYTES = 2 * 2**20  # of a range, decoded while it is still in the CPU's cache
_CODEC_OVERHEAD = 96  # bytes that compression may add to a chunk, beyond 1/128 of it
_RANGES_IN_A_HEAD = 4


class Piece(NamedTuple):
    """Chunks that lie end to end in a shard, and are handed over together."""

    positions: list[int]  # in the list that was asked for
    edges: list[int]  # the byte at which each starts, and then the end of the last

    def split(self, data: Buffer) -> list[Buffer]:
        body, origin = memoryview(data), self.edges[0]
        return [body[start - origin : stop - origin] for start, stop in pairwise(self.edges)]


def plan_ranges(
    entries: Ints, positions: Ints, range_bytes: int, head_bytes: int = 0
) -> list[list[Piece]]:
    """The ranges, each in pieces, that hold just the chunks with these rows of a shard's table.

    Absent chunks are left out. A range that starts in the head, which is in hand, is one piece.
    """
    order = np.argsort(entries[:, 0], kind="stable")
    order = order[entries[order, 1] >= 0]
    offsets, ends = entries[order, 0], entries[order].sum(axis=1)
    gaps = np.flatnonzero(offsets[1:] != ends[:-1]) + 1
    asked, starts, stops = positions[order].tolist(), offsets.tolist(), ends.tolist()

    def cut(low: int, high: int, size: int) -> list[tuple[int, int]]:
        """Parts with even numbers of chunks, and less than ``size`` bytes on average."""
        count = min((stops[high - 1] - starts[low]) // size + 1, high - low)
        return list(pairwise(low + (high - low) * k // count for k in range(count + 1)))

    def pieces(low: int, high: int) -> list[Piece]:
        whole = starts[low] < head_bytes or stops[high - 1] - starts[low] <= _PIECE_BYTES
        parts = [(low, high)] if whole else cut(low, high, _PIECE_BYTES)
        return [Piece(asked[a:b], [starts[a], *stops[a:b]]) for a, b in parts]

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
