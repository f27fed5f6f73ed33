"""A whole dataset in memory, as xarray or anndata has it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hubzarr._common.paths import basename
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError, UsageError, needs, warn
from hubzarr.read import vocabulary
from hubzarr.read.images import loaded
from hubzarr.read.query import Query

if TYPE_CHECKING:
    import anndata
    import xarray

_DESCRIPTIONS = ("long_name", "standard_name", "description")


def _static(query: Query, starts: tuple[str, ...] = ("",)) -> dict[str, Array]:
    """The static arrays that have one value, and that no column stands in for."""
    found = {}
    for name in (name for name in query.static if name.startswith(starts)):
        if name not in query.schema and not query.items.tiled & {*query.static.dims(name)}:
            try:
                found[name] = query.static[name]
            except DataError as error:
                warn(f"The static array {name!r} is left out. {error}")
    return found


def _attributes(query: Query, name: str, is_stored: bool) -> dict[str, Any]:
    """What still holds after decoding and transforms."""
    entry = query.table.first.entry
    recipe = entry.schema.columns.get(name) or entry.schema.static.get(name)
    if recipe is None or recipe.array is None:
        return {}
    attrs = query.table.store(query.table.first).arrays[recipe.array].spec.attrs
    units = {"units": recipe.units} if recipe.units and is_stored else {}
    return {key: attrs[key] for key in _DESCRIPTIONS if key in attrs} | units


def _plain(name: str, values: Any, budget: int) -> Array:
    if hasattr(values, "toarray"):
        values = values.toarray()
    if isinstance(values, list):
        values = [loaded(image, budget) for image in values]
        if len({None if image is None else np.shape(image) for image in values}) > 1:
            raise UsageError(
                f"The images in {name!r} differ in size, and xarray needs one. Tile them with "
                "patches(), or leave them out with select_columns()."
            )
    array: Array = np.asanyarray(values)
    return array


def to_xarray(query: Query, epoch: int) -> "xarray.Dataset":
    with needs("to_xarray()", "xarray"):
        import xarray
    split, noun, schema = query.table.split, query.items.noun, query.schema
    first = split.row_dim if noun == "row" else noun
    variables: dict[str, tuple[Any, ...]] = {}
    lengths: dict[str, int] = {}

    def add(name: str, dims: list[str], values: Array, attrs: dict[str, Any]) -> None:
        # In xarray, dimensions of one name have one length.
        sides = zip(dims, values.shape, strict=True)
        own = [
            d if lengths.setdefault(d, n) == n else f"{name.removesuffix('_is_pad')}_{d}"
            for d, n in sides
        ]
        variables[name] = own, values, attrs

    for name, values in query.everything(epoch).items():
        dims = ["offset" if dim == split.row_dim != first else dim for dim in schema[name].dims]
        array = _plain(name, values, query.budget.total)
        array = array.reshape(0, *(n or 0 for n in schema[name].shape)) if not len(array) else array
        is_stored = query.is_stored(name) or (name in query.static and not query.maps)
        add(name, [first, *dims], array, _attributes(query, name, is_stored))
    for name, values in _static(query).items():
        add(name, [*query.static.dims(name)], values, _attributes(query, name, True))
    coords = query.static.labelling() | {split.coordinate or ""}
    coords |= {name for name in variables if name.startswith("origin/")}
    dataset = xarray.Dataset(variables)
    return dataset.set_coords([name for name in variables if name in coords])


def _series(values: Array, categories: list[Any] | None) -> Any:
    import pandas

    if categories is not None:
        is_encoded = values.dtype.kind == "i"
        make = pandas.Categorical.from_codes if is_encoded else pandas.Categorical
        return make(values, categories)
    if np.ma.isMaskedArray(values):
        series = pandas.array(np.ma.getdata(values))
        series[np.ma.getmaskarray(values)] = None
        return series
    return values


def to_anndata(query: Query, epoch: int) -> "anndata.AnnData":
    table = query.table
    if table.split.convention != "anndata" or query.items.noun != "row":
        raise UsageError("to_anndata() needs the cells of AnnData stores. Use to_xarray().")
    with needs("to_anndata()", "anndata"):
        import anndata
        import pandas
    groups = table.first.entry.groups
    root = next(
        (
            p.removesuffix("obs")
            for p in groups
            if basename(p) == "obs" and any(n.startswith(f"{p}/") for n in table.schema)
        ),
        "",
    )
    batch = replace(query, sparse=query.sparse or not query.maps).everything(epoch)
    static = _static(query, tuple(root + top for top in ("var/", "varm/", "raw/", "uns/")))
    values = {name.removeprefix(root): v for name, v in (static | batch).items()}

    def under(top: str) -> dict[str, Any]:
        return {n.removeprefix(f"{top}/"): v for n, v in values.items() if n.startswith(f"{top}/")}

    def categories(path: str, column: Array) -> list[Any] | None:
        if path in query.schema and (encoded := query.categories(path)) is not None:
            return encoded
        recipe = table.first.entry.schema.static.get(path) or query.schema.get(path)
        if recipe is None or recipe.encoding != "categorical" or not table.decode:
            return None
        return (
            vocabulary.of_table(table, path)
            if query.is_stored(path)
            else vocabulary.ordered(column)
        )

    def frame(top: str, index: Array | None = None) -> "pandas.DataFrame":
        attrs = groups.get(root + top, {}).get("attributes") or {}
        columns = {name: v for name, v in under(top).items() if np.ndim(v) == 1}
        key = attrs.get("_index", "_index")
        index = columns.pop(key, index)
        names = [*(n for n in attrs.get("column-order", ()) if n in columns), *columns]
        series = {n: _series(columns[n], categories(f"{root}{top}/{n}", columns[n])) for n in names}
        labels = (
            None
            if index is None
            else pandas.Index(
                np.asarray(index).astype(str), object, name=None if key == "_index" else key
            )
        )
        return pandas.DataFrame(series, labels)

    def matrices(top: str, index: "pandas.Index") -> dict[str, Any]:
        found = {name: v for name, v in under(top).items() if "/" not in name}
        for name in dict.fromkeys(n.partition("/")[0] for n in under(top) if "/" in n):
            attrs = groups.get(f"{root}{top}/{name}", {}).get("attributes") or {}
            if attrs.get("encoding-type") == "dataframe":
                found[name] = frame(f"{top}/{name}").set_axis(index)
            else:
                warn(f"to_anndata() leaves out {top}/{name}, which is no array and no data frame.")
        return found

    order = query.order(epoch)
    obs = frame("obs", order.at(np.arange(len(order))))
    known = ("X", "layers", "raw", "obs", "obsm")
    for name in (n for n in batch if n.removeprefix(root).partition("/")[0] not in known):
        if np.ndim(batch[name]) == 1:
            obs[name] = _series(batch[name], query.categories(name))
        else:
            values[f"obsm/{name.replace('/', '_')}"] = batch[name]
    genes, raw_genes = frame("var"), frame("raw/var")
    if "X" in values and (values["X"].ndim != 2 or len(genes) not in (0, values["X"].shape[1])):
        raise UsageError("X no longer has a column for each gene. Give sel() a list of genes.")
    raw = (
        {"X": values["raw/X"], "var": raw_genes, "varm": matrices("raw/varm", raw_genes.index)}
        if "raw/X" in values
        else None
    )
    uns: dict[str, Any] = {}
    for path, value in under("uns").items():
        *folders, name = path.split("/")
        holder = uns
        for folder in folders:
            holder = holder.setdefault(folder, {})
        holder[name] = value[()]
    return anndata.AnnData(
        values.get("X"),
        obs,
        genes if len(genes) else None,
        uns,
        obsm=matrices("obsm", obs.index),
        varm=matrices("varm", genes.index),
        layers=under("layers"),
        raw=raw,
    )
