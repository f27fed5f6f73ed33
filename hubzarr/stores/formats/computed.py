"""An array whose values another library supplies, a box at a time."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.text import without_secrets
from hubzarr.arrays import dtypes
from hubzarr.arrays.codecs import ChunkCodec, NonStandardError
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Selection, Shape, as_ints, overlapping
from hubzarr.arrays.spec import ArraySpec
from hubzarr.errors import DataError, HubzarrError
from hubzarr.storage.tree import MemoryTree
from hubzarr.stores.cells import KeyedBlobs
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.visit import ONCE, Visit

Box = tuple[slice, ...]

_SLAB_BYTES = 2**20


@contextmanager
def reading(
    label: str, way_out: str = "If it is damaged or cut short, restore it"
) -> Iterator[None]:
    """Turn whatever another library raises into a clear error."""
    try:
        yield
    except (HubzarrError, MemoryError):
        raise
    except Exception as error:
        cause = without_secrets(f"{type(error).__name__}: {error}")
        raise DataError(f"Cannot read {label} ({cause}). {way_out}.") from None


class Values(ABC):
    """What supplies an array's values. It pickles, since Dask workers read through it."""

    @abstractmethod
    def read(self, box: Box) -> Array:
        """The values in a box that lies inside the array."""

    def within(self, box: Box) -> "Values":
        """Values that serve at least this box, and pickle small."""
        return self


@dataclass(frozen=True, eq=False)
class Sliced(Values):
    """Anything that slices as NumPy does: the part of an array that starts at ``corner``."""

    array: Any
    corner: Shape

    @classmethod
    def of(cls, array: Any) -> Self:
        return cls(array, (0,) * len(array.shape))

    def _part(self, box: Box) -> Any:
        sides = zip(box, self.corner, strict=True)
        return self.array[(*(slice(s.start - at, s.stop - at) for s, at in sides), ...)]

    def read(self, box: Box) -> Array:
        part = self._part(box)
        # Dask may be importing it on another thread, and then it has no futures yet.
        futures_of = getattr(sys.modules.get("distributed"), "futures_of", None)
        if hasattr(part, "compute") and not (futures_of and futures_of(part)):
            part = part.compute(scheduler="synchronous")  # this is one task of many already
        return np.array(part)

    def within(self, box: Box) -> Values:
        return replace(self, array=self._part(box), corner=tuple(side.start for side in box))


@dataclass(frozen=True, eq=False)
class EndToEnd(Values):
    """Arrays that follow each other along one axis."""

    parts: Sequence[tuple[int, ZarrArray]]  # each with where it starts
    axis: int = 0

    def _cut(self, box: Box) -> Iterator[tuple[int, ZarrArray, Box]]:
        side = box[self.axis]
        for at, part in self.parts:
            if at < side.stop and side.start < at + (count := part.spec.shape[self.axis]):
                own = slice(max(side.start - at, 0), min(side.stop - at, count))
                yield at, part, (*box[: self.axis], own, *box[self.axis + 1 :])

    def read(self, box: Box) -> Array:
        pieces = [read_box(part, own) for _, part, own in self._cut(box)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, self.axis)

    def within(self, box: Box) -> Values:
        return replace(self, parts=[(at, part_of(part, own)) for at, part, own in self._cut(box)])


def read_box(array: ZarrArray, box: Box) -> Array:
    return array.read([range(side.start, side.stop) for side in box])


def part_of(array: ZarrArray, box: Box) -> ZarrArray:
    """An array that serves at least this box, and pickles small."""
    corners = np.array([(side.start, side.stop) for side in box], np.int64).reshape(1, -1, 2)
    return array.subset(overlapping(array.spec.grid, corners[..., 0], corners[..., 1]))


@dataclass(frozen=True)
class _NoCodec(ChunkCodec):
    """Stands where there are no stored chunks to copy, and says why."""

    reason: str

    def decode(self, data: Buffer, shape: Shape) -> Array:
        raise NonStandardError(self.reason)

    def require(self) -> None:
        pass

    def standard(self) -> list[Json]:
        raise NonStandardError(self.reason)


class ComputedArray(ZarrArray):
    """Its chunks are only the boxes in which it is best read, at their decoded sizes."""

    def __init__(
        self,
        label: str,
        spec: ArraySpec,
        values: Values,
        reason: str,
        chunked: bool,
        ids: Ints | None = None,
    ) -> None:
        """``reason`` says why it cannot be copied, and ``ids`` which chunks were ever written."""
        ids = np.arange(spec.grid.size) if ids is None else ids
        tree = MemoryTree({})
        cells = KeyedBlobs(tree, "", spec.keys, ids, np.broadcast_to(spec.chunk_bytes, len(ids)))
        super().__init__(label, replace(spec, codec=_NoCodec(reason)), tree, cells)
        self.values, self.reason, self.chunked = values, reason, chunked

    def subset(self, ids: Ints) -> Self:
        low, high = self.spec.grid.boxes(ids)
        box = tuple(slice(0, 0) for _ in self.spec.shape)
        if len(ids):
            box = tuple(map(slice, low.min(axis=0).tolist(), high.max(axis=0).tolist()))
        values = self.values.within(box)
        return type(self)(self.label, self.spec, values, self.reason, self.chunked, ids)

    def read(self, selection: Selection | None = None, visit: Visit = ONCE) -> Array:
        spec = self.spec
        wanted = [range(size) for size in spec.shape] if selection is None else [*selection]
        if not all(shape := tuple(map(len, wanted))):
            return np.empty(shape, spec.dtype)
        box = tuple(slice(int(side[0]), int(side[-1]) + 1) for side in wanted)
        gaps = [axis for axis, side in enumerate(box) if side.stop - side.start > shape[axis]]
        for axis in gaps:  # what lies between scattered indices may be most of the array
            if len(bounds := spec.grid.project(axis, wanted[axis]).bounds) > 2:
                pieces = np.split(as_ints(wanted[axis]), bounds[1:-1])
                parts = [self.read([*wanted[:axis], p, *wanted[axis + 1 :]]) for p in pieces]
                return np.concatenate(parts, axis)
        with reading(self.label):
            values = np.asarray(self.values.read(box), spec.dtype, order="C")
        for axis in gaps:
            values = values.take(as_ints(wanted[axis]) - box[axis].start, axis)
        return values


def slabs(shape: Shape, dtype: DType) -> Shape:
    """Chunks for an array that has none: runs of its values in C order."""
    lengths = [max(size, 1) for size in shape]
    for axis, size in enumerate(lengths):
        step = math.prod(lengths[axis + 1 :]) * dtypes.item_bytes(dtype)
        lengths[axis] = min(max(_SLAB_BYTES // step, 1), size)
    return tuple(lengths)
