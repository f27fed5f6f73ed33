"""Microscopy images, read only when and where they are indexed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hubzarr._common.text import format_size
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.errors import UsageError
from hubzarr.read.placement import Placement
from hubzarr.stores.reading import Readable
from hubzarr.stores.slicing import read_outer


@dataclass(frozen=True, eq=False)
class LazyImage:
    """One level of a multiscale image. Index it like an array, or pass it to ``numpy.asarray``."""

    _pyramid: Sequence[Readable] = field(repr=False)
    dims: tuple[str, ...]
    dtype: DType
    _level: int = 0
    _placement: Placement | None = field(default=None, repr=False)

    @property
    def _array(self) -> Readable:
        return self._pyramid[self._level]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.spec.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return self._array.spec.chunks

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
        return replace(self, _level=level % self.levels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return read_outer(self._array, key).astype(self.dtype, copy=False)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._array.read().astype(dtype or self.dtype, copy=False)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}={size}" for dim, size in zip(self.dims, self.shape, strict=True))
        return f"<LazyImage ({sizes}) {self.dtype}, level {self._level} of {self.levels}>"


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
