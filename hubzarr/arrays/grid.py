"""Chunk grids, the names of their cells, and which cells a selection touches."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from hubzarr.arrays.dtypes import Array, Ints

Shape = tuple[int, ...]
Indices = range | Ints
"""Positions along one axis, ascending and distinct."""
Selection = Sequence[Indices]

_ONLY_DIGITS = str.maketrans("c./", "   ")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def as_ints(indices: Indices) -> Ints:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)
    return indices


def as_key(indices: Indices) -> slice | Ints:
    return (
        slice(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices
    )


def rank(indices: Indices, places: Ints) -> Ints:
    """How many of the indices are less than each place."""
    if isinstance(indices, range):
        return np.clip(-((indices.start - places) // indices.step), 0, len(indices))
    return np.searchsorted(indices, places)


def distinct(numbers: Ints) -> Ints:
    """``np.unique``, whose hashing takes many times longer on millions that are nearly in order."""
    ordered = np.sort(numbers, kind="stable")
    return ordered.compress(np.diff(ordered, prepend=ordered[:1] - 1) != 0)


def by_number(numbers: Ints) -> tuple[Ints, list[Ints]]:
    """The distinct numbers, ascending, and for each the positions that hold it."""
    order = np.argsort(numbers, kind="stable")
    found, starts = np.unique(numbers[order], return_index=True)
    return found, np.split(order, starts)[1:]


def spread(starts: Ints, lengths: Ints) -> Ints:
    """``arange(start, start + length)`` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def padded(values: Array, shape: Shape, fill: Any) -> Array:
    """Values at an array's edge, filled up to the shape of a whole chunk or patch."""
    if values.shape == shape:
        return values
    whole = np.full(shape, fill, values.dtype)
    if np.ma.isMaskedArray(values):
        whole = np.ma.MaskedArray(whole, np.ones(shape, bool))
    whole[tuple(map(slice, values.shape))] = values
    return whole


@cache
def scattered(count: int) -> Array:
    """Places from 0 to 1 for a sample, one in each of so many equal parts.

    Even steps might all hit the same tile or channel. Those of the golden ratio meet no period.
    """
    parts = np.arange(count)
    return np.asarray((parts + (0.5 + parts * (5**0.5 - 1) / 2) % 1) / count)


def outer_sum(terms: Sequence[Ints]) -> Ints:
    """Every sum of one element from each term, in C order."""
    total = np.zeros(1, np.int64)
    for term in terms:
        total = (total[:, None] + term).ravel()
    return total


@dataclass(frozen=True)
class Projection:
    """A selection along one axis, cut at chunk boundaries."""

    indices: Indices
    cells: Ints  # the chunks touched
    origins: Ints  # where each begins in the array
    bounds: Ints  # cell k serves indices[bounds[k]:bounds[k + 1]]
    whole: npt.NDArray[np.bool_]  # whether all that the cell holds of the array is selected

    def slices(self, k: int) -> tuple[slice | Ints, slice]:
        """What to take from cell ``k``, and where it goes in the result."""
        low, high, origin = int(self.bounds[k]), int(self.bounds[k + 1]), int(self.origins[k])
        first, last = int(self.indices[low]) - origin, int(self.indices[high - 1]) - origin
        if last - first == high - low - 1:
            return slice(first, last + 1), slice(low, high)
        return as_ints(self.indices[low:high]) - origin, slice(low, high)


