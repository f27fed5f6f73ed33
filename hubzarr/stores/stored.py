"""An array in storage: find the bytes of its chunks and fetch them in few requests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hubzarr._common.threads import Memo, gather
from hubzarr.arrays.dtypes import Ints, Unsupported
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.ranges import Head, RangePiece, plan_head, plan_ranges
from hubzarr.arrays.sharding import Sharding
from hubzarr.arrays.spec import ArraySpec, explained, unsupported
from hubzarr.errors import DataError
from hubzarr.storage import blobs as blob_io
from hubzarr.storage.tree import Blob, MemoryTree, Tree
from hubzarr.stores.cells import Blobs, look_up
from hubzarr.stores.visit import ONCE, Visit

Deliver = Callable[[list[int], list[Buffer]], None]
"""Receives chunks, with their positions in the list that was asked for, on any thread."""


@dataclass(frozen=True)
class _Shard:
    """A shard whose table has been read."""

    tree: Tree
    blob: Blob
    table: Ints
    head: bytes  # its first bytes, where they came with the table

    def read(self, start: int, stop: int) -> Buffer:
        if stop <= len(self.head):
            return memoryview(self.head)[start:stop]
        known = self.head[start:]
        offset = self.blob.offset
        rest = self.tree.read(self.blob.path, offset + start + len(known), offset + stop)
        return known + rest if known else rest

    def fetch(self, pieces: list[RangePiece], deliver: Deliver) -> None:
        """Read one range, and hand over each piece as it arrives."""
        waiting, start, offset = iter(pieces), pieces[0].start, self.blob.offset

        def receive(data: Buffer) -> None:
            piece = next(waiting)
            deliver(piece.positions, piece.split(data))

        if len(pieces) == 1:
            receive(self.read(start, pieces[0].stop))
        else:
            cuts = [offset + piece.stop for piece in pieces]
            self.tree.stream(self.blob.path, offset + start, cuts, receive)

    def weight(self) -> int:
        inflated = self.blob.size if isinstance(self.tree, MemoryTree) else 0
        return self.table.nbytes + len(self.head) + inflated + 1000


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

    def subset(self, ids: Ints) -> Self:
        """An array that serves at least these chunks, and pickles small."""
        blobs = self.blobs.subset(np.unique(self._file_ids(self.spec.grid.coords(ids))))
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

    def _count_chunks(self, sharding: Sharding) -> tuple[Ints, Ints]:
        grid, shard_ids = self.spec.grid, self.blobs.census[0]
        corners = self.spec.keys.grid.coords(shard_ids) * np.array(sharding.counts, np.int64)

        def count(item: tuple[Ints, Blob | None]) -> Ints:
            corner, blob = item
            assert blob is not None
            sizes = self._shard(sharding, blob, Head()).table[:, 1]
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

    def fetch(self, ids: Ints, deliver: Deliver, visit: Visit = ONCE) -> None:
        """Hand those of the chunks that exist to ``deliver``, a range's worth at a time."""
        if not len(ids):
            return
        if self.spec.sharding is None:
            self._fetch_files(ids, deliver, visit)
            return
        coords = self.spec.grid.coords(ids)
        file_ids = self._file_ids(coords)
        order = np.argsort(file_ids, kind="stable")
        shard_ids, starts = np.unique(file_ids[order], return_index=True)
        members = zip(self.blobs.find(shard_ids), np.split(order, starts[1:]), strict=True)
        tasks = [
            partial(self._fetch_shard, self.spec.sharding, blob, coords[at], at, deliver, visit)
            for blob, at in members
            if blob
        ]
        gather(lambda task: task(), tasks, self.tree.width)

    def _fetch_files(self, ids: Ints, deliver: Deliver, visit: Visit) -> None:
        found = self.blobs.find(ids)
        positions = [position for position, blob in enumerate(found) if blob]
        blobs = [blob for blob in found if blob]

        def fetch(group: list[int]) -> None:
            visit.check()
            contents = blob_io.read_group(self.tree, [blobs[k] for k in group])
            deliver([positions[k] for k in group], contents)

        gather(fetch, blob_io.neighbours(self.tree, blobs), self.tree.width)

    def _fetch_shard(
        self,
        sharding: Sharding,
        blob: Blob,
        coords: Ints,
        positions: Ints,
        deliver: Deliver,
        visit: Visit,
    ) -> None:
        visit.check()
        head = Head()
        if self.tree.remote:
            head = plan_head(self.spec, coords, blob.size, blob_io.RANGE_BYTES, visit.eager)
        shard = self._shard(sharding, blob, head)
        entries = shard.table[sharding.slots(coords)]
        if len(empty := np.flatnonzero(entries[:, 1] == 0)):
            first = entries[empty, 0].argmin()
            raise self.damaged(int(self.spec.grid.ids(coords[empty])[first]), "it is empty")

        def fetch(pieces: list[RangePiece]) -> None:
            visit.check()
            shard.fetch(pieces, deliver)

        ranges = plan_ranges(entries, positions, blob_io.RANGE_BYTES, len(shard.head))
        gather(fetch, ranges, self.tree.width)

    def _shard(self, sharding: Sharding, stored: Blob, head: Head) -> _Shard:
        """Load the table once, with a head that is kept only if a later read may want some."""

        def load() -> _Shard:
            tree, blob = blob_io.seekable(self.tree, stored)
            data = tree.read(blob.path, blob.offset, blob.offset + head.size) if head.size else b""
            shard = _Shard(tree, blob, np.empty(0, np.int64), data)
            try:
                table = shard.read(*sharding.table_range(blob.size))
                return replace(shard, table=sharding.parse_table(table, blob.size))
            except ValueError as error:
                raise DataError(
                    f"The shard {blob_io.blob_label(self.tree, stored)} is damaged: {error}. "
                    "Restore it or write it again."
                ) from None

        def keep(shard: _Shard) -> _Shard:
            return shard if head.surplus else replace(shard, head=b"")

        return _shards.get((self.identity, stored), load, _Shard.weight, keep)
