"""Give an array's files to other readers, which would neither fetch damage again nor name it."""

import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import google_crc32c
import numpy as np

from hubzarr._common.threads import Later
from hubzarr.arrays import steps
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.errors import DataError
from hubzarr.storage import blobs
from hubzarr.storage.tree import Blob, Tree
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.stored import FETCH_ATTEMPTS, StoredArray
from hubzarr.stores.visit import ONCE, Visit

BLOCK_BYTES = 4 * 2**20
_BLOCKS_AHEAD = 6


def stream_checked(
    array: StoredArray, cell: int, ahead: LookAhead, in_blocks: bool, start: int, stop: int
) -> Generator[Buffer, None, None]:
    """A range of a cell's file. The end of a chunk comes only once its checksum is found right."""
    (blob,), sharding = array.blobs.find(np.array([cell])), array.spec.sharding
    assert blob is not None
    file = _File(array, blob)
    whole = (start, stop) == (0, blob.size)
    large = in_blocks and stop - start > BLOCK_BYTES * _BLOCKS_AHEAD
    if sharding is None:
        ids, chunks = np.array([cell]), np.array([[0, blob.size]])[: int(whole)]
    elif whole and not large:
        ids, chunks = np.empty(0, np.int64), None  # its table comes with it
    else:
        table = array.open_shard(blob).table
        if (start, stop) == sharding.table_range(blob.size):
            yield sharding.encode_table(table)
            return
        ids, chunks = _chunks_in(array, cell, table, start, stop)
    if large and chunks is not None:
        yield from file.stream(start, stop, chunks)
        return
    with ahead.visit(array, ids) as visit:
        data = file.read_checked(partial(file.read, start, stop), start, chunks, visit)
    yield data


@dataclass(frozen=True)
class _File:
    """A shard or a loose chunk. Its ``chunks`` are rows of an offset and a size."""

    array: StoredArray
    blob: Blob

    def _seekable(self) -> tuple[Tree, Blob]:
        if self.array.spec.sharding:  # remembered, so that a zipped one is not fetched each time
            return self.array.open_shard(self.blob)[:2]
        return blobs.seekable(self.array.tree, self.blob)

    def read(self, start: int, stop: int, visit: Visit) -> Buffer:
        whole = (start, stop) == (0, self.blob.size)
        if whole and self.blob.zipped:  # whose CRC is then checked
            return blobs.read_blob(self.array.tree, self.blob)
        tree, plain = (self.array.tree, self.blob) if whole else self._seekable()
        return _read(tree, plain, start, stop, visit)

    def read_checked(
        self, read: Callable[[Visit], Buffer], start: int, chunks: Ints | None, visit: Visit = ONCE
    ) -> Buffer:
        """Read from ``start`` until the checksums of the chunks are right."""
        spec = self.array.spec
        for attempt in range(FETCH_ATTEMPTS):
            data = read(ONCE if attempt else visit)
            view, inside = memoryview(data), chunks
            try:
                if inside is None:
                    assert spec.sharding is not None
                    table = view[slice(*spec.sharding.table_range(len(view)))]
                    inside = spec.sharding.parse_table(table, len(view))
                for offset, size in inside.tolist() if spec.codec.checksummed else ():
                    if size >= 0:
                        steps.without_crc32c(view[offset - start :][:size])
                return data
            except ValueError as error:
                damage = self._damaged(error)
        raise damage

    def stream(self, start: int, stop: int, chunks: Ints) -> Iterator[Buffer]:
        """Chunks larger than a block, and members of zips, are summed up as they pass."""
        tree, plain = self._seekable()
        large = chunks[:, 1] > BLOCK_BYTES
        small = chunks[~large][np.argsort(chunks[~large, 0])]
        ends = dict(np.cumsum(chunks[large], axis=1).tolist())
        edges = np.union1d(_cuts(start, stop, small), np.cumsum(chunks[large], axis=1)).tolist()

        def read(low: int, high: int) -> Buffer:
            inside = small[slice(*np.searchsorted(small[:, 0], [low, high]))]
            inside = inside[inside.sum(axis=1) <= high]
            return self.read_checked(partial(_read, tree, plain, low, high), low, inside)

        zipped = self.blob.zipped if (start, stop) == (0, self.blob.size) else None
        end = crc = zip_crc = 0
        with closing(_read_ahead(read, edges)) as blocks:
            for (low, high), block in zip(pairwise(edges), blocks, strict=True):
                if low in ends and self.array.spec.codec.checksummed:
                    end, crc = ends[low], 0
                crc = google_crc32c.extend(crc, np.frombuffer(block, "u1")) if low < end else 0
                zip_crc = zlib.crc32(block, zip_crc) if zipped else 0
                try:
                    if high == end:
                        steps.require_crc32c(crc)
                    if high == stop and zipped and zip_crc != zipped.crc:
                        raise ValueError("its CRC does not match the zip's directory")
                except ValueError as error:
                    raise self._damaged(error) from None
                yield block

    def _damaged(self, cause: ValueError) -> DataError:
        """The next read then comes from where the file is kept, and not from a cache."""
        self.array.tree.distrust(self.blob.path)
        label = blobs.blob_label(self.array.tree, self.blob)
        return DataError(f"{label} is damaged: {cause}. Restore it or write it again.")


def _chunks_in(
    array: StoredArray, cell: int, table: Ints, start: int, stop: int
) -> tuple[Ints, Ints]:
    """The ids of the chunks that lie whole in a range of a shard, and their rows of its table."""
    spec, (offsets, sizes) = array.spec, table.T
    assert spec.sharding is not None
    slots = np.flatnonzero((offsets >= start) & (offsets + sizes <= stop))
    corner = spec.keys.grid.coords(np.array([cell])) * spec.sharding.counts
    coords = corner + np.stack(np.unravel_index(slots, spec.sharding.counts), axis=1)
    return spec.grid.ids(coords[(coords < spec.grid.counts).all(axis=1)]), table[slots]


def _cuts(start: int, stop: int, chunks: Ints) -> Ints:
    """The edges of blocks that cut none of these chunks, which are in the order of offsets."""
    cuts = np.append(np.arange(start, stop, BLOCK_BYTES), stop)
    if not len(chunks):
        return cuts
    offsets, sizes = chunks[np.searchsorted(chunks[:, 0], cuts) - 1].T
    return np.where((offsets < cuts) & (cuts < offsets + sizes), offsets, cuts)


def _read_ahead(
    read: Callable[[int, int], Buffer], edges: list[int]
) -> Generator[Buffer, None, None]:
    coming: deque[Later[Buffer]] = deque()
    try:
        for low, high in pairwise(edges):
            coming.append(Later(partial(read, low, high)))
            coming[-1].start()
            if len(coming) == _BLOCKS_AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        for block in coming:
            block.cancel()


def _read(tree: Tree, plain: Blob, start: int, stop: int, visit: Visit) -> Buffer:
    at = plain.path, plain.offset + start, plain.offset + stop
    return visit.spool.read_range(tree, *at, visit.stamp) if visit.spool else tree.read(*at)
