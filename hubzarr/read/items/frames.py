"""What patches are cut from: arrays that have one shape in every row, or images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Indices, padded
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.agreement.labels import UNNAMED
from hubzarr.indexing.schema import Column
from hubzarr.read import values as value_ops
from hubzarr.read.columns import Cost, Region
from hubzarr.read.items.base import Items, last_axes
from hubzarr.read.table import Part
from hubzarr.read.values import Values
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit

Sizes = Mapping[str, int]


class Frames(ABC):
    """The rows or windows that are cut, and the columns that have any of the cut dimensions."""

    def __init__(self, items: Items, names: Sequence[str], dims: Sequence[str]) -> None:
        self.items, columns = items, items.columns
        row_dim = items.table.split.row_dim
        skip = {
            name: items.noun == "window" and columns[name].dims[:1] == (row_dim,) for name in names
        }
        known = list(dict.fromkeys(d for name in names for d in columns[name].dims[skip[name] :]))
        if unknown := [dim for dim in dims if dim not in known]:
            raise UnknownNameError(
                f"No column has the dimension {unknown[0]!r} within a row. "
                f"They have {listed(known)}."
            )
        self.dims = [dim for dim in known if dim in dims]
        self.names = [name for name in names if {*dims} & {*columns[name].dims}]

    @abstractmethod
    def lengths(self, wholes: Ints) -> Ints:
        """For each row or window, its length along each of the dimensions."""

    def dims_of(self, name: str, whole: int) -> tuple[str, ...]:
        return self.items.columns[name].dims

    def column(self, name: str, size: Sizes) -> Column:
        column = self.items.columns[name]
        sides = zip(column.dims, column.shape, strict=True)
        return column._replace(shape=tuple(size.get(dim, length) for dim, length in sides))

    @abstractmethod
    def cost(self, part: Part, name: str, size: Sizes, each: float) -> Cost:
        """That of a patch, where a frame has ``each`` of them."""

    @abstractmethod
    def needs(self, name: str, boxes: "Boxes", visit: Visit) -> list[Need]: ...

    @abstractmethod
    def read(self, name: str, boxes: "Boxes", visit: Visit) -> Values: ...


class Boxes:
    """Where some patches lie, and the region that is wanted of each."""

    def __init__(self, wholes: Ints, origins: Ints, size: Sizes, region: Region) -> None:
        self.wholes, self.origins, self.size, self._region = wholes, origins, size, region
        self._inner = {dim: region.get(dim, range(length)) for dim, length in size.items()}
        self.shape = {dim: len(steps) for dim, steps in self._inner.items()}

    def region(self, origin: Sequence[int], lengths: Sequence[int]) -> Region:
        """What a patch takes of its frame. It is short where the patch hangs over the edge."""
        region = dict(self._region)
        for (dim, inner), start, length in zip(self._inner.items(), origin, lengths, strict=True):
            steps: Indices
            if isinstance(inner, range):
                steps = range(start + inner.start, min(start + inner.stop, length), inner.step)
            else:
                steps = start + inner[start + inner < length]
            region[dim] = steps
        return region


def lengthened(values: Array, sides: Mapping[int, int], blank: Any) -> Array:
    """Pad some axes to these lengths."""
    shape = list(values.shape)
    for axis, length in sides.items():
        shape[axis] = length
    return padded(values, (*shape,), blank)


class ArrayFrames(Frames):
    """Every row has the same lengths, so one call reads a place in many rows."""

    def __init__(self, items: Items, names: Sequence[str], dims: Sequence[str]) -> None:
        super().__init__(items, names, dims)
        # The "dim_1" of an action is not that of a camera, which has "dim_2" as well.
        own = {name: items.columns[name] for name in self.names}
        sides = {name: dict(zip(c.dims, c.shape, strict=True)) for name, c in own.items()}
        if full := next((each for each in sides.values() if {*dims} <= {*each}), None):
            self.names = [name for name in sides if not _is_namesake(sides[name], full, dims)]
        lengths: dict[str, int] = {}
        for name in self.names:
            column = items.columns[name]
            if column.encoding == "csr":
                raise UsageError(
                    f"{name!r} is sparse and cannot be tiled. Use select_columns() first."
                )
            for dim, length in zip(column.dims, column.shape, strict=True):
                if dim in dims and lengths.setdefault(dim, length or 0) != length:
                    raise UsageError(
                        f"The dimension {dim!r} is {length} long in {name!r} but {lengths[dim]} in "
                        "another column. Choose columns of one size with select_columns() first."
                    )
        self.shape = [lengths[dim] for dim in self.dims]

    def lengths(self, wholes: Ints) -> Ints:
        return np.broadcast_to(self.shape, (len(wholes), len(self.shape)))

    def cost(self, part: Part, name: str, size: Sizes, each: float) -> Cost:
        cost, column = self.items.cost(part, name), self.column(name, size)
        own = math.prod(length or 1 for length in column.shape) * max(column.dtype.itemsize, 1)
        slab_bytes = self.items.touched_bytes(part, name, size)
        decoded = min(cost.decoded_bytes / each, slab_bytes)
        return Cost(own + cost.row_bytes / each, cost.chunk_rows, slab_bytes, decoded)

    def _places(self, name: str, boxes: Boxes) -> Iterator[tuple[Ints, Region]]:
        """Patches that one call reads: at one place in many frames, or in a strip of one."""
        origins, last = boxes.origins, self.dims[-1]
        order, side = np.lexsort(origins.T), boxes.size[last]
        moves = np.flatnonzero(np.diff(origins[order], axis=0).any(axis=1)) + 1
        steps = np.diff(np.column_stack([boxes.wholes, origins]), axis=0)
        ends = np.flatnonzero(
            steps[:, :-1].any(axis=1) | (steps[:, -1] > side) | (steps[:, -1] < 1)
        )
        has_last = self.items.columns[name].dims.count(last) == 1 and boxes.shape[last] == side
        in_strips = has_last and len(ends) < len(moves)
        groups = np.split(np.arange(len(order)), ends + 1) if in_strips else np.split(order, moves)
        for at in groups:
            region = boxes.region(origins[at[0]].tolist(), self.shape)
            if in_strips:
                stop = min(int(origins[at[-1], -1]) + side, self.shape[-1])
                region = {**region, last: range(int(origins[at[0], -1]), stop)}
            yield at, region

    def needs(self, name: str, boxes: Boxes, visit: Visit) -> list[Need]:
        return [
            need
            for at, region in self._places(name, boxes)
            for need in self.items.needs(_distinct(boxes.wholes[at])[0], [name], visit, region)
        ]

    def read(self, name: str, boxes: Boxes, visit: Visit) -> Values:
        column, whole = self.items.columns[name], None
        sides = {axis: n for dim, n in boxes.shape.items() for axis in last_axes(column, dim)}
        for at, region in self._places(name, boxes):
            wholes, own = boxes.wholes[at], sides
            shifts = boxes.origins[at, -1] - boxes.origins[at[0], -1]  # not 0 in a strip
            if shifts[-1]:
                (axis,), wholes = last_axes(column, self.dims[-1]), wholes[:1]
                own = {**sides, axis: sides[axis] + shifts[-1]}
            ids, order = _distinct(wholes)
            values = value_ops.take(self.items.read(ids, [name], visit, region)[name], order)
            patches = value_ops.dense(values)
            if any(patches.shape[axis] != length for axis, length in own.items()):
                patches = self._padded(name, patches, wholes, own)
            if shifts[-1]:
                steps = shifts[:, None] + np.arange(sides[axis])
                patches = np.moveaxis(patches[0].take(steps, axis), axis - 1, 0)
            if whole is None:
                empty = np.ma.masked_all if np.ma.isMaskedArray(patches) else np.empty
                whole = empty((len(boxes.wholes), *patches.shape[1:]), patches.dtype)
            whole[at] = patches
        assert whole is not None
        return whole

    def _padded(self, name: str, patches: Array, wholes: Ints, sides: Mapping[int, int]) -> Array:
        """Each store has a fill value of its own."""
        rows, parts = self.items.row_of(wholes), []
        for part in self.items.table.parts(Runs.from_ids(np.unique(rows))):
            inside = (part.start <= rows) & (rows < part.stop)
            parts.append(lengthened(patches[inside], sides, self.items.blank(part, name)))
        return value_ops.dense(value_ops.concatenate(parts))


def _is_namesake(sides: Mapping[str, Any], full: Mapping[str, Any], dims: Sequence[str]) -> bool:
    shared = [dim for dim in dims if dim in sides]
    differs = all(UNNAMED.fullmatch(dim) and sides[dim] != full[dim] for dim in shared)
    return differs and len(shared) < len(dims)


def _distinct(wholes: Ints) -> tuple[Ints, slice | Ints]:
    """Two crops of one row may lie at the same place."""
    if len(wholes) == 1 or (np.diff(wholes) > 0).all():
        return wholes, slice(0, len(wholes))
    return np.unique(wholes, return_inverse=True)