@dataclass(frozen=True)
class Grid:
    """The cells that tile an array, numbered in C order."""

    shape: Shape
    steps: tuple[int | Shape, ...]  # per axis, one length or (rectilinear) each cell's

    @cached_property
    def counts(self) -> Shape:
        return tuple(
            ceil_div(size, step) if isinstance(step, int) else len(step)
            for size, step in zip(self.shape, self.steps, strict=True)
        )

    @cached_property
    def strides(self) -> Shape:
        return tuple(math.prod(self.counts[axis + 1 :]) for axis in range(len(self.shape)))

    @cached_property
    def cell(self) -> Shape:
        """The shape of a cell; the largest extents if cells differ."""
        return tuple(s if isinstance(s, int) else max(s, default=1) for s in self.steps)

    @cached_property
    def regular(self) -> bool:
        return all(isinstance(step, int) for step in self.steps)

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def coords(self, ids: Ints) -> Ints:
        """One row of grid coordinates for each cell number."""
        return ids[:, None] // np.array(self.strides, np.int64) % np.array(self.counts, np.int64)

    def ids(self, coords: Ints) -> Ints:
        return coords @ np.array(self.strides, np.int64)

    def along(self, axis: int, ids: Ints) -> Ints:
        """The cells in the order of their places on one axis."""
        return ids[np.argsort(self.coords(ids)[:, axis], kind="stable")] if self.shape else ids

    def cell_shape(self, cell: int) -> Shape:
        if self.regular:
            return self.cell
        axes = zip(self.steps, self.strides, self.counts, strict=True)
        return tuple(s if isinstance(s, int) else s[cell // stride % n] for s, stride, n in axes)

    @cached_property
    def _edges(self) -> dict[int, Ints]:
        """Where the cells of each rectilinear axis begin, and where the last one ends."""
        return {k: np.cumsum((0, *s)) for k, s in enumerate(self.steps) if isinstance(s, tuple)}

    def origins(self, axis: int, cells: Ints) -> Ints:
        step = self.steps[axis]
        return cells * step if isinstance(step, int) else self._edges[axis][cells]

    def boxes(self, ids: Ints) -> tuple[Ints, Ints]:
        """The low and the high corner of each cell, clipped to the array."""
        low, high = self.coords(ids), self.coords(ids) + 1
        for axis, size in enumerate(self.shape):
            low[:, axis] = np.minimum(self.origins(axis, low[:, axis]), size)
            high[:, axis] = np.minimum(self.origins(axis, high[:, axis]), size)
        return low, high

    def _cells_of(self, axis: int, indices: Ints) -> Ints:
        step = self.steps[axis]
        if isinstance(step, int):
            return indices // step
        return np.searchsorted(self._edges[axis][1:], indices, side="right")

    def count_touched(self, axis: int, indices: Indices) -> int:
        """The cells that ``indices`` reach into, without listing those of a range."""
        if not isinstance(indices, range):
            return int(np.count_nonzero(np.diff(self._cells_of(axis, indices)))) + 1
        first, last = self._cells_of(axis, np.array([indices[0], indices[-1]])).tolist()
        return min(int(last - first + 1), len(indices))

    def project(self, axis: int, indices: Indices) -> Projection:
        """Cut ``indices``, which must not be empty, at the boundaries of cells."""
        start, count = int(indices[0]), len(indices)
        if int(indices[-1]) - start == count - 1:
            first, last = self._cells_of(axis, np.array([start, start + count - 1]))
            cells = np.arange(first, last + 1, dtype=np.int64)
            origins = self.origins(axis, cells)
            starts = np.maximum(origins - start, 0)
        else:
            owners = self._cells_of(axis, as_ints(indices))
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            cells = owners[starts]
            origins = self.origins(axis, cells)
        bounds = np.append(starts, count)
        held = np.minimum(self.origins(axis, cells + 1), self.shape[axis]) - origins
        return Projection(indices, cells, origins, bounds, np.diff(bounds) == held)

    def touched(self, projections: Sequence[Projection]) -> Ints:
        return outer_sum([p.cells * s for p, s in zip(projections, self.strides, strict=True)])


def boxed(grid: Grid, ids: Ints, most_cells: int) -> Iterator[tuple[Ints, list[range]]]:
    """Cut cells, in their order, into batches whose bounding box is small and mostly wanted."""
    if not len(ids):
        return
    coords = grid.coords(ids)
    extent = math.prod((np.ptp(coords, axis=0) + 1).tolist())
    if len(ids) == 1 or extent <= min(most_cells, 4 * len(ids)):
        low, high = grid.boxes(ids)
        yield ids, list(map(range, low.min(axis=0).tolist(), high.max(axis=0).tolist()))
        return
    # Halve where the slowest-moving coordinate changes, so that the two boxes stay apart.
    changes = [np.flatnonzero(np.diff(column)) + 1 for column in coords.T]
    places = min((found for found in changes if len(found)), key=len)
    middle = int(places[np.abs(places - len(ids) // 2).argmin()])
    yield from boxed(grid, ids[:middle], most_cells)
    yield from boxed(grid, ids[middle:], most_cells)


def overlapping(grid: Grid, low: Ints, high: Ints) -> Ints:
    """The cells of a regular grid that any of these boxes reaches into, ascending."""
    cell = np.array(grid.cell, np.int64)
    filled = (high > low).all(axis=1)
    first, last = low[filled] // cell, (high[filled] - 1) // cell
    ids, box = np.zeros(len(first), np.int64), np.arange(len(first))
    for axis, stride in enumerate(grid.strides):
        counts = (last[:, axis] - first[:, axis] + 1)[box]
        ids = np.repeat(ids, counts) + spread(first[box, axis], counts) * stride
        box = np.repeat(box, counts)
    return np.unique(ids)


@dataclass(frozen=True)
class Keys:
    """How the cells of a grid are named in a store."""

    grid: Grid
    prefix: bool  # the default encoding of v3 puts "c" first
    separator: str

    def names(self, ids: Ints, folder: str = "") -> list[str]:
        fields = ["c"] * self.prefix + ["%d"] * len(self.grid.shape)
        pattern = folder.replace("%", "%%") + (self.separator.join(fields) or "0")
        if not self.grid.shape:
            return [pattern % ()] * len(ids)
        return [pattern % coords for coords in zip(*self.grid.coords(ids).T.tolist(), strict=True)]

    def name(self, cell: int) -> str:
        return self.names(np.array([cell]))[0]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        fields = ["c"] * self.prefix + ["(0|[1-9][0-9]{0,17})"] * len(self.grid.shape)
        return re.compile(re.escape(self.separator).join(fields) or "0")

    def parse(self, names: Sequence[str]) -> Ints:
        """Each name's cell: -1 if it is no chunk key, -2 if it lies outside the grid."""
        found = np.fromiter(map(bool, map(self.pattern.fullmatch, names)), bool, len(names))
        text = " ".join(itertools.compress(names, found.tolist())) if self.grid.shape else ""
        digits = np.fromstring(text.translate(_ONLY_DIGITS), np.int64, sep=" ")
        coords = digits.reshape(int(found.sum()), len(self.grid.shape))
        inside = (coords < np.array(self.grid.counts, np.int64)).all(axis=1)
        ids = np.full(len(names), -1, np.int64)
        ids[found] = np.where(inside, self.grid.ids(coords), -2)
        return ids
