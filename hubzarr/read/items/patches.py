"""Tiles of rows or windows, which fetch only the chunks that they touch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr import limits
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import as_ints, distinct
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read import values as value_ops
from hubzarr.read.columns import Cost, Extents, Region, blank_of
from hubzarr.read.items.base import Layer, last_axes
from hubzarr.read.items.frames import ArrayFrames, Boxes, Frames, Sizes, lengthened
from hubzarr.read.items.image_frames import ImageFrames
from hubzarr.read.picks import along
from hubzarr.read.table import Part
from hubzarr.read.values import Deferred, Held
from hubzarr.stores.needs import Need, preload
from hubzarr.stores.visit import Visit

Places = Mapping[str, tuple[Array, tuple[str, ...]]]
"""Static arrays with their dimensions, to be cut as the columns are."""


class Pieces(Layer, ABC):
    """Boxes of one size in each row or window. Subclasses say how many, and where."""

    def __init__(self, frames: Frames, size: Sizes, places: Places | None) -> None:
        """With ``places``, a piece also has those and its origin."""
        super().__init__(frames.items)
        self.frames, self.size = frames, {dim: size[dim] for dim in frames.dims}
        self.tiled, self._places = frozenset(size), places or {}
        self._origins = {} if places is None else {f"origin/{d}": d for d in frames.dims}
        self.added = [*self._origins, *self._places]
        # Arrays have as many pieces in every row. Images have a count each.
        self._each, self._firsts = 0, None
        if isinstance(frames, ArrayFrames):
            self._each = math.prod(self.counts(frames.lengths(np.zeros(1, np.int64)))[0].tolist())
            total = float(self._each * len(self.table))
        else:
            counts = self.counts(frames.lengths(np.arange(len(self.table))))
            self._firsts = np.append(0, np.cumsum(counts.prod(axis=1)))
            total = counts.prod(axis=1, dtype=float).sum()
        if total > limits.GRID_CHUNKS:
            raise UsageError("The patches are past the limit of 2**62. Choose larger ones.")

    @abstractmethod
    def counts(self, lengths: Ints) -> Ints:
        """For each frame of these lengths, numbers whose product is that of its pieces."""

    @abstractmethod
    def origins(self, wholes: Ints, numbers: Ints) -> Ints:
        """The first corner of each piece, given by its frame and its number in that."""

    def first_of(self, wholes: Ints) -> Ints:
        """The first piece of each row or window."""
        return wholes * self._each if self._firsts is None else self._firsts[wholes]

    def whole_of(self, ids: Ints) -> Ints:
        if self._firsts is None:
            return ids // max(self._each, 1)
        return np.searchsorted(self._firsts, ids, side="right") - 1

    def of(self, wholes: Runs) -> Runs:
        """The pieces of rows or windows in any order, which may repeat."""
        return self._all_of(wholes)

    def _all_of(self, wholes: Runs) -> Runs:
        return Runs.of(self.first_of(wholes.starts), self.first_of(wholes.stops))

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        columns = dict(self.below.columns)
        columns |= {name: self.frames.column(name, self.size) for name in self.frames.names}
        columns |= dict.fromkeys(self._origins, Column(np.dtype("i8"), (), (), "dense"))
        for name, (values, dims) in self._places.items():
            shape = tuple(self.size.get(d, n) for d, n in zip(dims, values.shape, strict=True))
            encoding = "nullable" if np.ma.isMaskedArray(values) else "dense"
            columns[name] = Column(values.dtype, shape, dims, encoding)
        return columns

    def row_of(self, ids: Ints) -> Ints:
        return self.below.row_of(self.whole_of(ids))

    def first_at(self, rows: Ints) -> Ints:
        return self.first_of(self.below.first_at(rows))

    def within(self, rows: Runs) -> Runs:
        return self._all_of(self.below.within(rows))

    def covered(self, ids: Runs) -> Runs:
        ends = self.whole_of(np.append(ids.starts[:1], ids.stops[-1:] - 1))
        return self.below.covered(Runs.of(ends[:1], ends[1:] + 1))

    def _per_frame(self, part: Part) -> float:
        if self._firsts is None:
            return max(self._each, 1)
        counts = np.diff(self._firsts[part.start : part.stop + 1])
        return float(counts.max(initial=1))

    def cost(self, part: Part, name: str) -> Cost:
        if name in self.frames.names:
            return self.frames.cost(part, name, self.size, self._per_frame(part))
        column = self.columns[name]
        own = math.prod(size or 1 for size in column.shape) * max(column.dtype.itemsize, 1)
        if name in self.added:
            return Cost(own, overfetch=0)
        if self._firsts is not None:
            return Cost()
        cost = self.below.cost(part, name)
        cost = replace(cost, overfetch=cost.decoded_bytes / self._per_frame(part))
        return cost if column.encoding == "csr" else replace(cost, row_bytes=own)

    def overhead(self, lengths: Ints, name: str) -> float:
        return 1

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        if name in self.added or self._firsts is not None:
            return self.cost(part, name).slab_bytes
        return self.below.touched_bytes(part, name, {**extents, **self.size})

    def _boxes(self, ids: Ints, region: Region) -> Boxes:
        wholes = self.whole_of(ids)
        return Boxes(wholes, self.origins(wholes, ids - self.first_of(wholes)), self.size, region)

    def _uncut(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.frames.names and name not in self.added]

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        if not len(ids):
            return []
        boxes = self._boxes(ids, region)
        needs = self.below.needs(distinct(boxes.wholes), self._uncut(names), visit, region)
        for name in filter(self.frames.names.__contains__, names):
            needs += self.frames.needs(name, boxes, visit)
        return needs

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        if not len(ids):
            return {name: value_ops.empty(self.columns[name], region) for name in names}
        boxes, shared = self._boxes(ids, region), visit.shared  # neighbours share their chunks
        wholes, order = np.unique(boxes.wholes, return_inverse=True)

        def read_column(name: str) -> Held:
            if name in self._origins:
                return boxes.origins[:, self.frames.dims.index(self._origins[name])].copy()
            if name in self._places:
                return self._cut_static(name, boxes)
            if name not in self.frames.names:
                return Deferred.of(self.below.read(wholes, [name], shared, region)[name]).at(order)
            preload(self.frames.needs(name, boxes, shared), shared)
            values: Any = self.frames.read(name, boxes, shared)
            is_stack = self._firsts is not None and self.columns[name].encoding != "image"
            return np.stack(values) if is_stack else values

        return dict(zip(names, gather(read_column, names), strict=True))

    def _cut_static(self, name: str, boxes: Boxes) -> Held:
        (values, dims), column = self._places[name], self.columns[name]
        own = [self.frames.dims.index(dim) for dim in self.size if dim in dims]
        _, firsts, order = np.unique(boxes.origins[:, own], True, True, axis=0)
        sides = {axis: n for dim, n in boxes.shape.items() for axis in last_axes(column, dim)}
        lengths, pieces = self.frames.lengths(boxes.wholes[:1])[0].tolist(), []
        for origin in boxes.origins[firsts].tolist():
            piece = values
            for dim, steps in boxes.region(origin, lengths).items():
                for axis in last_axes(column, dim):
                    piece = along(piece, axis, steps)
            pieces.append(lengthened(piece, sides, blank_of(values.dtype))[np.newaxis])
        return Deferred.of(value_ops.concatenate(pieces)).at(order.ravel())


class Patches(Pieces):
    """A regular grid over each frame, in C order of the dimensions."""

    def __init__(
        self, frames: Frames, size: Sizes, stride: Sizes, pads: bool, places: Places | None
    ) -> None:
        self._sides, self._strides = (
            np.array([by[d] for d in frames.dims]) for by in (size, stride)
        )
        self._pads = pads
        super().__init__(frames, size, places)
        self.noun = "patch"

    def counts(self, lengths: Ints) -> Ints:
        counts: Ints = np.maximum((lengths - self._sides) // self._strides + 1, 0)
        if self._pads:  # until the end is covered, or a stride has passed it
            covering = np.maximum(-((self._sides - lengths) // self._strides), 0) + 1
            counts = np.minimum(covering, -(-lengths // self._strides))
        return counts

    def origins(self, wholes: Ints, numbers: Ints) -> Ints:
        counts = self.counts(self.frames.lengths(wholes))
        cells = np.empty_like(counts)
        for axis in reversed(range(counts.shape[1])):
            numbers, cells[:, axis] = np.divmod(numbers, counts[:, axis])
        origins: Ints = cells * self._strides
        return origins

    def seams(self, part: Part) -> Ints | None:
        if not isinstance(self.frames, ImageFrames):
            return None
        rows = as_ints(range(part.start, part.stop + 1))
        firsts, grids = self.first_of(rows), self.counts(self.frames.lengths(rows[:-1])).tolist()
        inner = [
            first
            + math.prod(grid[1:])
            * self.frames.band_starts(row, self._sides[0], self._strides[0], grid[0])
            for row, first, grid in zip(rows.tolist(), firsts.tolist(), grids, strict=False)
        ]
        return np.unique(np.concatenate([firsts[[0, -1]], *inner]))
