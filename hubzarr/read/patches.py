"""Tiles of rows or windows, which fetch only the chunks that they touch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr import limits
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read.alignment import Overlay, itself, overlay
from hubzarr.read.columns import Cost, Dense, Region, chunks_touched
from hubzarr.read.images import LazyImage, array_of
from hubzarr.read.items import Items
from hubzarr.read.table import Part
from hubzarr.read.values import Block, Values, concatenate, objects, take
from hubzarr.stores.needs import Need, preload
from hubzarr.stores.visit import ONCE, Visit

_BANDS_BETWEEN_SEAMS = 4  # where patches straddle chunks, each seam has a band fetched twice


def _require_countable(patches: int) -> None:
    if patches > limits.GRID_CHUNKS:
        raise UsageError("The patches are past the limit of 2**62. Choose larger ones.")


class Patches(Items):
    """Patches come in C order of their dimensions, and none hangs over an edge."""

    noun = "patch"

    def __init__(
        self, whole: Items, names: Sequence[str], size: Mapping[str, int], stride: Mapping[str, int]
    ) -> None:
        super().__init__(whole.table)
        self.whole, self.span, self.stride = whole, whole.span, stride
        schema = self.table.schema
        dims = list(dict.fromkeys(dim for name in names for dim in schema[name].dims))
        if unknown := [dim for dim in size if dim not in dims]:
            raise UnknownNameError(
                f"No column has the dimension {unknown[0]!r} within a row. "
                f"They have {listed(dims)}."
            )
        self.size = {dim: size[dim] for dim in dims if dim in size}
        self.tiled = [name for name in names if self.size.keys() & set(schema[name].dims)]

    def first_of(self, wholes: Ints) -> Ints:
        """The first patch of each row or window."""
        raise NotImplementedError

    def whole_of(self, ids: Ints) -> Ints:
        raise NotImplementedError

    def _counts(self, lengths: Mapping[str, int]) -> list[int]:
        return [max((lengths[d] - size) // self.stride[d] + 1, 0) for d, size in self.size.items()]

    def _region(self, counts: Sequence[int], number: int) -> Mapping[str, range]:
        cells = zip(self.size, np.unravel_index(number, counts), strict=True)
        starts = {dim: int(cell) * self.stride[dim] for dim, cell in cells}
        return {dim: range(start, start + self.size[dim]) for dim, start in starts.items()}

    def _too_large(self, lengths: object) -> UsageError:
        return UsageError(f"No patch of {self.size} fits into {lengths}. Choose a smaller one.")

    def of(self, wholes: Runs) -> Runs:
        return Runs.of(self.first_of(wholes.starts), self.first_of(wholes.stops))

    def column(self, name: str) -> Column:
        column = self.whole.column(name)
        sizes = zip(column.dims, column.shape, strict=True)
        return column._replace(shape=tuple(self.size.get(dim, size) for dim, size in sizes))

    def row_of(self, ids: Ints) -> Ints:
        return self.whole.row_of(self.whole_of(ids))

    def first_at(self, rows: Ints) -> Ints:
        return self.first_of(self.whole.first_at(rows))

    def within(self, rows: Runs) -> Runs:
        return self.of(self.whole.within(rows))

    def covered(self, ids: Runs) -> Runs:
        ends = self.whole_of(np.append(ids.starts[:1], ids.stops[-1:] - 1))
        return self.whole.covered(Runs.of(ends[:1], ends[1:] + 1))

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit) -> list[Need]:
        wholes = self.whole_of(ids)
        numbers = ids - self.first_of(wholes)
        needs = self.whole.needs(
            np.unique(wholes), [n for n in names if n not in self.tiled], visit
        )
        for name in filter(self.tiled.__contains__, names):
            needs += self._tiled_needs(name, wholes, numbers, visit)
        return needs

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region | None = None
    ) -> Block:
        wholes = self.whole_of(ids)
        numbers = ids - self.first_of(wholes)
        shared = visit.shared  # neighbouring patches share their chunks

        def read_column(name: str) -> Values:
            if name in self.tiled and len(ids):
                preload(self._tiled_needs(name, wholes, numbers, shared), shared)
                return self._read_tiled(name, wholes, numbers, shared)
            distinct, order = np.unique(wholes, return_inverse=True)
            # The region matters only to give no patches at all the right shape.
            corner = {dim: range(size) for dim, size in self.size.items()}
            empty = corner if name in self.tiled else None
            return self.whole.read(distinct, [name], shared, empty).reordered(order).batch()[name]

        return Block(dict(zip(names, gather(read_column, names), strict=True)), len(ids))

    def _tiled_needs(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> list[Need]:
        raise NotImplementedError

    def _read_tiled(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> Values:
        raise NotImplementedError


class ArrayPatches(Patches):
    """Every row has the same grid of patches."""

    def __init__(
        self, whole: Items, names: Sequence[str], size: Mapping[str, int], stride: Mapping[str, int]
    ) -> None:
        super().__init__(whole, names, size, stride)
        lengths: dict[str, int] = {}
        for name in self.tiled:
            column = self.table.schema[name]
            if column.encoding == "csr":
                raise UsageError(
                    f"{name!r} is sparse and cannot be tiled. Use select_columns() first."
                )
            for dim, length in zip(column.dims, column.shape, strict=True):
                if dim in self.size and lengths.setdefault(dim, length or 0) != length:
                    raise UsageError(
                        f"The dimension {dim!r} is {length} long in {name!r} but {lengths[dim]} in "
                        "another column. Choose columns of one size with select_columns() first."
                    )
        self._grid = self._counts(lengths)
        self._each = math.prod(self._grid)
        if not self._each:
            raise self._too_large(lengths)
        _require_countable(self._each * len(self.table))

    def first_of(self, wholes: Ints) -> Ints:
        return wholes * self._each

    def whole_of(self, ids: Ints) -> Ints:
        return ids // self._each

    def cost(self, part: Part, name: str) -> Cost:
        cost, column = self.whole.cost(part, name), self.column(name)
        reader = self.table.reader(part, name)
        own = math.prod(size or 1 for size in column.shape) * max(column.dtype.itemsize, 1)
        if name not in self.tiled or not isinstance(reader, Dense):
            return cost if column.encoding == "csr" else replace(cost, row_bytes=own)
        depth = chunks_touched(self.span, cost.chunk_rows, self.span)
        return Cost(
            own + cost.row_bytes / self._each,
            cost.chunk_rows,
            reader.touched_bytes(self.size) * depth,
        )

    def _by_place(self, wholes: Ints, numbers: Ints) -> Iterator[tuple[Ints, Region]]:
        """Each place in the grid, with the rows or windows that it is wanted of."""
        order = np.argsort(numbers, kind="stable")
        distinct, starts = np.unique(numbers[order], return_index=True)
        regions = (self._region(self._grid, number) for number in distinct.tolist())
        return zip(np.split(wholes[order], starts[1:]), regions, strict=True)

    def _tiled_needs(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> list[Need]:
        return [
            need
            for ids, region in self._by_place(wholes, numbers)
            for need in self.table.needs(self.whole.rows_of(ids), [name], visit, region)
        ]

    def _read_tiled(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> Values:
        places = self._by_place(wholes, numbers)
        parts = [self.whole.read(ids, [name], visit, at).batch()[name] for ids, at in places]
        return take(concatenate(parts), np.argsort(np.argsort(numbers, kind="stable")))


class ImagePatches(Patches):
    """Each image has a grid of its own, at one level of its pyramid."""

    def __init__(
        self,
        whole: Items,
        rows: Runs,
        names: Sequence[str],
        size: Mapping[str, int],
        stride: Mapping[str, int],
        level: int,
    ) -> None:
        super().__init__(whole, names, size, stride)
        ids = rows.ids()
        main = "image" if "image" in self.table.schema else "labels"  # a store may have only those
        found: Any = self.table.read(ids, list(dict.fromkeys([main, *self.tiled])), ONCE)
        lenient = self.table.first.entry.schema.format_version < 2
        self._grids: dict[int, list[int]] = {}
        self._bands: dict[int, Ints] = {}
        self._images: dict[str, dict[int, Overlay | None]] = {name: {} for name in self.tiled}
        counts = np.zeros(len(self.table), np.int64)
        for at, row in enumerate(ids.tolist()):
            pixels = found[main][at].level(level)
            if len(lengths := self._lengths(pixels)) < len(self.size):
                raise UsageError(
                    f"{array_of(pixels).label} has only the axes {listed(pixels.dims)}. Tile those."
                )
            self._grids[row] = self._counts(lengths)
            _require_countable(math.prod(self._grids[row]) * len(ids))
            self._bands[row] = self._band_starts(pixels, self._grids[row])
            counts[row] = math.prod(self._grids[row])
            for name in self.tiled:
                if name == main:
                    self._images[name][row] = itself(pixels)
                elif (label := found[name][at]) is None:
                    self._images[name][row] = None
                else:
                    self._images[name][row] = overlay(label, pixels, level, self.size, lenient)
        if len(ids) and not counts.any():
            raise self._too_large(f"any image at level {level}")
        self._firsts = np.append(0, np.cumsum(counts))
        self._shapes = {
            name: {None if image is None else self._shape(image) for image in images.values()}
            for name, images in self._images.items()
        }

    def _band_starts(self, image: LazyImage, grid: list[int]) -> Ints:
        """The patches of an image at which the first tiled dimension enters other chunks."""
        dim = next(iter(self.size))
        chunk = image.chunks[image.dims.index(dim)]
        starts = np.arange(grid[0]) * self.stride[dim]
        first, last = starts // chunk, (starts + self.size[dim] - 1) // chunk
        bands = np.flatnonzero(np.diff(first, prepend=-1))
        if (last[bands[1:] - 1] >= first[bands[1:]]).any():
            bands = bands[::_BANDS_BETWEEN_SEAMS]
        return bands * math.prod(grid[1:])

    def seams(self, part: Part) -> Ints:
        rows = (row for row in range(part.start, part.stop) if row in self._bands)
        inner = [self._firsts[row] + self._bands[row] for row in rows]
        return np.unique(np.concatenate([self._firsts[[part.start, part.stop]], *inner]))

    def _lengths(self, image: LazyImage) -> dict[str, int]:
        return {d: n for d, n in zip(image.dims, image.shape, strict=True) if d in self.size}

    def _shape(self, image: Overlay) -> tuple[int, ...]:
        tiled = {dim: size for dim, size in self.size.items() if dim in image.spans}
        sides = zip(image.pixels.dims, image.box({}), strict=True)
        return tuple(tiled.get(dim, len(side)) for dim, side in sides)

    def _common_shape(self, name: str) -> tuple[int, ...] | None:
        shapes = self._shapes.get(name, ())
        return next(iter(shapes)) if len(shapes) == 1 else None

    def column(self, name: str) -> Column:
        column, shape = super().column(name), self._common_shape(name)
        if shape is None:
            return column
        image = next(image for image in self._images[name].values() if image is not None)
        return Column(column.dtype, shape, image.pixels.dims, "dense")

    def first_of(self, wholes: Ints) -> Ints:
        return self._firsts[wholes]

    def whole_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self._firsts, ids, side="right") - 1

    def cost(self, part: Part, name: str) -> Cost:
        images = self._images.get(name, {})
        own, touched = 64, 0
        for image in (images.get(row) for row in range(part.start, part.stop)):
            if image is not None:
                shape, spec = self._shape(image), array_of(image.pixels).spec
                chunks = math.prod(map(chunks_touched, shape, spec.chunks, spec.grid.counts))
                own = max(own, 2 * math.prod(shape) * image.pixels.dtype.itemsize)
                touched = max(touched, chunks * spec.chunk_bytes)
        return Cost(own, 1, touched)

    def _boxes(
        self, name: str, wholes: Ints, numbers: Ints
    ) -> Iterator[tuple[Overlay, list[range]] | None]:
        for row, number in zip(wholes.tolist(), numbers.tolist(), strict=True):
            if (image := self._images[name][row]) is None:
                yield None
            else:
                yield image, image.box(self._region(self._grids[row], number))

    def _tiled_needs(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> list[Need]:
        boxes = filter(None, self._boxes(name, wholes, numbers))
        return [(array_of(image.pixels), image.stored(box)) for image, box in boxes]

    def _read_tiled(self, name: str, wholes: Ints, numbers: Ints, visit: Visit) -> Values:
        requests = self._boxes(name, wholes, numbers)
        dtype = self.table.schema[name].dtype
        patches: list[Any] = [
            r and r[0].read(r[1], visit).astype(dtype, copy=False) for r in requests
        ]
        values: Array = objects(patches) if self._common_shape(name) is None else np.stack(patches)
        return values
