"""Which byte ranges to ask for. Pure: nothing here reads data."""

from itertools import pairwise

import numpy as np

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import ceil_div
from hubzarr.arrays.runs import Runs
from hubzarr.arrays.spec import ArraySpec

ByteRange = tuple[int, int]

_CODEC_OVERHEAD = 96  # bytes that compression may add to a chunk, beyond 1/128 of it
_FRUGAL_SURPLUS, _SURPLUS = 0.08, 0.2
_MOST_GUESSED = 32 * 2**20


def plan_ranges(
    wanted: Runs, held: Runs, range_bytes: int, gap_bytes: int = 0, frugal: bool = True
) -> list[ByteRange]:
    """Ranges of about ``range_bytes`` with all that is wanted and nothing that is held.

    No wanted run is cut for its size. Gaps of up to ``gap_bytes`` are spanned, the smallest
    first, for as long as that adds few bytes. Unless ``frugal``, all of them are if that at most
    doubles the bytes and spares most of the requests.
    """
    missing = wanted.without(held)
    starts, stops = missing.starts, missing.stops
    if len(starts) <= 1:
        return list(zip(starts.tolist(), stops.tolist(), strict=True))
    gaps = starts[1:] - stops[:-1]
    joined = gaps == 0
    if gap_bytes and not joined.all():
        clear = held.rank(starts[1:]) == held.rank(stops[:-1])
        cheap = np.flatnonzero((gaps <= gap_bytes) & clear)
        cheap = cheap[np.argsort(gaps[cheap], kind="stable")]
        surplus = np.cumsum(gaps[cheap]) / len(missing)
        allowed = _FRUGAL_SURPLUS if frugal else _SURPLUS
        spares_most = 4 * (len(gaps) - len(cheap)) <= np.count_nonzero(gaps)
        if not frugal and spares_most and surplus[-1] <= 1:
            allowed = 1
        joined[cheap[surplus <= allowed]] = True
    stretch = np.append(0, np.cumsum(~joined))
    low = starts[np.append(True, ~joined)][stretch]
    length = stops[np.append(~joined, True)][stretch] - low
    equal_part = np.ceil(length / np.ceil(length / range_bytes))
    apart = ~joined | (np.diff((starts - low) // equal_part) != 0)
    firsts, lasts = starts[np.append(True, apart)], stops[np.append(apart, True)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def cut_large(ranges: list[ByteRange], range_bytes: int) -> list[ByteRange]:
    """Cut each range of more than twice ``range_bytes`` into equal parts."""

    def parts(start: int, stop: int) -> list[ByteRange]:
        if stop - start <= 2 * range_bytes:
            return [(start, stop)]
        count = ceil_div(stop - start, range_bytes)
        return list(pairwise(start + (stop - start) * k // count for k in range(count + 1)))

    return [part for start, stop in ranges for part in parts(start, stop)]


def guess_head(spec: ArraySpec, coords: Ints, shard_bytes: int, eager: bool) -> int:
    """The first bytes of a shard to ask for before its table says where these chunks are.

    That is all of it if all its chunks are wanted; if ``eager``, the most that its first take.
    """
    assert spec.sharding is not None
    counts = np.array(spec.sharding.counts, np.int64)
    corner = coords[0] // counts * counts
    if len(coords) == np.minimum(counts, np.array(spec.grid.counts, np.int64) - corner).prod():
        return shard_bytes
    if eager and spec.sharding.at_start and (coords[0] == corner).all():
        most = len(coords) * (spec.chunk_bytes + spec.chunk_bytes // 128 + _CODEC_OVERHEAD)
        return min(spec.sharding.table_bytes + min(most, _MOST_GUESSED), shard_bytes)
    return 0
