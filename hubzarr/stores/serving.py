"""Give an array's files to zarr-python, which would not fetch a damaged one again, or name it."""

from typing import NamedTuple

from hubzarr._common.threads import Memo
from hubzarr.arrays import steps
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.sharding import Sharding
from hubzarr.errors import DataError
from hubzarr.storage import blobs
from hubzarr.storage.tree import Blob
from hubzarr.stores.stored import FETCH_ATTEMPTS, StoredArray


class _Table(NamedTuple):
    """A shard's table, as it is stored and as numbers."""

    data: bytes
    entries: Ints


_tables: Memo[_Table] = Memo(capacity=64 * 2**20)


def read_checked(array: StoredArray, blob: Blob, start: int, stop: int) -> bytes:
    """A range of a file, once the checksums that lie in it have been found right."""
    sharding, whole = array.spec.sharding, (start, stop) == (0, blob.size)

    def read() -> bytes:
        if sharding is None or whole:
            data = _read(array, blob, start, stop)
            chunks = [[0, blob.size]] if whole else []
            if sharding:
                table = memoryview(data)[slice(*sharding.table_range(blob.size))]
                chunks = sharding.parse_table(table, blob.size).tolist()
        else:
            stored, entries = _table(array, sharding, blob)
            if (start, stop) == sharding.table_range(blob.size):
                return stored
            data = _read(array, blob, start, stop)
            offsets, sizes = entries.T
            chunks = entries[(offsets >= start) & (offsets + sizes <= stop)].tolist()
        for offset, size in chunks if array.spec.codec.checksummed else ():
            if size >= 0:
                steps.without_crc32c(memoryview(data)[offset - start :][:size])
        return data

    for _ in range(FETCH_ATTEMPTS):
        try:
            return read()
        except ValueError as error:
            array.tree.distrust(blob.path)
            cause = error
    label = blobs.blob_label(array.tree, blob)
    raise DataError(f"{label} is damaged: {cause}. Restore it or write it again.")


def _table(array: StoredArray, sharding: Sharding, blob: Blob) -> _Table:
    def load() -> _Table:
        data = _read(array, blob, *sharding.table_range(blob.size))
        return _Table(data, sharding.parse_table(data, blob.size))

    return _tables.get((array.identity, blob), load, lambda table: 2 * len(table.data))


def _read(array: StoredArray, blob: Blob, start: int, stop: int) -> bytes:
    if (start, stop) == (0, blob.size):
        return blobs.read_blob(array.tree, blob)
    tree, plain = blobs.seekable(array.tree, blob)
    return tree.read(plain.path, plain.offset + start, plain.offset + stop)
