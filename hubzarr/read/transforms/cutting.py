"""``sel`` and ``isel``: along the rows they choose items, along other dimensions they cut them."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr._common.text import listed, plural
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import as_ints, as_key
from hubzarr.errors import RowIndexError, UnknownNameError, UsageError, warn
from hubzarr.indexing.schema import Column
from hubzarr.read.dimensions import Dimension
from hubzarr.read.items.cuts import Cut
from hubzarr.read.labels import Labels, Search, is_scalar, truths
from hubzarr.read.picks import Pick
from hubzarr.read.query import Query, digest
from hubzarr.read.transforms import choosing, ordering
from hubzarr.stores.slicing import is_integer, positions

_Group = tuple[Dimension | None, int | None]
"""Columns that are cut alike: their dimension as it is stored, and its present length."""


def sel(query: Query, epoch: int, keys: Mapping[str, Any]) -> Query:
    before = query  # a mask follows the items as they were before any of these keys
    for name, key in keys.items():
        if callable(key) and not hasattr(key, "__array__"):
            raise UsageError(
                f"sel() takes labels, not a function. Use filter(function, input_columns={name!r})."
            )
        if name == query.table.split.row_dim or _holds_scalars(query, name):
            query = choosing.where(query, epoch, name, key, before.order(epoch))
        else:
            query = _cut(query.settled(), name, key, _by_label)
    return query


def _holds_scalars(query: Query, name: str) -> bool:
    if name in query.schema:  # a window has one for each of its rows
        return query.schema[name].dims in ((), (query.table.split.row_dim,))
    stored = query.table.split.columns.get().get(name)
    return stored is not None and not stored.shape


def isel(query: Query, epoch: int, keys: Mapping[str, Any]) -> Query:
    for name, key in keys.items():
        if name in (query.table.split.row_dim, query.table.split.coordinate):
            if query.items.tiled:
                raise UsageError(
                    f"A step of {name!r} has many {plural(query.items.noun)}. Call isel() before "
                    "they are cut, or choose among them with select()."
                )
            query = select(query, epoch, key)
        else:
            query = _cut(query.settled(), name, key, _by_position)
    return query


def select(query: Query, epoch: int, key: Any) -> Query:
    count = len(query.order(epoch))
    steps = _pick(key, count, query.table.split.row_dim).of(count)
    if count and not len(steps):
        warn(
            f"The selection leaves no {query.items.noun}: it names none of the {count:,} positions."
        )
    return ordering.select(query, epoch, steps)


def _pick(key: Any, length: int | None, dim: str) -> Pick:
    if isinstance(key, range) and (not key or 0 <= key[0] <= key[-1] < (length or 0)):
        key = as_key(key) if key else slice(0)
    try:
        if isinstance(key, slice):
            key.indices(0)
            return Pick(key)
        if not is_scalar(key) and not hasattr(key, "__array__"):
            key = list(key)
        if (mask := truths(key)) is not None and length not in (None, len(mask)):
            raise ValueError(f"the mask has {len(mask):,} entries, not {length:,}")
        if length is None:  # each image checks it
            steps = np.atleast_1d(np.flatnonzero(mask) if mask is not None else key)
            return Pick(steps.astype(np.int64, casting="same_kind"), is_integer(key))
        return Pick(positions(key if mask is None else mask, length), is_integer(key))
    except RowIndexError as error:
        raise RowIndexError(f"Along {dim!r}: {error} To go by label, use sel().") from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot index {dim!r} with this: {error}.") from None


def _by_position(query: Query, name: str, key: Any, group: _Group) -> Pick:
    pick = _pick(key, group[1], name)
    if group[1] and not len(pick.of(group[1])):
        warn(f"The selection leaves nothing of {name!r}, which is {group[1]:,} long.")
    return pick


def _by_label(query: Query, name: str, key: Any, group: _Group) -> Pick:
    dimension, static = group[0], query.static
    if truths(key) is not None:
        return _by_position(query, name, key, group)
    labels: Array | None = None
    if dimension is not None:
        labels = static[name] if name in dimension.static else static.labels(dimension)
    if labels is None or labels.ndim != 1 or group[1] not in (None, len(labels)):
        raise UnknownNameError(
            f"{query.table.label} has no coordinate {name!r} that labels this dimension alike in "
            "every item. Go by position with isel(), or call sel() before patches() and crops()."
        )
    search = Search(Labels.of(name, labels), key)
    steps = search.positions(labels)
    if len(labels):
        ends = labels[:8] if len(labels) <= 8 else labels[[0, -1]]
        shown = listed(map(str, ends) if labels.dtype.kind in "Mm" else ends.tolist())
        told = f"has {shown}" if len(labels) <= 8 else f"runs from {shown.replace(', ', ' to ')}"
        if not search.warn_of_absent(f"(which {told})", _hint(search, labels)) and not len(steps):
            warn(f"The selection leaves nothing of {name!r}, since it was given no key.")
    return Pick(steps, is_scalar(key) and len(steps) == 1)


def _hint(search: Search, labels: Array) -> str:
    if not (absent := [key for key in search.absent[:1] if isinstance(key, str)]):
        return ""
    names = {str(label).lower(): str(label) for label in labels.tolist()}
    close = difflib.get_close_matches(absent[0].lower(), names, 1, 0.8)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def _groups(query: Query, name: str) -> tuple[str, dict[_Group, list[str]]]:
    """The dimension that a name stands for, and the columns that have it."""
    items, static = query.items, query.static
    names = [*query.output.sources]
    if "image" in items.columns and query.table.split.convention == "ome":  # labels lie over it
        names = [*dict.fromkeys(["image", *names])]
    columns: dict[str, Column] = {n: items.columns[n] for n in names}
    dims = list(dict.fromkeys(dim for column in columns.values() for dim in column.dims))
    dim = name if name in dims else next((d for d in dims if d in static.called(name)), None)
    if dim is None:
        stored = (n for n, column in query.table.schema.items() if not column.shape)
        scalars = dict.fromkeys([query.table.split.row_dim, *stored])
        raise UnknownNameError(
            f"{query.table.label} has no coordinate {name!r}, and no column has such a dimension. "
            f"Along the rows there are {listed(scalars)}, and "
            f"within a row {listed(dims)}."
        )
    groups: dict[_Group, list[str]] = {}
    for own, column in columns.items():
        if dim in column.dims:
            dimension = None if dim in items.tiled else static.of(own, column, dim)
            if name == dim or (dimension and (name in dimension.names or name in dimension.static)):
                groups.setdefault((dimension, column.shape[column.dims.index(dim)]), []).append(own)
    if not groups:
        raise UsageError(f"{name!r} labels none of these columns. Call sel() before patches().")
    return dim, groups


def _cut(
    query: Query, name: str, key: Any, find: Callable[[Query, str, Any, _Group], Pick]
) -> Query:
    dim, groups = _groups(query, name)
    first, convention = next(iter(groups)), query.table.split.convention
    by_position = find is _by_position or truths(key) is not None
    picks: dict[str, tuple[str, Pick]] = {}
    static, told = query.static, []
    for group, names in groups.items():
        if convention == "ome" and group != first:  # a label follows its image, or holds for all
            pick = picks[groups[first][0]][1]
            if group[1] == 1:
                pick = Pick(np.zeros(1, np.int64), pick.drops)
        elif by_position and group[1] != first[1]:
            if convention == "anndata":  # as in anndata, raw keeps all its genes
                continue
            raise UsageError(
                f"The dimension {dim!r} is {group[1]} long in {names[0]!r} but {first[1]} in "
                "another column. Choose columns of one size with select_columns() first."
            )
        else:
            pick = find(query, name, key, group)
        if query.items.tiled and any(query.items.columns[n].encoding == "image" for n in names):
            raise UsageError(f"The patches of {names[0]!r} differ in shape. Cut {dim!r} before.")
        picks |= dict.fromkeys(names, (dim, pick))
        if group[0] is not None and (group == first or group[0] is not first[0]):
            static = static.cut(group[0], pick)
        steps = pick.key
        told.append(repr(steps) if isinstance(steps, slice) else digest(as_ints(steps)))
    return replace(query.over(Cut(query.items, picks)), static=static).noting("cut", dim, told)
