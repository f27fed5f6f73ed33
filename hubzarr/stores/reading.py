"""Read a selection of an array into memory."""

import itertools
import math
import sys
import threading
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from hubzarr._common.memory import require_memory
from hubzarr._common.threads import CORES, Pool, gather, result_of
from hubzarr.arrays.codecs import Filler, FlatCodec, serializer
from hubzarr.arrays.documents import v3_array
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Projection, Selection, Shape, outer_sum, rank
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.errors import HubzarrError
from hubzarr.storage.tree import Blob, MemoryTree
from hubzarr.stores.cells import ListedBlobs
from hubzarr.stores.stored import FETCH_ATTEMPTS, StoredArray
from hubzarr.stores.visit import ONCE, Promise, Visit

_SMALL_CHUNK = 32 * 2**10
_MANY_CHUNKS = 100_000
_SPARSE = 100


class Readable(Protocol):
    """An array whose values can be read, whether it is stored already or only planned."""

    @property
    def label(self) -> str: ...

    @property
    def spec(self) -> ArraySpec: ...

    def require_codecs(self) -> None:
        """Raise ``DataError`` if this machine cannot decode the array."""

    def read(self, selection: Selection | None = None, visit: Visit = ONCE) -> Array:
        """Return the outer product of the selection (default: all) as a new C-ordered array."""


# The earliest read is decoded first, so that reads end one after another and the next requests go
# out meanwhile. With small chunks, a second thread loses more to the GIL than it wins.
_small_decoders, _large_decoders = Pool(1), Pool(CORES)


class ZarrArray(StoredArray):
    """A stored array that decodes."""

    @classmethod
    def in_memory(cls, label: str, values: Array) -> "ZarrArray":
        """An array of one uncompressed chunk."""
        shape, dtype = values.shape, values.dtype
        spec = parse_spec(v3_array(shape, dtype, shape, None, [serializer(dtype)]), label)
        assert isinstance(spec.codec, FlatCodec)
        data = spec.codec.encode(values)
        blobs = ListedBlobs({0: Blob(label, 0, len(data))} if values.size else {})
        return cls(label, spec, MemoryTree({label: data}), blobs)

    def read(self, selection: Selection | None = None, visit: Visit = ONCE) -> Array:
        spec = self.spec
        if selection is None:
            selection = [range(size) for size in spec.shape]
        shape = tuple(len(indices) for indices in selection)
        size = math.prod(filter(None, shape)) * spec.dtype.itemsize
        if all(shape) or size > sys.maxsize:  # past which NumPy refuses even an empty array
            require_memory(size, f"Reading {self.label}")
        if not all(shape):
            return np.empty(shape, spec.dtype)
        if math.prod(shape) > _MANY_CHUNKS and self._is_mostly_unwritten(selection):
            return self._read_sparse(selection, visit)
        axes = [spec.grid.project(axis, indices) for axis, indices in enumerate(selection)]
        cut = outer_sum([(~axis.whole).astype(np.int64) for axis in axes]) > 0
        target = _Result(spec, shape, axes, visit)
        self._load(spec.grid.touched(axes), np.flatnonzero(cut | visit.overlaps), visit, target)
        return target.out

    def _is_mostly_unwritten(self, selection: Selection) -> bool:
        chunks = math.prod(itertools.starmap(self.spec.grid.count_touched, enumerate(selection)))
        # Counting the chunks reads every shard's table, so only a vast selection is worth it.
        vast = chunks > _MANY_CHUNKS and chunks > _SPARSE * len(self.blobs.census[0])
        return vast and chunks > _SPARSE * len(self.census()[0])

    def _read_sparse(self, selection: Selection, visit: Visit) -> Array:
        """Visit only the chunks that exist."""
        spec = self.spec
        out = np.full([len(indices) for indices in selection], spec.fill, spec.dtype)
        starts, stops = spec.grid.boxes(self.census()[0])
        for axis, indices in enumerate(selection):
            starts[:, axis] = rank(indices, starts[:, axis])
            stops[:, axis] = rank(indices, stops[:, axis])

        def read_chunk(at: int) -> None:
            box = tuple(map(slice, starts[at].tolist(), stops[at].tolist()))
            out[box] = self.read([i[side] for i, side in zip(selection, box, strict=True)], visit)

        gather(read_chunk, np.flatnonzero((stops > starts).all(axis=1)).tolist(), self.tree.width)
        return out

    def touched(self, selection: Selection) -> Ints:
        """The chunks of a selection, unless it is too vast to list them."""
        size = math.prod(map(len, selection))
        if not size or (size > _MANY_CHUNKS and self._is_mostly_unwritten(selection)):
            return np.empty(0, np.int64)
        grid = self.spec.grid
        return grid.touched(list(itertools.starmap(grid.project, enumerate(selection))))

    def preload(self, ids: Ints, visit: Visit) -> None:
        """Bring chunks into the visit's cache in few requests."""
        self._load(ids, np.arange(len(ids)), visit, None)

    def _load(self, ids: Ints, shared: Ints, visit: Visit, target: "_Result | None") -> None:
        """Decode chunks into ``target``; those at the ``shared`` positions go through the cache."""
        self.require_codecs()
        mine: dict[int, Promise] = {}
        theirs: dict[int, Promise] = {}
        if visit.cache is not None:
            size = self.spec.chunk_bytes + 500
            for position, chunk in zip(shared.tolist(), ids[shared].tolist(), strict=True):
                future, claimed = visit.cache.claim((self.identity, chunk), size, visit.stamp)
                (mine if claimed else theirs)[position] = future
        wanted = np.delete(np.arange(len(ids)), list(theirs))
        absent = np.ones(len(ids), bool)
        decoders = _small_decoders if self.spec.chunk_bytes < _SMALL_CHUNK else _large_decoders
        failures: dict[int, Exception] = {}

        def deliver(asked: Ints, found: list[int], contents: list[Buffer]) -> None:
            absent[positions := asked[found]] = False

            def decode() -> dict[int, Exception]:
                visit.check()
                return self._decode(ids, positions.tolist(), contents, mine, target)

            failures.update(decoders.run(decode, visit.stamp))

        try:
            self.fetch(ids[wanted], partial(deliver, wanted), visit)
            for _ in range(FETCH_ATTEMPTS - 1):  # the damage may have been done on the way
                if len(again := np.array(sorted(failures), np.int64)):
                    failures.clear()
                    self.distrust(ids[again])
                    self.fetch(ids[again], partial(deliver, again), replace(visit, spool=None))
            if failures:
                raise self.damaged(int(ids[min(failures)]), failures[min(failures)])
        except BaseException as error:
            for future in mine.values():
                if not future.done():
                    future.set_exception(error)
            raise
        missing = wanted[absent[wanted]].tolist()
        for position in missing:
            if position in mine:
                mine[position].set_result(None)
        if target is not None:
            for position in missing:
                target.place(position, None)
            for position, future in theirs.items():
                target.place(position, result_of(future))

    def _decode(
        self,
        ids: Ints,
        positions: list[int],
        contents: list[Buffer],
        claims: dict[int, Promise],
        target: "_Result | None",
    ) -> dict[int, Exception]:
        """Returns what went wrong, by position."""
        codec, grid = self.spec.codec, self.spec.grid
        size, failures = self.spec.chunk_bytes, {}
        chunks = dict(zip(positions, contents, strict=True))
        if target is not None:
            for position in target.fill({p: data for p, data in chunks.items() if p not in claims}):
                del chunks[position]
        for position, data in chunks.items():
            try:
                values = codec.decode(data, grid.cell_shape(int(ids[position])))
                if target is not None:
                    target.place(position, values)
                if position in claims:
                    # An uncompressed chunk is a view, which would pin the whole range.
                    claims[position].set_result(values.copy() if len(data) >= size else values)
            except (HubzarrError, MemoryError):
                raise
            except Exception as error:  # codecs raise whatever they like
                failures[position] = error.with_traceback(None)
        return failures


