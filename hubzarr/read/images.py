"""Microscopy images, read only when and where they are indexed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hubzarr._common.text import format_size
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.grid import as_ints
from hubzarr.arrays.statistics import Scale
from hubzarr.errors import UsageError
from hubzarr.read.picks import Pick, Sequenced, among
from hubzarr.read.placement import Placement
from hubzarr.stores.reading import Readable
from hubzarr.stores.slicing import for_each_axis, is_integer, positions, read_outer


@dataclass(frozen=True, eq=False)
class LazyImage:
    """One level of a multiscale image. Index it like an array, or pass it to ``numpy.asarray``."""

    _pyramid: Sequence[Readable] = field(repr=False)
    dims: tuple[str, ...]
    dtype: DType
    _level: int = 0
    _placement: Placement | None = field(default=None, repr=False)
    # Of an image that is cut: the steps along each stored axis, and whether it has that axis.
    _cut: Mapping[str, tuple[Sequenced | None, bool]] | None = field(default=None, repr=False)
    _scales: tuple[Scale, ...] = field(default=(), repr=False)

    @property
    def _axes(self) -> Mapping[str, tuple[Sequenced | None, bool]]:
        return self._cut or dict.fromkeys(self.dims, (None, True))

    @property
    def _array(self) -> Readable:
        return self._pyramid[self._level]

    @property
    def shape(self) -> tuple[int, ...]:
        if not self._cut:
            return self._array.spec.shape
        sides = zip(self._cut.values(), self._array.spec.shape, strict=True)
        return tuple(n if steps is None else len(steps) for (steps, kept), n in sides if kept)

    @property
    def chunks(self) -> tuple[int, ...]:
        if not self._cut:
            return self._array.spec.chunks
        sides = zip(self._cut.values(), self._array.spec.chunks, strict=True)
        return tuple(length for (_, kept), length in sides if kept)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def levels(self) -> int:
        return len(self._pyramid)

    def level(self, level: int) -> "LazyImage":
        """The same image at another resolution: 0 is the finest, -1 the coarsest."""
        if not -self.levels <= level < self.levels:
            raise UsageError(
                f"{self._array.label} has no level {level}. Choose 0 to {self.levels - 1}."
            )
        sides = zip(self._array.spec.shape, self._pyramid[level].spec.shape, strict=False)
        for (dim, (steps, _)), (own, other) in zip(self._axes.items(), sides, strict=False):
            if steps is not None and own != other:
                raise UsageError(
                    f"{self._array.label} is cut along {dim!r}, which has other steps at level "
                    f"{level}. Cut the patches or the arrays of that level instead."
                )
        return replace(self, _level=level % self.levels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if self._cut:
            keys = iter(for_each_axis(key, self.ndim, self._array.label))
            key = tuple(_stored_key(s, next(keys) if kept else 0) for s, kept in self._cut.values())
        return scored(self, read_outer(self._array, key), key).astype(self.dtype, copy=False)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(
            self[...] if self._cut or self._scales else self._array.read(), dtype or self.dtype
        )

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}={size}" for dim, size in zip(self.dims, self.shape, strict=True))
        return f"<LazyImage ({sizes}) {self.dtype}, level {self._level} of {self.levels}>"


def _stored_key(steps: Sequenced | None, key: Any) -> Any:
    if steps is None:
        return key
    found = among(steps, positions(key, len(steps)))
    return found[0] if is_integer(key) else found


def cut(image: LazyImage, dim: str, pick: Pick) -> LazyImage:
    """Some steps of a dimension. An image that lacks it stays as it is."""
    if dim not in image.dims:
        return image
    length, (steps, _) = image.shape[image.dims.index(dim)], image._axes[dim]
    steps = among(range(length) if steps is None else steps, pick.of(length))
    dims = tuple(own for own in image.dims if own != dim or not pick.drops)
    return replace(image, dims=dims, _cut={**image._axes, dim: (steps, not pick.drops)})


def scaled(image: LazyImage, scale: Scale) -> LazyImage:
    """The image as standard scores. Their figures are kept by the stored steps."""
    mean, std = scale.mean, scale.std
    if scale.dim is not None:
        whole, cuts = uncut(image)
        length = whole.shape[whole.dims.index(scale.dim)]
        mean, std, steps = np.zeros(length), np.ones(length), cuts.get(scale.dim, range(length))
        mean[as_ints(steps)], std[as_ints(steps)] = scale.mean, scale.std
    scales = (*image._scales, Scale(mean, std, scale.dim))
    return replace(image, dtype=np.dtype(np.float32), _scales=scales)


def scored(image: LazyImage, values: Array, key: Any) -> Array:
    """What ``key`` picks from the stored array, as the image has it."""
    if not image._scales:
        return values
    shape = image._array.spec.shape
    keys = dict(zip(image._axes, for_each_axis(key, len(shape), image._array.label), strict=True))
    dims = [dim for dim, own in keys.items() if not is_integer(own)]
    for scale in image._scales:
        if scale.dim is not None and len(scale.mean) != shape[[*keys].index(scale.dim)]:
            raise UsageError(
                f"{image._array.label} differs from its statistics along {scale.dim!r}."
            )
        values = scale.at(keys.get(scale.dim or "")).score(values, dims)
    return values


def uncut(image: LazyImage) -> tuple[LazyImage, dict[str, Sequenced]]:
    """The image as it is stored, and the steps of each dimension along which it was cut."""
    if not image._cut:
        return image, {}
    steps = {dim: steps for dim, (steps, _) in image._cut.items() if steps is not None}
    return replace(image, dims=(*image._cut,), _cut=None), steps


def array_of(image: LazyImage) -> Readable:
    return image._array


def placement_of(image: LazyImage) -> Placement:
    return image._placement or Placement(image.dims, {}, [{}] * image.levels)


def loaded(value: Any, budget: int) -> Any:
    """Read a lazy image, for libraries that take only values."""
    if not isinstance(value, LazyImage):
        return value
    if value.nbytes > budget:
        raise UsageError(
            f"{value!r} takes {format_size(value.nbytes)}, more than max_memory. Tile it with "
            "patches(), or raise max_memory."
        )
    return np.asarray(value)
