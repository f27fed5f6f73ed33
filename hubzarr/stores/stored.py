"""An array in storage: find the bytes of its chunks and fetch them in few requests."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hubzarr._common.threads import Memo, gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.sharding import Sharding
from hubzarr.arrays.spec import ArraySpec, explained
from hubzarr.errors import DataError
from hubzarr.storage import blobs as blob_io
from hubzarr.storage.blobs import Blob, Blobs, Files
from hubzarr.stores.visit import ONCE, Visit

Deliver = Callable[[list[int], list[Buffer]], None]
"""Receives chunks, with their positions in the list that was asked for, on any thread."""

_PIECE_BYTES = 2 * 2**20  # of a range, decoded while it is still in the CPU's cache
_CODEC_OVERHEAD = 96  # what compression may add to a chunk that does not compress


@dataclass(frozen=True)
class _Shard:
    files: Files
    blob: Blob
    table: Ints
    head: bytes  # its first bytes, where they came with the table

    def read(self, start: int, stop: int) -> Buffer:
        if stop <= len(self.head):
            return memoryview(self.head)[start:stop]
        known = self.head[start:]
        offset = self.blob.offset
        rest = self.files.read(self.blob.path, offset + start + len(known), offset + stop)
        return known + rest if known else rest

    def weight(self) -> int:
        inflated = self.blob.size if isinstance(self.files, blob_io.MemoryFiles) else 0
        return self.table.nbytes + len(self.head) + inflated + 1000


_shards: Memo[_Shard] = Memo(capacity=64 * 2**20)


class StoredArray:
    def __init__(self, label: str, spec: ArraySpec, files: Files, blobs: Blobs) -> None:
        self.label, self.spec, self.files, self.blobs = label, spec, files, blobs
        self.identity = object()  # keys this array's entries in shared caches
        self._census: Memo[tuple[Ints, Ints]] = Memo()

    def require_codecs(self) -> None:
        with explained(self.label):
            self.spec.codec.require()

    def damaged(self, chunk: int, cause: object) -> DataError:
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
        files = self.files.subset({blob.path for blob in blobs.blobs.values()})
        return type(self)(self.label, self.spec, files, blobs)

    def census(self) -> tuple[Ints, Ints]:
        """The chunks that exist, ascending, and their stored sizes."""
        if self.spec.sharding is None:
            return self.blobs.census
        return self._census.get(None, partial(self._count_chunks, self.spec.sharding))

    def sizes(self, ids: Ints) -> Ints:
        """The stored size of each chunk, or -1."""
        return blob_io.look_up(*self.census(), ids)

    def _count_chunks(self, sharding: Sharding) -> tuple[Ints, Ints]:
        grid, shard_ids = self.spec.grid, self.blobs.census[0]
        corners = self.spec.keys.grid.coords(shard_ids) * np.array(sharding.counts, np.int64)

        def count(item: tuple[Ints, Blob | None]) -> Ints:
            corner, blob = item
            assert blob is not None
            sizes = self._shard(sharding, blob).table[:, 1]
            slots = np.flatnonzero(sizes >= 0)
            coords = corner + np.argwhere((sizes >= 0).reshape(sharding.counts))
            inside = (coords < np.array(grid.counts, np.int64)).all(axis=1)
            return np.stack([grid.ids(coords[inside]), sizes[slots[inside]]])

        shards = list(zip(corners, self.blobs.find(shard_ids), strict=True))
        parts = gather(count, shards, self.files.width)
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
        gather(lambda task: task(), tasks, self.files.width)

    def _fetch_files(self, ids: Ints, deliver: Deliver, visit: Visit) -> None:
        found = self.blobs.find(ids)
        positions = [position for position, blob in enumerate(found) if blob]
        blobs = [blob for blob in found if blob]

        def fetch(group: list[int]) -> None:
            visit.check()
            contents = blob_io.read_group(self.files, [blobs[k] for k in group])
            deliver([positions[k] for k in group], contents)

        gather(fetch, blob_io.neighbours(self.files, blobs), self.files.width)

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
        shard = self._shard(sharding, blob, *self._head(sharding, blob, coords, visit))
        entries = shard.table[sharding.slots(coords)]
        order = np.argsort(entries[:, 0], kind="stable")
        order = order[entries[order, 1] >= 0]
        if len(empty := order[entries[order, 1] == 0]):
            raise self.damaged(int(self.spec.grid.ids(coords[empty])[0]), "it is empty")
        starts, stops = entries[order, 0], entries[order].sum(axis=1)
        positions = positions[order]

        def hand_over(chunks: range, data: Buffer) -> None:
            part, origin, body = (
                slice(chunks.start, chunks.stop),
                starts[chunks.start],
                memoryview(data),
            )
            cuts = map(slice, (starts[part] - origin).tolist(), (stops[part] - origin).tolist())
            deliver(positions[part].tolist(), list(map(body.__getitem__, cuts)))

        def fetch(run: range) -> None:
            visit.check()
            start, stop = int(starts[run.start]), int(stops[run.stop - 1])
            if start < len(shard.head) or stop - start <= _PIECE_BYTES:
                hand_over(run, shard.read(start, stop))
                return
            pieces = _even_parts(run, (stop - start) // _PIECE_BYTES + 1)
            cuts = [shard.blob.offset + int(stops[piece.stop - 1]) for piece in pieces]
            waiting = iter(pieces)
            shard.files.stream(
                shard.blob.path,
                shard.blob.offset + start,
                cuts,
                lambda data: hand_over(next(waiting), data),
            )

        gather(fetch, _runs(starts, stops), self.files.width)

    def _head(self, sharding: Sharding, blob: Blob, coords: Ints, visit: Visit) -> tuple[int, bool]:
        """How much of a shard to ask for before its table says where the chunks are."""
        if not self.files.remote:
            return 0, False
        counts = np.array(sharding.counts, np.int64)
        corner = coords[0] // counts * counts
        held = np.minimum(counts, np.array(self.spec.grid.counts, np.int64) - corner).prod()
        if len(coords) == held and blob.size <= blob_io.RANGE_BYTES:
            return blob.size, False
        if visit.eager and sharding.at_start and (coords[0] == corner).all():
            size = self.spec.chunk_bytes
            chunks = len(coords) * (size + size // 128 + _CODEC_OVERHEAD)
            return min(blob.size, sharding.table_bytes + min(chunks, 4 * blob_io.RANGE_BYTES)), True
        return 0, False

    def _shard(
        self, sharding: Sharding, stored: Blob, head_bytes: int = 0, surplus: bool = False
    ) -> _Shard:
        """Load the table, with ``head_bytes`` that are kept if a later read may want some."""
        fresh: list[_Shard] = []

        def load() -> _Shard:
            files, blob = blob_io.seekable(self.files, stored)
            head = (
                files.read(blob.path, blob.offset, blob.offset + head_bytes) if head_bytes else b""
            )
            try:
                tableless = _Shard(files, blob, np.empty(0, np.int64), head)
                data = tableless.read(*sharding.table_range(blob.size))
                fresh.append(_Shard(files, blob, sharding.parse_table(data, blob.size), head))
            except ValueError as error:
                raise DataError(
                    f"The shard {blob_io.blob_label(self.files, stored)} is damaged: {error}. "
                    "Restore it or write it again."
                ) from None
            return fresh[0] if surplus else replace(fresh[0], head=b"")

        known = _shards.get((self.identity, stored), load, _Shard.weight)
        return fresh[0] if fresh else known


def _runs(starts: Ints, stops: Ints) -> Sequence[range]:
    """Cut chunks, sorted by offset, into runs that lie end to end and fit one range."""
    if not len(starts):
        return []
    gaps = np.flatnonzero(starts[1:] != stops[:-1]) + 1
    runs = []
    for low, high in itertools.pairwise([0, *gaps.tolist(), len(starts)]):
        size = int(stops[high - 1] - starts[low])
        runs += _even_parts(range(low, high), size // blob_io.RANGE_BYTES + 1)
    return runs


def _even_parts(whole: range, count: int) -> list[range]:
    count = min(count, len(whole))
    return [whole[len(whole) * k // count : len(whole) * (k + 1) // count] for k in range(count)]
