"""An array in storage: find the bytes of its chunks and fetch them in few requests."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints, Unsupported
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import by_number
from hubzarr.arrays.ranges import guess_head
from hubzarr.arrays.sharding import Sharding
from hubzarr.arrays.spec import ArraySpec, explained, unsupported
from hubzarr.errors import DataError, HubzarrError
from hubzarr.storage import blobs as blob_io
from hubzarr.storage.spool import Deliver, Parts, Spool
from hubzarr.storage.tree import Blob, MemoryTree, Tree
from hubzarr.stores.cells import Blobs, look_up
from hubzarr.stores.visit import ONCE, Visit

FETCH_ATTEMPTS = 3  # of bytes that turn out to be damaged


class _Shard(NamedTuple):
    """A shard whose table has been read."""

    tree: Tree
    blob: Blob
    table: Ints

    def weight(self) -> int:
        inflated = self.blob.size if isinstance(self.tree, MemoryTree) else 0
        return self.table.nbytes + inflated + 1000


class _Wanted(NamedTuple):
    """The chunks of one shard that a read wants."""

    blob: Blob
    coords: Ints
    positions: Ints  # in the list that was asked for


_shards: Memo[_Shard] = Memo(capacity=64 * 2**20)


class StoredArray:
    """An array whose chunks can be counted and fetched, still encoded."""

    def __init__(self, label: str, spec: ArraySpec, tree: Tree, blobs: Blobs) -> None:
        self.label, self.spec, self.tree, self.blobs = label, spec, tree, blobs
        self.identity = object()  # keys this array's entries in shared caches
        self._census: Memo[tuple[Ints, Ints]] = Memo()

    def require_codecs(self) -> None:
        with explained(self.label):
            self.spec.codec.require()

    def damaged(self, chunk: int, cause: object) -> DataError:
        if isinstance(cause, Unsupported):  # no fault of the chunk's
            return unsupported(self.label, cause)
        coords = self.spec.grid.coords(np.array([chunk]))
        name = f"chunk {self.spec.keys.name(int(self._file_ids(coords)[0]))}"
        if self.spec.sharding:
            name = f"chunk {coords[0].tolist()} in the shard {name.removeprefix('chunk ')}"
        return DataError(
            f"The {name} of {self.label} is damaged: {cause}. Restore it or write it again."
        )

    def _file_ids(self, coords: Ints) -> Ints:
        counts = np.array(self.spec.sharding.counts, np.int64) if self.spec.sharding else 1
        return self.spec.keys.grid.ids(coords // counts)

    def _files_of(self, ids: Ints) -> Ints:
        return np.unique(self._file_ids(self.spec.grid.coords(ids)))

    def subset(self, ids: Ints) -> Self:
        """An array that serves at least these chunks, and pickles small."""
        blobs = self.blobs.subset(self._files_of(ids))
        tree = self.tree.subset({blob.path for blob in blobs.blobs.values()})
        return type(self)(self.label, self.spec, tree, blobs)

    def census(self) -> tuple[Ints, Ints]:
        """The chunks that exist, ascending, and their stored sizes."""
        if self.spec.sharding is None:
            return self.blobs.census
        return self._census.get(None, partial(self._count_chunks, self.spec.sharding))

    def sizes(self, ids: Ints) -> Ints:
        """The stored size of each chunk, or -1."""
        return look_up(*self.census(), ids)

    def open_shard(self, shard: Blob) -> _Shard:
        """Where a shard's bytes can be read by range, and where its chunks lie in them."""
        with Spool() as spool:
            return self._shard(shard, spool)

    def _count_chunks(self, sharding: Sharding) -> tuple[Ints, Ints]:
        grid, shard_ids = self.spec.grid, self.blobs.census[0]
        corners = self.spec.keys.grid.coords(shard_ids) * np.array(sharding.counts, np.int64)

        def count(item: tuple[Ints, Blob | None]) -> Ints:
            corner, blob = item
            assert blob is not None
            sizes = self.open_shard(blob).table[:, 1]
            slots = np.flatnonzero(sizes >= 0)
            coords = corner + np.argwhere((sizes >= 0).reshape(sharding.counts))
            inside = (coords < np.array(grid.counts, np.int64)).all(axis=1)
            return np.stack([grid.ids(coords[inside]), sizes[slots[inside]]])

        shards = list(zip(corners, self.blobs.find(shard_ids), strict=True))
        parts = gather(count, shards, self.tree.width)
        ids, sizes = np.concatenate([np.empty((2, 0), np.int64), *parts], axis=1)
        order = np.argsort(ids, kind="stable")
        return ids[order], sizes[order]

    def encoded(self, ids: Ints) -> list[Buffer | None]:
        """The stored bytes of each chunk, or None if it was never written."""
        chunks: list[Buffer | None] = [None] * len(ids)

        def deliver(positions: list[int], contents: list[Buffer]) -> None:
            for position, data in zip(positions, contents, strict=True):
                chunks[position] = data

        self.fetch(ids, deliver)
        return chunks

    def distrust(self, ids: Ints) -> None:
        """These chunks were damaged, so their next read must come from where they are kept."""
        for blob in filter(None, self.blobs.find(self._files_of(ids))):
            self.tree.distrust(blob.path)

    def locate(self, ids: Ints, visit: Visit) -> list[Parts]:
        """Wait until the chunks can be asked for at once, and give their bytes, labelled by id."""
        spool = visit.spool
        assert spool is not None

        def locate_in(wanted: _Wanted) -> Parts:
            visit.check()
            parts = self._guess(wanted, visit) or self._parts(wanted, spool, visit.stamp)
            return parts._replace(labels=ids[parts.labels])

        def prepare(parts: Parts) -> None:
            visit.check()  # or a pass that was left would go on spending rate-limited calls
            parts.tree.prepare(parts.path)

        if self.spec.sharding:
            located = gather(locate_in, self._by_shard(ids), self.tree.width)
        else:
            positions, blobs = self._files(ids)
            located = blob_io.locate_blobs(self.tree, blobs, ids[positions].tolist())
        gather(prepare, located, self.tree.width)
        return located

    def fetch(self, ids: Ints, deliver: Deliver, visit: Visit = ONCE) -> None:
        """Hand those of the chunks that exist to ``deliver``, with their positions in ``ids``."""
        if not len(ids):
            return
        with nullcontext(visit.spool) if visit.spool else Spool() as spool:

            def fetch_from(wanted: _Wanted) -> None:
                visit.check()
                if guess := self._guess(wanted, visit):
                    spool.ask(guess, visit.stamp)
                spool.read(self._parts(wanted, spool, visit.stamp), deliver, visit.stamp)

            def deliver_files(found: list[int], contents: list[Buffer]) -> None:
                deliver([positions[at] for at in found], contents)

            if self.spec.sharding:
                gather(fetch_from, self._by_shard(ids), self.tree.width)
            else:
                positions, blobs = self._files(ids)
                blob_io.fetch_blobs(self.tree, blobs, deliver_files, spool, visit.stamp)

    def _files(self, ids: Ints) -> tuple[list[int], list[Blob]]:
        """Of chunks that are in no shard, the positions of those that exist, and their blobs."""
        found = self.blobs.find(ids)
        return [at for at, blob in enumerate(found) if blob], [blob for blob in found if blob]

    def _by_shard(self, ids: Ints) -> list[_Wanted]:
        coords = self.spec.grid.coords(ids)
        shard_ids, places = by_number(self._file_ids(coords))
        members = zip(self.blobs.find(shard_ids), places, strict=True)
        return [_Wanted(blob, coords[at], at) for blob, at in members if blob]

    def _guess(self, wanted: _Wanted, visit: Visit) -> Parts | None:
        """Bytes to ask for with the table, which saves a round trip."""
        blob, sharding = wanted.blob, self.spec.sharding
        assert sharding is not None
        packed = blob.zipped and (blob.zipped.header or blob.zipped.method)
        if packed or (self.identity, blob) in _shards or blob.size < sharding.table_bytes:
            return None
        table = (blob.offset + edge for edge in sharding.table_range(blob.size))
        size = guess_head(self.spec, wanted.coords, blob.size, visit.eager)
        if not size or self.tree.at_hand(blob.path, *table):
            return None
        starts = np.full(len(wanted.positions), blob.offset)
        return Parts(self.tree, blob.path, starts, starts + size, wanted.positions)

    def _parts(self, wanted: _Wanted, spool: Spool, stamp: int) -> Parts:
        assert self.spec.sharding is not None
        shard = self._shard(wanted.blob, spool, stamp)
        offsets, sizes = shard.table[self.spec.sharding.slots(wanted.coords)].T
        if len(empty := wanted.coords[sizes == 0]):
            raise self.damaged(int(self.spec.grid.ids(empty)[0]), "it is empty")
        written = sizes > 0
        starts, positions = shard.blob.offset + offsets[written], wanted.positions[written]
        return Parts.of(shard.tree, shard.blob.path, starts, sizes[written], positions)

    def _shard(self, stored: Blob, spool: Spool, stamp: int = 0) -> _Shard:
        sharding = self.spec.sharding
        assert sharding is not None

        def load() -> _Shard:
            tree, blob = blob_io.seekable(self.tree, stored)
            read: Callable[..., Buffer] = partial(spool.read_range, tree, stamp=stamp)
            for _ in range(FETCH_ATTEMPTS):
                try:
                    start, stop = sharding.table_range(blob.size)
                    data = read(blob.path, blob.offset + start, blob.offset + stop)
                    return _Shard(tree, blob, sharding.parse_table(data, blob.size))
                except HubzarrError:
                    raise
                except ValueError as error:
                    tree.distrust(blob.path)
                    cause, read = str(error), tree.read
            raise DataError(
                f"The shard {blob_io.blob_label(self.tree, stored)} is damaged: {cause}. "
                "Restore it or write it again."
            )

        return _shards.get((self.identity, stored), load, _Shard.weight)
