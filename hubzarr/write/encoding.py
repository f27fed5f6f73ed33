"""Encode chunks anew, decoding each chunk of their source about once, in bounded memory."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hubzarr._common.memory import reuse_freed_blocks
from hubzarr._common.threads import CORES, gather
from hubzarr.arrays.codecs import FlatCodec
from hubzarr.arrays.dtypes import Array, Ints, item_bytes
from hubzarr.arrays.grid import Shape, boxed, ceil_div, padded, scattered
from hubzarr.arrays.keeping import can_encode
from hubzarr.arrays.spec import ArraySpec
from hubzarr.errors import DataError
from hubzarr.stores.reading import Readable
from hubzarr.stores.visit import Visit

_BLOCK_BYTES = 8 * 2**20
_DECODE_BYTES = 96 * 2**20  # at once, however large the source's chunks are
_PARALLEL_BYTES = 2**15  # with smaller chunks, a second thread loses more to the GIL than it wins
_SPOOL_BYTES = 8 * 2**20
_SAMPLE_CHUNKS, _SAMPLE_BYTES, _SAMPLE_SHARE = 16, 2**20, 1 / 64
_DEAR_SAMPLE_BYTES = 16 * 2**20  # decoded for one chunk
_REUSE_BYTES = 16 * 2**20

# The shards being encoded share the cores: with more threads, they would queue for the GIL.
_under_way: set[object] = set()


class NewChunk(NamedTuple):
    """A chunk that was encoded anew."""

    data: bytes
    values: Array | None = None  # if they are still at hand, as a view of far more


def encode(array: Readable, ids: Ints, source: Shape, axis: int) -> Iterator[dict[int, NewChunk]]:
    """The chunks by position, a box at a time, in the order that suits chunks of ``source``."""
    spec, codec = array.spec, array.spec.codec
    if not isinstance(codec, FlatCodec) or not can_encode(codec):
        raise DataError(
            f"{array.label} keeps codecs that new values cannot be put into without loss, so it "
            "takes only whole chunks that are in them already. Pass --keep-codecs with a source "
            "that has the same chunks and codecs, or upload under a new name."
        )
    if len(ids) * spec.chunk_bytes > _REUSE_BYTES:
        reuse_freed_blocks()
    _under_way.add(this := object())
    try:
        for block in blocks(spec, ids, source, axis):
            positions = iter(block.tolist())
            for batch, box in boxed(spec.grid, ids[block], _DECODE_BYTES // spec.chunk_bytes):
                yield {next(positions): each for each in _encode_box(array, codec, batch, box)}
    finally:
        _under_way.remove(this)


def _encode_box(array: Readable, codec: FlatCodec, ids: Ints, box: list[range]) -> list[NewChunk]:
    spec, values = array.spec, array.read(box, Visit(transient=True))
    corner = np.array([side.start for side in box], np.int64)
    low, high = ((ends - corner).tolist() for ends in spec.grid.boxes(ids))

    def encode_chunk(at: int) -> NewChunk:
        cell: Any = (*map(slice, low[at], high[at]), ...)
        data = codec.encode(padded(values[cell], spec.chunks, spec.fill))
        return NewChunk(data, None if spec.dtype.hasobject else values[cell])

    width = ceil_div(CORES, len(_under_way)) if spec.chunk_bytes > _PARALLEL_BYTES else 1
    return gather(encode_chunk, range(len(ids)), width)


def blocks(spec: ArraySpec, ids: Ints, source: Shape, axis: int) -> list[Ints]:
    """The positions of the chunks, by the block of the source's chunks that they start in."""
    if len(ids) <= 1:
        return [np.arange(len(ids))]
    block = list(map(max, source, spec.chunks))
    inner_first = [*(at for at in reversed(range(len(block))) if at != axis), axis]
    for at in inner_first:
        size = math.prod(map(min, block, spec.shape)) * item_bytes(spec.dtype)
        block[at] *= min(max(_BLOCK_BYTES // size, 1), ceil_div(spec.shape[at], block[at]))
    keys = (spec.grid.boxes(ids)[0] // block)[:, inner_first]
    order = np.lexsort(keys.T)
    return np.split(order, np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1)


def _chunk_cost(spec: ArraySpec, source: Shape) -> int:
    """The bytes of the source that are decoded for one chunk."""
    sides = zip(spec.chunks, source, spec.shape, strict=True)
    lengths = (min(ceil_div(new, old) * old, size) for new, old, size in sides)
    return max(math.prod(lengths), 1) * item_bytes(spec.dtype)


def is_dear_to_sample(spec: ArraySpec, source: Shape) -> bool:
    return _chunk_cost(spec, source) > max(spec.nbytes * _SAMPLE_SHARE, _DEAR_SAMPLE_BYTES)


def estimate(array: Readable, ids: Ints, source: Shape) -> int:
    """About how many bytes these chunks come to, by a sample that is always the same."""
    spec = array.spec
    if not len(ids):
        return 0
    cost = _chunk_cost(spec, source)
    budget = max(len(ids) * spec.chunk_bytes * _SAMPLE_SHARE, _SAMPLE_BYTES)
    count = min(max(int(budget / cost), 1), _SAMPLE_CHUNKS, len(ids))
    low, high = spec.grid.boxes(ids)
    ends = np.cumsum(values := (high - low).prod(axis=1))
    places = scattered(count) * ends[-1]
    chosen = np.arange(count) if count == len(ids) else np.searchsorted(ends, places)
    size = sum(len(next(encode(array, ids[[at]], source, 0))[0].data) for at in chosen)
    return round(size * int(ends[-1]) / int(values[chosen].sum()))


def in_order(boxes: Iterator[dict[int, NewChunk]], scratch: Path) -> Iterator[list[NewChunk]]:
    """Chunks by their positions. Those that come too early wait on disk, and come back alone."""
    waiting: dict[int, tuple[int, int]] = {}
    due = 0
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(scratch)) as spool:
        for box in boxes:
            while due in box or due in waiting:
                if due in waiting:
                    offset, size = waiting.pop(due)
                    spool.seek(offset)
                    yield [NewChunk(spool.read(size))]
                    due += 1
                else:
                    run = [*itertools.takewhile(box.__contains__, itertools.count(due))]
                    yield [*map(box.pop, run)]
                    due += len(run)
            if not waiting:
                spool.truncate(0)
            for position in [*box]:
                waiting[position] = spool.seek(0, 2), spool.write(box.pop(position).data)
            yield []  # so that nobody holds this box's values while the next is read
