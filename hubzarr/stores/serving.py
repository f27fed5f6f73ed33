"""Give an array's files to other readers, which would neither fetch damage again nor name it."""

import numpy as np

from hubzarr.arrays import steps
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.errors import DataError
from hubzarr.storage import blobs
from hubzarr.storage.tree import Blob
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.stored import FETCH_ATTEMPTS, StoredArray
from hubzarr.stores.visit import ONCE, Visit


def read_checked(array: StoredArray, cell: int, start: int, stop: int, ahead: LookAhead) -> Buffer:
    """A range of the file of a cell, once the checksums that lie in it have been found right."""
    (blob,), sharding = array.blobs.find(np.array([cell])), array.spec.sharding
    assert blob is not None
    whole = (start, stop) == (0, blob.size)
    if sharding is None:
        ids, chunks = np.array([cell]), np.array([[0, blob.size]] * whole)
    elif whole:
        ids, chunks = np.empty(0, np.int64), None  # its table comes with it
    else:
        table = array.table(blob)
        if (start, stop) == sharding.table_range(blob.size):
            return sharding.encode_table(table)
        ids, chunks = _chunks_in(array, cell, table, start, stop)

    def read(visit: Visit) -> Buffer:
        data = _read(array, blob, start, stop, visit)
        view, inside = memoryview(data), chunks
        if inside is None:
            assert sharding is not None
            inside = sharding.parse_table(view[slice(*sharding.table_range(stop))], stop)
        for offset, size in inside.tolist() if array.spec.codec.checksummed else ():
            if size >= 0:
                steps.without_crc32c(view[offset - start :][:size])
        return data

    with ahead.visit(array, ids) as visit:
        for attempt in range(FETCH_ATTEMPTS):
            try:
                return read(ONCE if attempt else visit)
            except ValueError as error:
                array.tree.distrust(blob.path)
                cause = str(error)
    label = blobs.blob_label(array.tree, blob)
    raise DataError(f"{label} is damaged: {cause}. Restore it or write it again.")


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


def _read(array: StoredArray, blob: Blob, start: int, stop: int, visit: Visit) -> Buffer:
    if blob.zipped and (start, stop) == (0, blob.size):  # whose CRC is then checked
        return blobs.read_blob(array.tree, blob)
    tree, plain = blobs.seekable(array.tree, blob)
    at = plain.path, plain.offset + start, plain.offset + stop
    return visit.spool.read_range(tree, *at, visit.stamp) if visit.spool else tree.read(*at)