class _Result:
    """The result of a read, and where in it each chunk goes."""

    def __init__(self, spec: ArraySpec, shape: Shape, axes: list[Projection], visit: Visit) -> None:
        self._spec, self._shape, self._axes = spec, shape, axes
        self._allocate = visit.empty
        self._out: Array | None = None
        self._allocating = threading.Lock()
        self._filler, self._offsets = self._shortcut()

    @property
    def out(self) -> Array:
        """Allocated when the first chunk is in hand, so that reads under way hold no memory."""
        if self._out is None:
            with self._allocating:
                if self._out is None:
                    self._out = self._allocate(self._shape, self._spec.dtype)
        return self._out

    def _shortcut(self) -> tuple[Filler | None, list[int]]:
        """Where whole chunks are contiguous in the result, they decode straight into it."""
        spec, shape = self._spec, self._shape
        long_axes = [axis for axis, size in enumerate(spec.chunks) if size > 1]
        inner = long_axes[0] + 1 if long_axes else len(shape)
        fits = spec.grid.regular and spec.chunks[inner:] == shape[inner:]
        if not fits or (fill := spec.codec.filler()) is None:
            return None, []
        short, offsets = [], []
        for axis, projection in enumerate(self._axes):
            short.append((np.diff(projection.bounds) != spec.chunks[axis]).astype(np.int64))
            step = math.prod(shape[axis + 1 :]) * spec.dtype.itemsize
            offsets.append(projection.bounds[:-1] * step)
        return fill, np.where(outer_sum(short) > 0, -1, outer_sum(offsets)).tolist()

    def fill(self, chunks: dict[int, Buffer]) -> list[int]:
        """Decode those of the chunks that can take the shortcut, and give their positions."""
        if self._filler is None:
            return []
        offsets, size = self._offsets, self._spec.chunk_bytes
        positions = [position for position in chunks if offsets[position] >= 0]
        memory = self.out.reshape(-1).view("u1").data
        places = [memory[(at := offsets[position]) : at + size] for position in positions]
        try:
            self._filler([*map(chunks.__getitem__, positions)], places)
        except Exception:  # the long way finds which chunk is at fault
            return []
        return positions

    def place(self, position: int, values: Array | None) -> None:
        # The ellipsis keeps a 0-d result an array.
        box: list[Any] = [...]
        target: list[Any] = [...]
        picks = []
        for axis in reversed(range(len(self._axes))):
            position, cell = divmod(position, len(self._axes[axis].cells))
            source, place = self._axes[axis].slices(cell)
            if not isinstance(source, slice):
                picks.append((source, axis))
            box.insert(0, source if isinstance(source, slice) else slice(None))
            target.insert(0, place)
        if values is None:
            self.out[tuple(target)] = self._spec.fill
            return
        values = values[tuple(box)]
        for pick in picks:
            values = values.take(*pick)
        self.out[tuple(target)] = values
