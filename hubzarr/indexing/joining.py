"""Whether stores can be one dataset, and the columns that they then have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr.arrays.dtypes import DType
from hubzarr.errors import DataError
from hubzarr.indexing.recipes import ColumnType, Recipe
from hubzarr.indexing.schema import Column, Schema

_ENCODING_RANK = ("dense", "cf", "csr", "categorical", "nullable")


def signature(schema: Schema) -> dict[str, str]:
    """The facts that joined stores must share, in words."""
    facts = {"the kind of store": schema.convention, "the row dimension": repr(schema.dim)}
    if schema.convention == "ome":
        return facts  # images may differ in everything, and labels may be absent
    for name, recipe in schema.columns.items():
        sizes = zip(recipe.dims, recipe.shape, strict=True)
        shape = ", ".join(f"{dim}={size}" for dim, size in sizes)
        facts[f"the column {name!r}"] = f"{_family(recipe, schema.convention)} of shape ({shape})"
    for name, recipe in schema.columns.items():
        if recipe.units is not None:
            facts[f"the unit of {name!r}"] = repr(recipe.units)
    return facts | {f"the digest of {name}": digest for name, digest in schema.anchors.items()}


def _family(recipe: Recipe, convention: str) -> str:
    """What a column holds, leaving out whatever can be widened without loss."""
    dtype = recipe.dtype
    if dates := recipe.dates:
        return "dates" if dates.gregorian else f"dates in the {dates.calendar} calendar"
    if dtype.kind == "m":
        return "durations"
    if dtype.kind in "OU":
        return "text or labels"
    if dtype == np.uint64 or dtype.kind not in "iufS":
        return str(dtype)
    if dtype.kind != "S" and convention in ("xarray", "anndata"):
        return "numbers"  # whether they are floats may depend on a mask
    return {"f": "floats", "S": "bytes"}.get(dtype.kind, "integers")


def difference(first: Schema, second: Schema) -> tuple[str, str, str] | None:
    """The first fact on which two stores differ, with its two values."""
    ours, theirs = signature(first), signature(second)
    differing = (fact for fact in ours | theirs if ours.get(fact) != theirs.get(fact))
    return next(((f, ours.get(f, "absent"), theirs.get(f, "absent")) for f in differing), None)


def join_columns(stores: Sequence[tuple[str, Schema]]) -> dict[str, ColumnType]:
    """The types of the columns of named stores, read one after another."""
    first_name, first = stores[0]
    expected = signature(first)
    columns: dict[str, ColumnType] = {}
    for name, schema in stores:
        if signature(schema) != expected and (found := difference(first, schema)):
            raise DataError(
                f"The store {name!r} cannot be joined with {first_name!r}: {found[0]} is "
                f"{found[2]} in the one and {found[1]} in the other. Keep them apart: upload "
                "it with --config NAME."
            )
        for column, recipe in schema.columns.items():
            kind = ColumnType(
                recipe.encoding, recipe.dtype, recipe.shape, recipe.dims, recipe.stored
            )
            if columns.setdefault(column, kind) != kind:
                columns[column] = _widened(columns[column], kind)
    if "field" in columns and any("field" not in schema.columns for _, schema in stores):
        columns["field"] = replace(columns["field"], dtype=np.dtype(object))  # None outside a plate
    return columns


def _widened(first: ColumnType, second: ColumnType) -> ColumnType:
    wide = max(first, second, key=lambda kind: len(kind.dims))
    encoding, stored = first.encoding, None
    if encoding != second.encoding:
        encoding = max(encoding, second.encoding, key=_ENCODING_RANK.index)
    if first.stored is not None or second.stored is not None:
        stored = _promoted(*(Column.of(kind, decode=False).dtype for kind in (first, second)))
    ours, theirs = (dict(zip(kind.dims, kind.shape, strict=True)) for kind in (first, second))
    shape = wide.shape
    if ours != theirs:
        shape = tuple(ours[d] if ours.get(d) == theirs.get(d) else None for d in wide.dims)
    dtype = _promoted(first.dtype, second.dtype)
    return ColumnType(encoding, dtype, shape, wide.dims, stored, written=wide.to_json())


def _promoted(first: DType, second: DType) -> DType:
    return first if first == second else np.dtype(np.result_type(first, second).str)
