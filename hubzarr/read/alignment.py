"""Lay a label over its image, pixel on pixel, or say why that cannot be done."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import Indices, as_ints
from hubzarr.errors import UsageError, warn
from hubzarr.read.images import LazyImage, array_of, placement_of, scored, uncut
from hubzarr.read.picks import Sequenced, among
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit

_ROUNDING = 1 + 1e-6  # pixels; writers round the size of a level up or down


@dataclass(frozen=True)
class Overlay:
    """A level of a pyramid as it lies over an image. Along other axes it is taken whole."""

    pixels: LazyImage  # as it is stored
    spans: Mapping[str, Sequenced]  # the steps of the image, in its indices; they may lie outside
    dims: tuple[str, ...] = ()  # those that are left of it
    cuts: Mapping[str, Sequenced] = field(default_factory=dict)  # its own, along other axes

    def _steps(self, dim: str, size: int) -> Sequenced:
        return self.spans[dim] if dim in self.spans else self.cuts.get(dim, range(size))

    def shape(self, size: Mapping[str, int]) -> tuple[int, ...]:
        """That of a patch of this size."""
        sides = {dim: len(self._steps(dim, n)) for dim, n in _sizes(self.pixels).items()}
        sides |= {dim: length for dim, length in size.items() if dim in self.spans}
        return tuple(sides[dim] for dim in self.dims)

    def _box(self, region: Mapping[str, Indices]) -> list[tuple[Sequenced, int]]:
        box = []
        for dim, size in _sizes(self.pixels).items():
            steps = self._steps(dim, size)
            follows = dim in self.dims and (dim in self.spans or len(steps) > 1)
            box.append((among(steps, region.get(dim) if follows else None), size))
        return box

    def need(self, region: Mapping[str, Indices]) -> Need:
        return array_of(self.pixels), [_stored(*side) for side in self._box(region)]

    def read(self, region: Mapping[str, Indices], visit: Visit) -> Array:
        """Where a label does not reach, it is 0, the background."""
        box = self._box(region)
        selection = [_stored(*side) for side in box]
        values = scored(self.pixels, array_of(self.pixels).read(selection, visit), (*selection,))
        for axis, ((steps, _), stored) in enumerate(zip(box, selection, strict=True)):
            if stored is not steps:
                zeros = np.zeros((*values.shape[:axis], 1, *values.shape[axis + 1 :]), values.dtype)
                wanted, have = as_ints(steps), as_ints(stored)
                at = np.where(np.isin(wanted, have), np.searchsorted(have, wanted), -1)
                values = np.concatenate([values, zeros], axis).take(at, axis)
        sides = zip(self.pixels.dims, values.shape, strict=True)
        return values.reshape([length for dim, length in sides if dim in self.dims])


def _stored(steps: Sequenced, size: int) -> Indices:
    """Those of the steps that an axis has, ascending."""
    if isinstance(steps, range) and (not steps or 0 <= steps[0] <= steps[-1] < size):
        return steps
    found = np.unique(as_ints(steps))
    inside: Indices = found[(found >= 0) & (found < size)]
    return inside


_Fit = tuple[tuple[float, bool], Overlay]
"""An overlay behind its rank: its error in pixels, and whether its level has another number."""


def itself(image: LazyImage) -> Overlay:
    pixels, cuts = uncut(image)
    spans = {dim: cuts.get(dim, range(size)) for dim, size in _sizes(pixels).items()}
    return Overlay(pixels, spans, image.dims)


def overlay(
    label: LazyImage, image: LazyImage, level: int, tiled: Collection[str], lenient: bool
) -> Overlay:
    """The level of a label that fits this level of an image.

    Where ``lenient``, a label whose scale is 1 may go by its size though the image has another.
    """
    dims, (label, own_cuts), (image, cuts) = label.dims, uncut(label), uncut(image)
    pair = _Pair(label, image, level, {*tiled, *cuts})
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
    spans = {dim: among(span, cuts.get(dim)) for dim, span in found.spans.items()}
    return Overlay(found.pixels, spans, dims, own_cuts)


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
