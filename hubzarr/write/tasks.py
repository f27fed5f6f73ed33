"""Write one file of a packed store. A task is deterministic, so it is safe to repeat."""

import hashlib
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from hubzarr._common.threads import Later
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import overlapping
from hubzarr.storage import blobs
from hubzarr.storage.changes import is_metadata
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import RANGE_BYTES, Blob, Tree
from hubzarr.stores.zip_directory import Directory
from hubzarr.write.draft_arrays import DraftArray, Encoded
from hubzarr.write.measuring.gauges import Gauge
from hubzarr.write.measuring.meters import Reading, Readings, meter

Tick = Callable[[], object]
"""Called now and then while a file is written; it raises to stop the work."""

_SPOOL_BYTES = 32 * 2**20


class Written(NamedTuple):
    """A finished file, with those of its bytes that indexing it needs: a zip's two ends."""

    file: File
    head: bytes = b""
    tail: bytes = b""
    readings: Readings = ()


class Filled(NamedTuple):
    """What writing a file has shown."""

    sha256: str | None = None  # if it came for free
    readings: Readings = ()


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """One file to write."""

    path: str  # in the repo, or in the zip for a member
    size: int  # an estimate, where chunks are encoded anew

    @abstractmethod
    def fill(self, out: IO[bytes], scratch: Path, tick: Tick) -> Filled:
        """Write the contents."""

    def portable(self) -> "Task":
        """The same task, holding no more of its source's listing than it needs."""
        return self

    def write(self, location: Path, tick: Tick) -> Written:
        with location.open("wb") as out:
            sha256, readings = self.fill(out, location.parent, tick)
        return Written(File.on_disk(self.path, location, sha256), readings=readings)


@dataclass(frozen=True, eq=False)
class CopyTask(Task):
    """A file that is copied as it is."""

    tree: Tree
    blob: Blob

    def portable(self) -> Task:
        return replace(self, tree=self.tree.subset({self.blob.path}))

    def fill(self, out: IO[bytes], scratch: Path, tick: Tick) -> Filled:
        tree, blob = blobs.seekable(self.tree, self.blob)
        end = blob.offset + blob.size
        for start in range(blob.offset, end, RANGE_BYTES):
            tick()
            out.write(tree.read(blob.path, start, min(start + RANGE_BYTES, end)))
        return Filled()


@dataclass(frozen=True, eq=False)
class ShardTask(Task):
    """A shard that holds the chunks ``ids``."""

    array: DraftArray
    ids: Ints
    cell: int = 0  # its number, for the reading of the gauge
    gauge: Gauge | None = None

    def portable(self) -> Task:
        gauge = self.gauge
        if gauge and (entries := gauge.entries):
            assert isinstance(entries.indices, DraftArray)
            low, high = self.array.spec.grid.boxes(self.ids)
            first, last = np.searchsorted(entries.bounds, [low.min(), high.max()])
            bounds = entries.bounds[max(first - 1, 0) : last + 1]
            ends = np.array([bounds[:1]]), np.array([bounds[-1:]])
            indices = entries.indices.subset(overlapping(entries.indices.spec.grid, *ends))
            gauge = replace(gauge, entries=replace(entries, indices=indices, bounds=bounds))
        return replace(self, array=self.array.subset(self.ids), gauge=gauge)

    def fill(self, out: IO[bytes], scratch: Path, tick: Tick) -> Filled:
        array, gauge = self.array, self.gauge
        ids = array.spec.grid.along(array.axis, self.ids)  # chunks lie in row order
        taker = gauge and meter(gauge, array.label, array.spec, ids)

        def passing() -> Iterator[Encoded]:
            for chunks in array.encoded(ids, scratch):
                tick()
                if taker:
                    taker.add(chunks.apart())
                yield chunks

        sha256 = self._write(out, ids, passing())
        return Filled(
            sha256, [Reading(taker.gauge.path, self.cell, taker.result())] if taker else ()
        )

    def _write(self, out: IO[bytes], ids: Ints, batches: Iterator[Encoded]) -> str | None:
        sharding, coords = self.array.spec.sharding, self.array.spec.grid.coords(ids)
        if sharding is None:  # the array is a single chunk
            out.writelines(next(batches).parts)
            return None
        if (known := self.array.known_sizes(ids)) is not None:  # one pass writes and hashes it
            digest = hashlib.sha256(table := sharding.build_table(coords, known))

            def keep(parts: Sequence[Buffer]) -> None:
                for part in parts:
                    out.write(part)
                    digest.update(part)

            # That needs no GIL, so it goes on while the next chunks are read.
            keeping = Later[object](partial(out.write, table))
            for chunks in batches:
                keeping.result()
                (keeping := Later(partial(keep, chunks.parts))).start()
            keeping.result()
            return digest.hexdigest()
        out.write(bytes(sharding.table_bytes))
        sizes: list[int] = []
        for chunks in batches:
            out.writelines(chunks.parts)
            sizes += chunks.sizes
        out.seek(0)
        out.write(sharding.build_table(coords, np.array(sizes, np.int64)))
        return None


@dataclass(frozen=True, eq=False)
class ZipTask(Task):
    """A zip whose members other tasks write."""

    members: Sequence[Task]
    comment: bytes = b""

    def portable(self) -> Task:
        return replace(self, members=[member.portable() for member in self.members])

    def fill(self, out: IO[bytes], scratch: Path, tick: Tick) -> Filled:
        readings: list[Reading] = []
        with zipfile.ZipFile(out, "w") as archive:
            archive.comment = self.comment
            for member in self.members:
                with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(scratch)) as spool:
                    readings += member.fill(spool, scratch, tick).readings
                    info = zipfile.ZipInfo(member.path)  # dated 1980, so the bytes never vary
                    info.create_system, info.external_attr = 3, 0o100644 << 16
                    info.file_size = spool.seek(0, 2)
                    spool.seek(0)
                    with archive.open(info, "w") as entry:
                        shutil.copyfileobj(spool, entry)
        return Filled(readings=readings)

    def write(self, location: Path, tick: Tick) -> Written:
        written, name = super().write(location, tick), location.name
        file = written.file
        directory = Directory(tree := FolderTree(location.parent), name, file.size)
        data = (member.offset for key, member in directory if not is_metadata(key))
        head = tree.read(name, 0, next(data, directory.start))  # the metadata comes first
        return written._replace(head=head, tail=tree.read(name, directory.start, file.size))
