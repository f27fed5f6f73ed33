"""An array as it will be, made of the arrays that supply its values."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr._common.memory import transient
from hubzarr._common.threads import CORES, Pool
from hubzarr.arrays import steps
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Grid, Indices, Selection, Shape, as_ints, overlapping
from hubzarr.arrays.keeping import can_encode
from hubzarr.arrays.moves import Moves
from hubzarr.arrays.spec import ArraySpec
from hubzarr.storage.hashes import File
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.visit import ONCE, Visit
from hubzarr.write import encoding

_COPY_BYTES = {False: 2 * 2**20, True: 32 * 2**20}  # at a time: in the CPU's cache, or in flight
_COPY_CHUNKS = 2048
_DEAR_CHUNK_BYTES = 2**20

# A preview asks all stores at once, and reckons only with the size of our chunks.
_dear_readers = Pool(CORES)


class Encoded(NamedTuple):
    """Consecutive chunks: the size of each, and their bytes in any number of parts."""

    sizes: Sequence[int]
    parts: Sequence[Buffer]
    values: Sequence[Array] = ()  # of all of them, if they are still at hand

    def apart(self) -> Sequence[Buffer | Array]:
        """Each chunk, as its values if that saves decoding it."""
        if len(self.parts) == len(self.sizes):
            return self.values or self.parts
        whole = memoryview(self.parts[0] if len(self.parts) == 1 else b"".join(self.parts))
        ends = itertools.accumulate(self.sizes, initial=0)
        return [whole[start:stop] for start, stop in itertools.pairwise(ends)]


@dataclass(frozen=True)
class Segment:
    """A stored array that supplies some of the rows."""

    source: ZarrArray
    copy: bool  # whether its stored chunks are valid as they are, but for a checksum
    rows: Moves | None = None  # where its rows go; None if it is the whole array
    convert: Callable[[Array], Array] | None = None
    rewritten: ZarrArray | None = None  # if the source is in the repo: it, less the kept shards

    @property
    def unwritten(self) -> ZarrArray:
        return self.rewritten or self.source


class Kept(NamedTuple):
    """The shards in the repo that stay as they are, and so fix the shape of the rest."""

    counts: Shape  # of the chunks in a shard
    files: Mapping[Shape, File | None]  # by their coordinates; None for one that is empty


@dataclass(frozen=True, eq=False)
class DraftArray:
    """An array in v3, as yet without shards, that reads from its segments."""

    label: str
    spec: ArraySpec
    segments: Sequence[Segment]
    reason: str | None = None  # why it is encoded anew
    axis: int = 0  # of its rows, if it has any
    kept: Kept | None = None
    _expected: Memo[int] = field(default_factory=Memo, init=False, repr=False)

    def require_codecs(self) -> None:
        for segment in self.segments:
            segment.source.require_codecs()

    def read(self, selection: Selection | None = None, visit: Visit = ONCE) -> Array:
        wanted = [range(size) for size in self.spec.shape] if selection is None else list(selection)
        if self._source_chunks == self.spec.chunks:
            return self._read(wanted, visit)
        # A cache is sized for our chunks, and the source's may be far longer.
        read = partial(self._read, wanted, Visit(transient=visit.transient))
        is_dear = self.segments[-1].source.spec.chunk_bytes > _DEAR_CHUNK_BYTES
        return _dear_readers.run(read) if is_dear and not visit.transient else read()

    def _read(self, wanted: Sequence[Indices], visit: Visit) -> Array:
        if (whole := self.segments[0]).rows is None:
            values = whole.source.read(wanted, visit)
            return whole.convert(values) if whole.convert else values
        allocate = transient if visit.transient else np.empty
        out, rows = allocate([*map(len, wanted)], self.spec.dtype), as_ints(wanted[self.axis])
        for segment in self.segments:
            assert segment.rows is not None
            at, here, _, shift = segment.rows.inverse.cut(rows, rows + 1)
            order = np.argsort(here + shift)
            local: list[Indices] = [*wanted]
            local[self.axis] = (here + shift)[order]
            values = segment.source.read(local, visit)
            if values.size:
                values = segment.convert(values) if segment.convert else values
                out[(slice(None),) * self.axis + (at[order],)] = values
        return out

    def _added_bytes(self, segment: Segment) -> int:
        """What each of a segment's chunks grows by, if it lacks the checksum that ours have."""
        lacks = self.spec.codec.checksummed and not segment.source.spec.codec.checksummed
        return steps.CRC_BYTES if lacks else 0

    def used(self, segment: Segment) -> tuple[Ints, Ints]:
        """The stored chunks of a segment that the ones to write are made from, and their sizes."""
        ids, sizes = segment.unwritten.census()
        if segment.rows is None:
            return ids, sizes
        needed = np.isin(ids, self._needed(segment, self.ids))
        return ids[needed], sizes[needed]

    @cached_property
    def stored_bytes(self) -> int:
        """The size of the sources' chunks, which is an estimate if they are encoded anew."""
        total = 0
        for segment in self.segments:
            ids, sizes = self.used(segment)
            sizes = sizes + self._added_bytes(segment)
            if segment.rows is not None:  # a chunk counts by the share of its rows that is taken
                low, high = (ends[:, self.axis] for ends in segment.source.spec.grid.boxes(ids))
                chunk, start, stop, _ = segment.rows.cut(low, high)
                sizes = sizes[chunk] * ((stop - start) / (high - low)[chunk])
            total += int(sizes.sum())
        return total

    @cached_property
    def ids(self) -> Ints:
        """The chunks to write: those that hold anything which a source has stored."""
        found, grid = [], self.spec.grid
        for segment in self.segments:
            source, ids = segment.source.spec, segment.unwritten.census()[0]
            if source.grid == grid and segment.rows is None and not segment.convert:
                return ids
            low, high = source.grid.boxes(ids)
            if segment.convert or not same_bits(source.fill, self.spec.fill):
                # What it leaves unwritten does not read as our fill value.
                high = np.array([source.shape], np.int64)
                low = np.zeros_like(high)
            if segment.rows is not None:
                low, high = segment.rows.boxes(low, high, self.axis)
            found.append(overlapping(grid, low, high))
        ids = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
        if self.kept is None or not self.kept.files:
            return ids
        shards = Grid(grid.counts, self.kept.counts)
        cells = shards.ids(grid.coords(ids) // np.array(self.kept.counts, np.int64))
        return ids[~np.isin(cells, shards.ids(np.array([*self.kept.files], np.int64)))]

    def _needed(self, segment: Segment, ids: Ints) -> Ints:
        """The chunks of a segment's source that these chunks are made from."""
        source = segment.source.spec
        if source.grid == self.spec.grid and segment.rows is None:
            return ids
        if not source.grid.regular:
            return segment.source.census()[0]
        low, high = self.spec.grid.boxes(ids)
        if segment.rows is not None:
            low, high = segment.rows.inverse.boxes(low, high, self.axis)
        return overlapping(source.grid, low, high)

    def subset(self, ids: Ints) -> "DraftArray":
        """An array that can make these chunks, and pickles small."""
        needed = ((segment, self._needed(segment, ids)) for segment in self.segments)
        segments = [
            replace(s, source=s.source.subset(chunks), rewritten=None) for s, chunks in needed
        ]
        return replace(self, segments=segments, kept=None)

    def copies(self, ids: Ints) -> list[tuple[Segment | None, Ints, Ints]]:
        """Cut chunks into runs: the segment that each is copied from, if any, and its ids there."""
        if (whole := self.segments[0]).rows is None:
            return [(whole if whole.copy else None, ids, ids)]
        grid, step = self.spec.grid, self.spec.chunks[self.axis]
        low, high = (corner[:, self.axis] for corner in grid.boxes(ids))
        owner, coords = np.full(len(ids), -1), grid.coords(ids)
        for number, segment in enumerate(self.segments):
            if segment.copy and segment.rows is not None:
                at, start, stop, shift = segment.rows.inverse.cut(low, high)
                end = np.minimum(start + shift + step, segment.source.spec.shape[self.axis])
                same = (stop - start == (high - low)[at]) & (shift % step == 0)
                same &= stop + shift == end  # or rows that are not taken would come along
                owner[at[same]] = number
                coords[at[same], self.axis] += shift[same] // step
        runs: list[tuple[Segment | None, Ints, Ints]] = []
        for run in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(owner)) + 1):
            if owner[run[0]] < 0:
                runs.append((None, ids[run], ids[run]))
                continue
            segment = self.segments[owner[run[0]]]
            runs.append((segment, ids[run], segment.source.spec.grid.ids(coords[run])))
        return runs

    def known_sizes(self, ids: Ints) -> Ints | None:
        """The stored size of each chunk, if all of them are copied."""
        runs = self.copies(ids)
        sizes = [s.unwritten.sizes(there) + self._added_bytes(s) for s, _, there in runs if s]
        return np.concatenate(sizes) if len(sizes) == len(runs) else None

    def encoded(self, ids: Ints, scratch: Path) -> Iterator[Encoded]:
        """The stored bytes of these chunks, in their order, a batch at a time."""
        for segment, here, there in self.copies(ids):
            if segment is None:
                yield from self._encoded_anew(here, scratch)
                continue
            added = self._added_bytes(segment)
            for chunks in copied_chunks(segment.unwritten, there):
                parts = _with_checksums(chunks) if added else chunks
                # Many chunks are written faster as one; a lone chunk may be too large to copy.
                joined = [b"".join(parts)] if len(chunks) > 1 else parts
                yield Encoded([len(chunk) + added for chunk in chunks], joined)

    def _encoded_anew(self, ids: Ints, scratch: Path) -> Iterator[Encoded]:
        chunks = encoding.encode(self, ids, self._source_chunks, self.axis)
        for ready in encoding.in_order(chunks, scratch):
            values = [each.values for each in ready if each.values is not None]
            yield Encoded([len(each.data) for each in ready], [each.data for each in ready], values)

    @property
    def _source_chunks(self) -> Shape:
        return self.segments[-1].source.spec.chunks

    def _keeps_its_size(self) -> bool:
        """Whether the sources' sizes will do, since they too are compressed without loss."""

        def is_alike(source: ArraySpec) -> bool:
            compressed = self.stored_bytes < self.spec.nbytes and can_encode(source.codec)
            return compressed and encoding.is_dear_to_sample(self.spec, source.chunks)

        alike = all(segment.copy or is_alike(segment.source.spec) for segment in self.segments)
        return alike and can_encode(self.spec.codec)

    def expected_bytes(self) -> int:
        """The size of the chunks to write. Of those that are encoded anew, a sample is."""

        def estimate() -> int:
            if self._keeps_its_size() or not len(self.ids):
                return self.stored_bytes
            runs = self.copies(self.ids)
            anew = np.concatenate([self.ids[:0], *(ids for s, ids, _ in runs if s is None)])
            copied = (s.unwritten.sizes(there) + self._added_bytes(s) for s, _, there in runs if s)
            return int(sum(map(np.sum, copied))) + encoding.estimate(
                self, anew, self._source_chunks
            )

        return self._expected.get(None, estimate)


def same_bits(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and not differing(first, second).any()


def _with_checksums(chunks: list[Buffer]) -> list[Buffer]:
    parts = chunks * 2
    parts[::2], parts[1::2] = chunks, map(steps.crc32c, chunks)
    return parts


def copied_chunks(source: ZarrArray, ids: Ints) -> Iterator[list[Buffer]]:
    by_bytes = np.cumsum(source.sizes(ids)) // _COPY_BYTES[source.tree.remote]
    batches = by_bytes + np.arange(len(ids)) // _COPY_CHUNKS
    check = source.spec.codec.checker(source.spec.chunks)
    for batch in np.split(ids, np.flatnonzero(np.diff(batches)) + 1):
        chunks = []
        for position, data in enumerate(source.encoded(batch)):
            try:
                if data is None:
                    raise ValueError("it has vanished since the store was opened")
                if source.spec.grid.regular:  # others are only measured, which decodes them
                    check(data)
            except MemoryError:
                raise
            except Exception as error:  # codecs raise whatever they like
                raise source.damaged(int(batch[position]), error) from None
            chunks.append(data)
        yield chunks
