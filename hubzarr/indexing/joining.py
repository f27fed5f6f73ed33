"""The columns that stores have together. Whether they may be joined is for ``agreement``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hubzarr.arrays.dtypes import DType
from hubzarr.indexing.recipes import ColumnType
from hubzarr.indexing.schema import Column, Schema

_ENCODING_RANK = ("dense", "cf", "csr", "categorical", "nullable")


def join_columns(schemas: Sequence[Schema]) -> dict[str, ColumnType]:
    """The types of the columns of stores that are read one after another."""
    columns: dict[str, ColumnType] = {}
    for schema in schemas:
        for column, recipe in schema.columns.items():
            kind = ColumnType(
                recipe.encoding, recipe.dtype, recipe.shape, recipe.dims, recipe.stored
            )
            if columns.setdefault(column, kind) != kind:
                columns[column] = _widened(columns[column], kind)
    if "field" in columns and any("field" not in schema.columns for schema in schemas):
        columns["field"] = replace(columns["field"], dtype=np.dtype(object))  # None outside a plate
    return columns


def with_missing(kind: ColumnType, convention: str) -> ColumnType:
    """A type that can also say that a value is missing. In a sparse matrix, that is a zero."""
    if kind.encoding in ("csr", "image", "nullable"):
        return kind
    if kind.encoding == "categorical":
        return replace(kind, stored=_promoted(Column.of(kind, False).dtype, np.dtype(np.int8)))
    counts = kind.dtype.kind in "iu" and not kind.shape and convention != "xarray"
    if counts or kind.dtype.kind in "bV":
        return replace(kind, encoding="nullable")
    stored = None if kind.stored is None else _holding_missing(kind.stored)
    return replace(kind, dtype=_holding_missing(kind.dtype), stored=stored)


def _holding_missing(dtype: DType) -> DType:
    if dtype.kind in "iu":
        return _promoted(dtype, np.dtype(np.float32))
    return np.dtype(object) if dtype.kind in "SU" else dtype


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
