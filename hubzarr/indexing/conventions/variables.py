"""The recipes of CF variables, whose codings also depend on the variables beside them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import join, parent
from hubzarr.arrays import cf
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import TimeUnits
from hubzarr.indexing.conventions.common import dense, stored_values
from hubzarr.indexing.recipes import Recipe
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store


class Variables:
    """The arrays of a store, read as CF variables."""

    def __init__(self, store: Store[Readable], specs: Mapping[str, ArraySpec]) -> None:
        self._store = store
        self.dated = {
            path for path, spec in specs.items() if _holds_dates(spec, store.format_version)
        }
        # The units of time that each bounds variable inherits from its coordinate.
        self.bounds: dict[str, Json] = {
            join(parent(path), spec.attrs["bounds"]): {
                name: spec.attrs[name] for name in ("units", "calendar") if name in spec.attrs
            }
            for path, spec in specs.items()
            if isinstance(spec.attrs.get("bounds"), str) and path in self.dated
        }
        # As in xarray, a dimension runs along strings if it is nothing but the last one of bytes.
        self._not_along_strings = {*specs} | {
            join(parent(path), dim)
            for path, spec in specs.items()
            for dim in (spec.dim_names[:-1] if spec.dtype.kind == "S" else spec.dim_names)
        }

    def recipe(self, path: str, axis: int | None) -> Recipe:
        """With no ``axis`` the variable is static, or all of it is one row."""
        store, array = self._store, self._store.arrays[path]
        spec, recipe = array.spec, dense(store, path, axis)
        strings = self._holds_strings(path, spec) and axis != len(spec.shape) - 1
        coding = cf.coding_of(spec, store.format_version, self.bounds.get(path), strings)
        units = spec.attrs.get("units")
        if isinstance(units, str) and not (coding and coding.units):
            recipe = replace(recipe, units=units)
        if coding is None:
            return recipe
        if coding.characters:
            joined = np.dtype(f"S{coding.characters}")
            recipe = replace(recipe, dtype=joined, shape=recipe.shape[:-1], dims=recipe.dims[:-1])
        if np.dtype(coding.decoded).kind in "Mm" and spec.nbytes:
            samples = stored_values(store, path)
            if samples is None:
                samples = array.read([np.unique([0, size - 1]) for size in spec.shape])
            coding = cf.fitted(coding, samples)
        dtype = np.dtype(coding.decoded)
        return replace(recipe, encoding="cf", dtype=dtype, stored=recipe.dtype, coding=coding)

    def _holds_strings(self, path: str, spec: ArraySpec) -> bool:
        if spec.dtype != "S1" or not spec.shape or not spec.shape[-1]:
            return False
        return join(parent(path), spec.dim_names[-1]) not in self._not_along_strings


def _holds_dates(spec: ArraySpec, format_version: int) -> bool:
    """Whether it is meant to, even if its epoch is in doubt."""
    readings = (TimeUnits.of_attributes(spec.attrs, version) for version in {1, format_version})
    return spec.dtype.kind == "M" or any(readings)
