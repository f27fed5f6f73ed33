"""A NetCDF or HDF5 source that has been opened, to be put together with others."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hubzarr.arrays.comparing import misplaced, same_values
from hubzarr.arrays.dtypes import Array
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store


class OpenFile(NamedTuple):
    """One file, or several that have become one store."""

    source: Source
    store: Store[ZarrArray]
    schema: Schema

    @classmethod
    def of(cls, source: Source, store: Store[ZarrArray]) -> "OpenFile":
        return cls(source, store, describe(store))

    def recipe(self, path: str) -> Recipe | None:
        return self.schema.columns.get(path) or self.schema.static.get(path)

    def values(self, path: str) -> Array | None:
        """Decoded, if the array is small."""
        recipe = self.recipe(path)
        return None if recipe is None else decoded_values(self.store, recipe)

    def place(self, dim: str) -> Hashable:
        """The same for files with equal labels, also where NetCDF 3 has made int32 of them."""
        values = self.values(dim) if dim in self.schema.anchors else None
        if values is None or values.dtype.kind not in "iuf":
            return self.schema.anchors.get(dim)
        return tuple(values.ravel().tolist())

    def agrees_with(self, other: "OpenFile", path: str) -> bool:
        ours, theirs = self.recipe(path), other.recipe(path)
        if ours is None or theirs is None or ours.units != theirs.units:
            return False
        first, second = self.values(path), other.values(path)
        if first is None or second is None or first.shape != second.shape:
            return False
        # As in a join, a grid may have been rounded otherwise.
        is_grid = path in self.schema.static and bool(first.shape)
        return same_values(first, second) or (is_grid and not misplaced(first, second).any())


def united(files: Sequence[OpenFile], arrays: Mapping[str, ZarrArray]) -> Store[ZarrArray]:
    """A store of these arrays. As in xarray, each group has the attributes of the first file."""
    stores = [file.store for file in files]
    return replace(
        stores[0],
        groups=dict(sorted({p: g for s in reversed(stores) for p, g in s.groups.items()}.items())),
        arrays=dict(sorted(arrays.items())),
        metadata_files=[blob for each in stores for blob in each.metadata_files],
        warnings=[warning for each in stores for warning in each.warnings],
    )
