"""One store as a lazy xarray dataset, decoded by its own attributes."""

from collections.abc import Container, Mapping
from functools import partial
from typing import Any

import xarray as xr
from xarray.core import indexing  # what xarray's guide to backends says to use

from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, basename, parent
from hubzarr.errors import UsageError
from hubzarr.read.adapters.xarray_decoding import Lazy, attributes, decode
from hubzarr.read.table import Part, Table
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.reading import Readable
from hubzarr.stores.slicing import read_outer


class Stores:
    """Opens each store with xarray's own decoding, when it is first read from."""

    def __init__(self, table: Table, group: str, options: Mapping[str, Any]) -> None:
        self.table, self.group, self.options = table, group, options
        dropped = options["drop_variables"] or ()
        self.dropped = {dropped} if isinstance(dropped, str) else set(dropped)
        self._opened: Memo[xr.Dataset] = Memo(capacity=10_000)
        self._ahead = LookAhead()

    def paths(self, part: Part) -> dict[str, str]:
        """The group's arrays by name, and the coordinates that it inherits."""
        arrays = part.entry.arrays
        own = {basename(path) or "data": path for path in arrays if parent(path) == self.group}
        if self.group:
            store = self.table.store(part)
            dims = {dim for path in own.values() for dim in store.arrays[path].spec.dims}
            for above in ancestors(self.group):
                own = {
                    basename(p): p for p in arrays if parent(p) == above and basename(p) in dims
                } | own
        return own

    def raw(self, part: Part) -> xr.Dataset:
        axes, store = part.entry.schema.axes(), self.table.store(part)
        version = part.entry.schema.format_version
        variables = {
            name: self._variable(name, store.arrays[path], axes.get(path), version)
            for name, path in self.paths(part).items()
            if name not in self.dropped
        }
        attrs = part.entry.groups.get(self.group, {}).get("attributes") or {}
        try:
            return dataset_of(variables, (), _visible(attrs))
        except ValueError as error:  # such as the levels of a pyramid, which share their names
            raise UsageError(
                f"The arrays of {self.table.label} are no xarray dataset: {error}. Leave some "
                "out with drop_variables=, or use open_zarr."
            ) from None

    def _variable(
        self, name: str, array: Readable, row_axis: int | None, format_version: int
    ) -> xr.Variable:
        spec, attrs = array.spec, _visible(attributes(array.spec, format_version))
        dims = [
            dim or (self.table.split.row_dim if axis == row_axis else f"{name}_dim_{axis}")
            for axis, dim in enumerate(spec.dims)
        ]
        read = partial(read_outer, array, ahead=self._ahead)
        data = indexing.LazilyIndexedArray(Lazy(spec.shape, spec.dtype, read))
        by_dim = dict(zip(dims, spec.chunks, strict=True))
        encoding = {"chunks": spec.chunks, "preferred_chunks": by_dim}
        return xr.Variable(dims, data, attrs, encoding)

    def variables(self, part: Part) -> xr.Dataset:
        return self._opened.get(part.entry.key, lambda: self._decode(part))

    def _decode(self, part: Part) -> xr.Dataset:
        raw, schema, arrays = self.raw(part), part.entry.schema, self.table.store(part).arrays
        codings = {r.array: r.coding for r in (*schema.columns.values(), *schema.static.values())}
        dates = {
            name: (arrays[path], coding)
            for name, path in self.paths(part).items()
            if (coding := codings.get(path)) and coding.dates and coding.dates.is_certain
        }
        return dataset_of(*decode(raw, dates, self.options))


def dataset_of(
    variables: Mapping[Any, xr.Variable], coords: Container[Any], attrs: Mapping[Any, Any]
) -> xr.Dataset:
    """Without indexes, since building them would read every store's coordinates."""
    labels = {name: v for name, v in variables.items() if name in coords or v.dims == (name,)}
    data = {name: v for name, v in variables.items() if name not in labels}
    return xr.Dataset(data, xr.Coordinates(labels, indexes={}), attrs)


def _visible(attrs: Mapping[str, Any]) -> dict[str, Any]:
    hidden = ("_array_dimensions", "_nc", "_hubzarr")
    return {name: value for name, value in attrs.items() if not name.lower().startswith(hidden)}
