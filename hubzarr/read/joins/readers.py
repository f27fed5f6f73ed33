"""Read a store's columns as its split has them, where the join is not exact."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from hubzarr._common.memo import Memo
from hubzarr.arrays import dtypes, label_sets
from hubzarr.arrays.dtypes import Array, DType, Ints
from hubzarr.arrays.grid import Indices, as_ints
from hubzarr.errors import DataError
from hubzarr.indexing.agreement import crs
from hubzarr.indexing.agreement.members import Member, OpenStore
from hubzarr.indexing.agreement.modes import Join
from hubzarr.indexing.model import Entry, Split
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import Column
from hubzarr.read.columns import Cost, Dense, Reader, Region, Setting
from hubzarr.read.values import Csr, Values
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import ONCE, Visit

Widen = Callable[[Array, DType], Array]

_PLACES_BYTES = 256 * 10**6


class Alignment:
    """Where the labels of a split lie in each of its stores."""

    def __init__(self, split: Split, open_store: OpenStore) -> None:
        self.split, self.join, self._open_store = split, Join(split.choices.join), open_store
        self._members: Memo[Member] = Memo()
        self._places: Memo[Array] = Memo(capacity=_PLACES_BYTES)

    def member(self, entry: Entry) -> Member:
        return self._members.get(entry.key, lambda: Member.of_entry(entry, self._open_store))

    def axes(self, entry: Entry, name: str) -> dict[int, str]:
        """The axes of a column or static array along which the stores differ."""
        if not (labels := self.split.labels.get()):
            return {}
        axes = self.join.axes(self.member(entry)).items()
        return {axis.along[name]: key for key, axis in axes if key in labels and name in axis.along}

    def places(self, entry: Entry, axis: str) -> Array:
        """For each of the split's labels, its position in this store, or -1."""
        member = self.member(entry)

        def find() -> Array:
            wanted, own = self.split.labels.get()[axis], self.join.labels(member, axis)
            return label_sets.places(wanted, own).astype(np.int32)

        key = axis, self.join.signature(member, axis)
        return self._places.get(key, find, lambda places: places.nbytes)

    def recipe(self, entry: Entry, name: str) -> Recipe | None:
        """That of a column, which in a join by position may be a coordinate of the store."""
        schema = entry.schema
        if name in schema.columns or self.join.mode != "position":
            return schema.columns.get(name)
        if self.split.columns.get()[name].encoding != "constant":
            return schema.static.get(name)
        claim = crs.first_of(name, self.join.profile(self.member(entry)).claims)
        return claim and crs.recipe_of(claim)

    def reader(self, entry: Entry, name: str, own: Reader, column: Column, widen: Widen) -> Reader:
        """``own`` reads the store's recipe as it is."""
        if self.join.mode == "exact" or self.split.convention == "ome":
            return own
        if name not in entry.schema.columns:
            return Repeated(own if self.recipe(entry, name) else None, column, own.setting)
        axes = self.axes(entry, name)
        sizes = (column.shape[at] if at in axes else n for at, n in enumerate(own.shape))
        if len(own.shape) != len(column.shape) or (*sizes,) != column.shape:
            raise DataError(
                f"The index says that {name!r} has the shape {column.shape}, which it has not in "
                f"{entry.name!r}. Run `hubzarr index`."
            )
        if not axes:
            return own
        return Aligned(
            own, column, lambda: {at: self.places(entry, axes[at]) for at in axes}, widen
        )


def missing(shape: tuple[int, ...], column: Column) -> Array:
    """Values that are all missing, in the column's own way."""
    dtype = column.dtype
    if dtype.hasobject:
        return np.full(shape, None, object)
    if column.encoding == "nullable":
        return np.ma.MaskedArray(np.zeros(shape, dtype), np.ones(shape, bool))
    if column.encoding in ("csr", "categorical"):
        return np.full(shape, 0 if column.encoding == "csr" else -1, dtype)
    return np.full(shape, "NaT" if dtype.kind in "Mm" else np.nan, dtype)


def _as_joined(column: Column, like: Recipe) -> Recipe:
    return replace(like, shape=column.shape, dims=column.dims)


