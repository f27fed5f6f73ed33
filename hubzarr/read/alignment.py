"""Lay a label over its image, pixel on pixel, or say why that cannot be done."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hubzarr.arrays.dtypes import Array
from hubzarr.errors import UsageError, warn
from hubzarr.read.images import LazyImage, array_of, placement_of
from hubzarr.stores.visit import Visit

_ROUNDING = 1 + 1e-6  # pixels; writers round the size of a level up or down


@dataclass(frozen=True)
class Overlay:
    """A level of a pyramid as it lies over an image. Along other axes it is taken whole."""

    pixels: LazyImage
    spans: Mapping[str, range] = field(default_factory=dict)  # the image's extent, in its indices

    def box(self, region: Mapping[str, range]) -> list[range]:
        """The indices under a region of the image, which may reach past its edges."""
        box = []
        for dim, size in _sizes(self.pixels).items():
            span = self.spans.get(dim, range(size))
            wanted = region.get(dim) if dim in self.spans else None
            box.append(span if wanted is None else span[wanted.start : wanted.stop])
        return box

    def stored(self, box: list[range]) -> list[range]:
        sides = zip(box, self.pixels.shape, strict=True)
        return [range(max(side.start, 0), min(side.stop, size)) for side, size in sides]

    def read(self, box: list[range], visit: Visit) -> Array:
        """Where a label does not reach, it is 0, the background."""
        stored = self.stored(box)
        values = array_of(self.pixels).read(stored, visit)
        if stored == box:
            return values
        padded = np.zeros([*map(len, box)], values.dtype)
        starts = [inner.start - outer.start for inner, outer in zip(stored, box, strict=True)]
        padded[tuple(slice(a, a + n) for a, n in zip(starts, values.shape, strict=True))] = values
        return padded


_Fit = tuple[tuple[float, bool], Overlay]
"""An overlay behind its rank: its error in pixels, and whether its level has another number."""


def itself(image: LazyImage) -> Overlay:
    return Overlay(image, {dim: range(size) for dim, size in _sizes(image).items()})


def overlay(
    label: LazyImage, image: LazyImage, level: int, tiled: Collection[str], lenient: bool
) -> Overlay:
    """The level of a label that fits this level of an image.

    Where ``lenient``, a label whose scale is 1 may go by its size though the image has another.
    """
    pair = _Pair(label, image, level, tiled)
    cause = "none of its levels has the scale of the image and lies over it"
    try:
        found = None if pair.counts_in_pixels() else _closest(pair.by_place())
        if found is None and pair.is_bare(label):
            sure = pair.counts_in_pixels() or pair.is_bare(image)
            found = _closest(pair.by_size()) if sure or lenient else None
            if found and not sure:
                warn(
                    "A label has the scale 1 and its image lies otherwise. They are matched by "
                    "size alone, so check that the patches are aligned."
                )
    except ValueError as error:
        found, cause = None, str(error)
    if found is None:
        raise UsageError(
            f"Cannot cut {array_of(label).label} to match {array_of(pair.image).label}: {cause}. "
            "Choose another level, leave the labels out with select_columns(), or mend their "
            "coordinateTransformations."
        )
    return found


def _sizes(image: LazyImage) -> dict[str, int]:
    return dict(zip(image.dims, image.shape, strict=True))


def _closest(fits: Iterator[_Fit]) -> Overlay | None:
    best = min(fits, key=lambda fit: fit[0], default=None)
    return best[1] if best else None


class _Pair:
    """A label, and one level of its image."""

    def __init__(
        self, label: LazyImage, image: LazyImage, level: int, tiled: Collection[str]
    ) -> None:
        self.label, self.image, self.tiled = label, image.level(level), tiled
        self.level, self.sizes = level % image.levels, _sizes(self.image)
        kinds = placement_of(image).axes("type")
        shared = [dim for dim in label.dims if dim in self.sizes]
        self.channels = [d for d in shared if kinds.get(d, d) in ("c", "channel")]
        self.dims = [dim for dim in shared if dim not in self.channels]
        # As the specification has it, one step of a label holds for every step of its image.
        self.single = {dim for dim, size in _sizes(label).items() if size == 1}

    def is_bare(self, pyramid: LazyImage) -> bool:
        """Whether its finest level is placed as writers do when they are told nothing."""
        placement, identity = placement_of(pyramid), np.eye(len(self.dims) + 1)
        try:
            matrices = [placement.matrix(0, name, self.dims) for name in placement.systems]
        except ValueError:
            return False
        return all((matrix == identity).all() for matrix in matrices)

    def counts_in_pixels(self) -> bool:
        """Whether only the image says anything of the world, so that sizes have to tell."""
        ours, theirs = (placement_of(each).axes("unit") for each in (self.label, self.image))
        return not ours and not theirs.keys().isdisjoint(self.dims) and self.is_bare(self.label)

    def _systems(self) -> list[str | None]:
        ours, theirs = (placement_of(each).systems for each in (self.label, self.image))
        if None in ours or None in theirs:
            return [*ours] if None in theirs else [*theirs]
        if not (shared := [name for name in ours if name in theirs]):
            raise ValueError("they share no coordinate system")
        return shared

    def _levels(self) -> Iterator[tuple[int, LazyImage, dict[str, range]]]:
        """Each level of the label that has a channel for those which are tiled."""
        for number, pixels in enumerate(map(self.label.level, range(self.label.levels))):
            sizes = _sizes(pixels)
            tiled = [dim for dim in self.channels if dim in self.tiled and sizes[dim] > 1]
            if all(sizes[dim] == self.sizes[dim] for dim in tiled):
                yield number, pixels, {dim: range(sizes[dim]) for dim in tiled}

    def by_size(self) -> Iterator[_Fit]:
        dims = [dim for dim in self.dims if dim in self.tiled and dim not in self.single]
        for number, pixels, spans in self._levels():
            errors = [abs(_sizes(pixels)[dim] - self.sizes[dim]) for dim in dims]
            if max(errors, default=0) <= _ROUNDING:
                spans |= {dim: range(self.sizes[dim]) for dim in dims}
                yield (sum(errors), number != self.level), Overlay(pixels, spans)

    def by_place(self) -> Iterator[_Fit]:
        system = self._systems()[0]
        for number, pixels, spans in self._levels():
            if found := self._fit(self._to_label(number, system), _sizes(pixels)):
                yield (found[0], number != self.level), Overlay(pixels, spans | found[1])

    def _to_label(self, number: int, system: str | None) -> Array:
        """The affine map from the image's indices to those of a level of the label."""
        label, image = placement_of(self.label), placement_of(self.image)
        places = image.matrix(self.level, system, self.dims)
        if label.axes("unit") and image.axes("unit"):
            places[:-1] *= (image.unit_sizes(self.dims) / label.unit_sizes(self.dims))[:, None]
        return np.linalg.solve(label.matrix(number, system, self.dims), places)

    def _fit(self, matrix: Array, sizes: dict[str, int]) -> tuple[float, dict[str, range]] | None:
        linear, spans, error = matrix[:-1, :-1], {}, 0.0
        if not np.isfinite(matrix).all() or not np.allclose(linear, np.diag(np.diag(linear))):
            return None  # one is turned against the other
        for dim, scale, shift in zip(self.dims, np.diag(linear), matrix[:-1, -1], strict=True):
            size, own, start = self.sizes[dim], sizes[dim], round(shift)
            if dim in self.single and not start:
                continue
            drift = abs(scale - 1) * min(size, own)
            same_extent = not start and abs(scale * size - own) <= _ROUNDING * max(scale, 1)
            rounded = same_extent and drift <= _ROUNDING and (size != own or self.level > 0)
            if drift < 0.5 or rounded:
                if start >= own or start + size <= 0:
                    return None
                spans[dim], error = range(start, start + size), error + drift
            elif dim in self.tiled or not same_extent:
                return None
        if not any(span.start for span in spans.values()) and any(
            abs(len(span) - sizes[dim]) > _ROUNDING for dim, span in spans.items()
        ):
            return None  # a wrong scale is likelier than a label for just the first corner
        return error, spans
