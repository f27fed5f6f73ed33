"""Where the pixels of an OME pyramid lie, by its coordinate transformations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors
from hubzarr.arrays.dtypes import Array
from hubzarr.indexing.conventions import ome
from hubzarr.indexing.recipes import Image
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_MICROMETERS = {
    "angstrom": 1e-4,
    "nanometer": 1e-3,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "meter": 1e6,
}


@dataclass(frozen=True)
class Placement:
    """What one entry of "multiscales" says of its levels. Bad metadata raises ValueError."""

    dims: Sequence[str]
    multiscale: Json
    datasets: Sequence[Json]  # one for each level that exists

    @classmethod
    def of(cls, store: Store[Readable], image: Image) -> "Placement | None":
        for group in ancestors(image.levels[0]):
            multiscale = ome.first_multiscale(store, group)
            if image.levels[0] in (paths := ome.levels(group, multiscale)):
                datasets = (each for each in multiscale["datasets"] if isinstance(each, dict))
                by_path = dict(zip(paths, datasets, strict=True))
                return cls(image.dims, multiscale, [by_path.get(p, {}) for p in image.levels])
        return None

    @property
    def systems(self) -> dict[str | None, list[Any]]:
        return ome.systems(self.multiscale)

    def axes(self, key: str) -> dict[str, str]:
        """The "unit" or the "type" of the axes that state it."""
        axes = self.multiscale.get("axes")
        pairs = zip(self.dims, axes if isinstance(axes, list) else (), strict=False)
        return {dim: str(a[key]) for dim, a in pairs if isinstance(a, dict) and a.get(key)}

    def matrix(self, level: int, system: str | None, dims: Sequence[str]) -> Array:
        """The affine map from a pixel's index to its place, along these dimensions."""
        own = self.datasets[level].get("coordinateTransformations") or []
        kept = [*map(self.dims.index, dims), -1]
        try:
            matrix = self._chain([*own, *self.systems.get(system, self.systems.get(None, []))])
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"a transformation lacks its numbers: {error}") from None
        return matrix[np.ix_(kept, kept)]

    def unit_sizes(self, dims: Sequence[str]) -> Array:
        units = self.axes("unit")
        return np.array([_MICROMETERS.get(units.get(dim, ""), 1.0) for dim in dims])

    def _chain(self, transformations: Sequence[Json]) -> Array:
        matrix = np.eye(len(self.dims) + 1)
        for transformation in transformations:
            matrix = self._step(transformation) @ matrix
        return matrix

    def _step(self, transformation: Json) -> Array:
        kind, matrix = transformation["type"], np.eye(len(self.dims) + 1)
        for end in map(transformation.get, ("input", "output")):
            axes = end.get("axes") if isinstance(end, dict) else None
            if axes and [axis["name"] for axis in axes] != list(self.dims):
                raise ValueError("a transformation leads to other axes")
        if kind == "sequence":
            return self._chain(transformation["transformations"])
        if kind == "scale":
            np.fill_diagonal(matrix, [*self._vector(transformation[kind]), 1])
        elif kind == "translation":
            matrix[:-1, -1] = self._vector(transformation[kind])
        elif kind == "affine":
            matrix[:-1] = np.reshape(transformation[kind], matrix[:-1].shape)
        elif kind != "identity":
            raise ValueError(f"transformations of the type {kind!r} are not understood")
        return matrix

    def _vector(self, values: Sequence[float]) -> list[float]:
        if len(values) != len(self.dims):
            raise ValueError(f"a transformation has {len(values)} numbers, not {len(self.dims)}")
        return [float(value) for value in values]
