"""Whether stores can be one dataset, and the columns that they then have."""

from collections.abc import Sequence

import numpy as np

from hubzarr.arrays import dtypes
from hubzarr.arrays.cf import Coding
from hubzarr.errors import DataError
from hubzarr.indexing.schema import Recipe, Schema

_TYPE_FIELDS = ("encoding", "dtype", "stored", "shape", "dims")
_ENCODING_RANK = ("dense", "cf", "csr", "categorical", "nullable")


def signature(rows: Schema) -> dict[str, str]:
    """The facts that joined stores must share, in words."""
    facts = {"the kind of store": rows.convention, "the row dimension": repr(rows.dim)}
    if rows.convention == "ome":
        return facts  # images may differ in everything, and labels may be absent
    for name, recipe in rows.columns.items():
        sizes = zip(recipe["dims"], recipe["shape"], strict=True)
        shape = ", ".join(f"{dim}={size}" for dim, size in sizes)
        facts[f"the column {name!r}"] = f"{_family(recipe, rows.convention)} of shape ({shape})"
    for name, recipe in rows.columns.items():
        if "units" in recipe:
            facts[f"the unit of {name!r}"] = repr(recipe["units"])
    return facts | {f"the digest of {name}": digest for name, digest in rows.anchors.items()}


def _family(recipe: Recipe, convention: str) -> str:
    """What a column holds, leaving out whatever can be widened without loss."""
    dtype = dtypes.from_numpy_json(recipe["dtype"])
    if "coding" in recipe and (dates := Coding.from_json(recipe["coding"]).dates):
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


def join_columns(stores: Sequence[tuple[str, Schema]]) -> dict[str, Recipe]:
    """The types of the columns of named stores, read one after another."""
    first_name, first = stores[0]
    expected = signature(first)
    columns: dict[str, Recipe] = {}
    for name, rows in stores:
        if signature(rows) != expected and (found := difference(first, rows)):
            raise DataError(
                f"The store {name!r} cannot be joined with {first_name!r}: {found[0]} is "
                f"{found[2]} in the one and {found[1]} in the other. Keep them apart: upload "
                "it with --config NAME."
            )
        for column, recipe in rows.columns.items():
            kind = {field: recipe[field] for field in _TYPE_FIELDS if field in recipe}
            if columns.setdefault(column, kind) != kind:
                columns[column] = _widened(columns[column], kind)
    if "field" in columns and any("field" not in rows.columns for _, rows in stores):
        columns["field"] |= {"dtype": "|O"}  # None for images outside a plate
    return columns


def _widened(first: Recipe, second: Recipe) -> Recipe:
    wide = max(first, second, key=lambda kind: len(kind["dims"])).copy()
    if first["encoding"] != second["encoding"]:
        wide["encoding"] = max(first["encoding"], second["encoding"], key=_ENCODING_RANK.index)
    wide["dtype"] = _promoted(first["dtype"], second["dtype"])
    if "stored" in first or "stored" in second:
        wide["stored"] = _promoted(*(kind.get("stored", kind["dtype"]) for kind in (first, second)))
    sizes = [dict(zip(kind["dims"], kind["shape"], strict=True)) for kind in (first, second)]
    if sizes[0] != sizes[1]:
        wide["shape"] = [
            sizes[0][d] if sizes[0].get(d) == sizes[1].get(d) else None for d in wide["dims"]
        ]
    return wide


def _promoted(first: object, second: object) -> object:
    if first == second:
        return first
    return np.result_type(dtypes.from_numpy_json(first), dtypes.from_numpy_json(second)).str
