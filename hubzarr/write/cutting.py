"""The chunks for an array from another format, whose own may not suit rows. Pure."""

import math
from collections.abc import Sequence

from hubzarr.arrays.grid import Shape, ceil_div

_CHUNK_BYTES = 2**18  # what is aimed at
_SMALL_BYTES = 2**14
_TINY_BYTES, _MANY_CHUNKS = 2**10, 1000
_TILE_BYTES = 2**22  # the most of one row in a new chunk
_LARGEST_BYTES = 2**24
_LONG_BYTES = 2**20  # decoded for one row, if that brings other rows along
_BLOCK_BYTES = 2**26  # of the source, that one new chunk may draw on
_VAST_BYTES = 2**32  # of a band of chunks, which each of the shards that it is cut into would read
_CHANNELS = 4


def suited(shape: Shape, item_bytes: int, chunks: Shape | None, axis: int | None) -> Shape:
    """``chunks`` are the source's, if it has any, and ``axis`` is that of the rows, if any."""
    if not shape:
        return ()
    sizes = [max(size, 1) for size in shape]
    if chunks is not None and _will_do(sizes, item_bytes, chunks, axis):
        return chunks
    if axis is None and math.prod(sizes[1:]) * item_bytes <= _SMALL_BYTES // 16:
        axis = 0  # a list or a table
    if axis is None:
        return tuple(_shrunk(sizes, item_bytes))
    row = [1 if at == axis else size for at, size in enumerate(sizes)]
    depth = min(chunks[axis], sizes[axis]) if chunks else 1
    tile = _shrunk(row if chunks is None else _grown(row, item_bytes, chunks, depth), item_bytes)
    rows = max(
        _CHUNK_BYTES // (math.prod(row) * item_bytes),
        _SMALL_BYTES // (math.prod(tile) * item_bytes),
        1,
    )
    if rows < depth:  # so that no new chunk draws on two old ones
        rows = next((n for n in range(rows, rows // 2, -1) if depth % n == 0), rows)
    tile[axis] = min(rows, sizes[axis])
    return tuple(tile)


def _will_do(sizes: Sequence[int], item_bytes: int, chunks: Shape, axis: int | None) -> bool:
    chunk_bytes = math.prod(chunks) * item_bytes
    if chunk_bytes > _LARGEST_BYTES:
        return False
    if chunk_bytes < _TINY_BYTES and math.prod(map(ceil_div, sizes, chunks)) > _MANY_CHUNKS:
        return False
    if axis is None or (rows := min(chunks[axis], sizes[axis])) == 1:
        return True
    return not _LONG_BYTES < math.prod(sizes) // sizes[axis] * rows * item_bytes <= _VAST_BYTES


def _grown(row: Sequence[int], item_bytes: int, chunks: Shape, depth: int) -> list[int]:
    """A part of a row that is made of whole chunks of the source, which are ``depth`` rows long."""
    tile = list(map(min, chunks, row))
    for at in reversed(range(len(tile))):
        size = math.prod(tile) * item_bytes
        times = max(min(ceil_div(_CHUNK_BYTES, size), _BLOCK_BYTES // (size * depth)), 1)
        cells = ceil_div(row[at], tile[at])
        tile[at] = min(tile[at] * ceil_div(cells, ceil_div(cells, times)), row[at])  # even parts
    return tile


def _shrunk(lengths: Sequence[int], item_bytes: int) -> list[int]:
    """Halve the leading axes down to single planes, and then those into squares."""
    tile = list(lengths)
    while math.prod(tile) * item_bytes > _TILE_BYTES and max(tile) > 1:
        plane = [at for at, length in enumerate(tile) if length > _CHANNELS][-2:] or [len(tile)]
        leading = (at for at in range(plane[0]) if tile[at] > 1)
        at = next(leading, tile.index(max(tile)))
        tile[at] = ceil_div(tile[at], 2)
    return tile