class Repeated(Reader):
    """The same value in every row: one of the store's coordinates, or a missing one."""

    def __init__(self, own: Reader | None, column: Column, setting: Setting) -> None:
        recipe = own.recipe if own else Recipe(column.encoding, column.dtype)
        super().__init__(_as_joined(column, recipe), setting)
        self._own, self._column = own, column

    @cached_property
    def cost(self) -> Cost:
        items = 1 if self._column.encoding == "csr" else math.prod(self.shape)
        return Cost(row_bytes=max(items * dtypes.item_bytes(self._column.dtype), 1))

    def _value(self) -> Array:
        if isinstance(self._own, Dense):
            return np.asarray(self._own.read(None, ONCE))
        if self._own:
            return np.array(self.recipe.values[0], self._column.dtype)
        return missing(self.shape, self._column)

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Values:
        if self._column.encoding == "csr":
            data, indptr = np.empty(0, self._column.dtype), np.zeros(len(rows) + 1, np.int64)
            return Csr(data, np.empty(0, np.int32), indptr, self.shape[0])
        value = self._kept.get(None, self._value) if self._own else self._value()
        for at, dim in enumerate(self.recipe.dims):
            if dim in (region := region or {}):
                value = value.take(as_ints(region[dim]), at)
        return value.reshape(1, *value.shape).repeat(len(rows), 0)


class Aligned(Reader):
    """A column with its values moved to the labels of the split."""

    def __init__(
        self, own: Reader, column: Column, places: Callable[[], Mapping[int, Array]], widen: Widen
    ) -> None:
        super().__init__(_as_joined(column, own.recipe), own.setting)
        self._own, self._column, self._places, self._widen = own, column, places, widen

    @cached_property
    def cost(self) -> Cost:
        cost, grown = self._own.cost, math.prod(self.shape) / max(math.prod(self._own.shape), 1)
        dense = isinstance(self._own, Dense)
        return replace(cost, row_bytes=cost.row_bytes * (1 + grown * dense))

    @property
    def element(self) -> DType:
        return self._own.element

    def _wanted(self, region: Region | None) -> tuple[Region, dict[int, Ints]]:
        """The store's own region, and for each aligned axis, where in that each step lies."""
        own, moves = dict(region or {}), {}
        for at, places in self._places().items():
            dim = self.recipe.dims[at]
            places = places[as_ints(own[dim])] if dim in own else places
            there = np.unique(places[places >= 0]).astype(np.int64)
            together = len(there) and there[-1] - there[0] == len(there) - 1
            own[dim] = range(there[0], there[-1] + 1) if together else there
            moves[at] = np.where(places >= 0, np.searchsorted(there, places), -1)
        return own, moves

    def needs(self, rows: Indices, visit: Visit, region: Region | None = None) -> list[Need]:
        dense = isinstance(self._own, Dense)
        return self._own.needs(rows, visit, self._wanted(region)[0] if dense else None)

    def read(self, rows: Indices, visit: Visit, region: Region | None = None) -> Values:
        if not isinstance(self._own, Dense):
            matrix = self._own.read(rows, visit)
            assert isinstance(matrix, Csr)
            return _moved(matrix, self._places()[0])
        own, moves = self._wanted(region)
        values = self._widen(self._own.read(rows, visit, own), self._column.dtype)
        for at, places in moves.items():
            if (places < 0).any():  # -1 picks this slice
                gap = missing((*values.shape[: at + 1], 1, *values.shape[at + 2 :]), self._column)
                join = np.ma.concatenate if np.ma.isMaskedArray(gap) else np.concatenate
                values = join([values, gap], at + 1)
            values = values.take(places, at + 1)
        return values


def _moved(matrix: Csr, places: Array) -> Csr:
    targets = np.full(matrix.width, -1, np.int32)
    targets[places[places >= 0]] = np.flatnonzero(places >= 0)
    indices = targets[matrix.indices]
    if (kept := indices >= 0).all():
        return Csr(matrix.data, indices, matrix.indptr, len(places))
    indptr = np.append(0, np.cumsum(kept))[matrix.indptr]
    return Csr(matrix.data[kept], indices[kept], indptr, len(places))
