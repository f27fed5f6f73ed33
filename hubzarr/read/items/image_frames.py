"""Images as frames: each has lengths of its own, and labels that must be laid over it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read.alignment import Overlay, itself, overlay
from hubzarr.read.columns import Cost, Region, chunks_touched
from hubzarr.read.images import LazyImage, array_of
from hubzarr.read.items.base import Items
from hubzarr.read.items.frames import Boxes, Frames, Sizes, lengthened
from hubzarr.read.table import Part
from hubzarr.read.values import Values, objects, take
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import ONCE, Visit

_BANDS_BETWEEN_SEAMS = 4  # where patches straddle chunks, each seam has a band fetched twice


class ImageFrames(Frames):
    """One level of each image's pyramid."""

    def __init__(
        self, items: Items, names: Sequence[str], dims: Sequence[str], rows: Runs, level: int
    ) -> None:
        super().__init__(items, names, dims)
        # A store may have only labels.
        main = next((name for name in ("image", "labels") if name in items.columns), self.names[0])
        ids, wanted = rows.ids(), list(dict.fromkeys([main, *self.names]))
        held = items.read(ids, wanted, ONCE, {})
        found: Any = {name: take(held[name], slice(0, len(ids))) for name in wanted}
        if any(not isinstance(each, LazyImage | None) for v in found.values() for each in v):
            raise UsageError(
                "These images have been read whole. Call map() after patches() or crops(), "
                "so that only those are fetched."
            )
        lenient = items.table.first.entry.schema.format_version < 2
        self._lengths = np.zeros((len(items.table), len(self.dims)), np.int64)
        self._images: dict[int, LazyImage] = {}
        self._overlays: dict[str, dict[int, Overlay | None]] = {name: {} for name in self.names}
        for at, row in enumerate(ids.tolist()):
            image = self._images[row] = found[main][at].level(level)
            if not {*self.dims} <= {*image.dims}:
                raise UsageError(
                    f"{array_of(image).label} has only the axes {listed(image.dims)}. Tile those."
                )
            self._lengths[row] = [image.shape[image.dims.index(dim)] for dim in self.dims]
            for name in self.names:
                if name == main:
                    self._overlays[name][row] = itself(image)
                elif (label := found[name][at]) is None:
                    self._overlays[name][row] = None
                else:
                    self._overlays[name][row] = overlay(label, image, level, self.dims, lenient)

    def lengths(self, wholes: Ints) -> Ints:
        lengths: Ints = self._lengths[wholes]
        return lengths

    def dims_of(self, name: str, whole: int) -> tuple[str, ...]:
        found = self._overlays[name][whole]
        return found.dims if found else ()

    def band_starts(self, row: int, size: int, stride: int, count: int) -> Ints:
        """Those of ``count`` steps along the first dimension at which other chunks begin."""
        if (image := self._images.get(row)) is None:
            return np.empty(0, np.int64)
        chunk, starts = image.chunks[image.dims.index(self.dims[0])], np.arange(count) * stride
        first, last = starts // chunk, (starts + size - 1) // chunk
        bands = np.flatnonzero(np.diff(first, prepend=-1))
        straddle = (last[bands[1:] - 1] >= first[bands[1:]]).any()
        return bands[::_BANDS_BETWEEN_SEAMS] if straddle else bands

    def column(self, name: str, size: Sizes) -> Column:
        column, overlays = super().column(name, size), self._overlays[name].values()
        kinds = {None if each is None else (each.shape(size), each.dims) for each in overlays}
        if len(kinds) != 1 or (kind := kinds.pop()) is None:
            return column
        return Column(column.dtype, *kind, "dense")

    def cost(self, part: Part, name: str, size: Sizes, each: float) -> Cost:
        own, touched, decoded = 64, 0, 0.0
        for found in filter(None, map(self._overlays[name].get, range(part.start, part.stop))):
            shape, spec = found.shape(size), array_of(found.pixels).spec
            chunks = dict(zip(found.pixels.dims, spec.chunks, strict=True))
            sides = ((n, chunks[dim]) for dim, n in zip(found.dims, shape, strict=True))
            counts = (spec.grid.counts[found.pixels.dims.index(dim)] for dim in found.dims)
            count = math.prod(
                chunks_touched(*side, n) for side, n in zip(sides, counts, strict=True)
            )
            own = max(own, 2 * math.prod(shape) * found.pixels.dtype.itemsize)
            touched = max(touched, count * spec.chunk_bytes)
            decoded = max(decoded, math.prod(found.shape({})) * spec.dtype.itemsize / each)
        return Cost(own, 1, touched, min(decoded, touched))

    def _regions(self, name: str, boxes: Boxes) -> Iterator[tuple[Overlay | None, Region]]:
        for row, origin in zip(boxes.wholes.tolist(), boxes.origins.tolist(), strict=True):
            yield self._overlays[name][row], boxes.region(origin, self._lengths[row].tolist())

    def needs(self, name: str, boxes: Boxes, visit: Visit) -> list[Need]:
        return [found.need(region) for found, region in self._regions(name, boxes) if found]

    def read(self, name: str, boxes: Boxes, visit: Visit) -> Values:
        dtype, patches = self.items.columns[name].dtype, list[Any]()
        for found, region in self._regions(name, boxes):
            if found is None:
                patches.append(None)
                continue
            sides = {
                found.dims.index(dim): n for dim, n in boxes.shape.items() if dim in found.spans
            }
            patch = lengthened(found.read(region, visit), sides, array_of(found.pixels).spec.fill)
            patches.append(patch.astype(dtype, copy=False))
        return objects(patches)
