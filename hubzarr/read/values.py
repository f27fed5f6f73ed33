"""The values of one column for many rows, and how to pick from and join them."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import spread
from hubzarr.errors import needs
from hubzarr.indexing.schema import Column


@dataclass(frozen=True)
class Csr:
    """Sparse rows, kept sparse until they are handed out."""

    data: Array
    indices: Array
    indptr: Ints
    width: int

    @classmethod
    def from_dense(cls, values: Array) -> "Csr":
        rows, columns = np.nonzero(values)
        indptr = np.searchsorted(rows, np.arange(len(values) + 1))
        return cls(values[rows, columns], columns, indptr, values.shape[1])

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def take(self, rows: slice | Ints) -> "Csr":
        if isinstance(rows, slice):
            indptr = self.indptr[rows.start : rows.stop + 1]
            part = slice(indptr[0], indptr[-1])
            return Csr(self.data[part], self.indices[part], indptr - indptr[0], self.width)
        starts, stops = self.indptr[rows], self.indptr[rows + 1]
        indptr = np.append(0, np.cumsum(stops - starts))
        if indptr[-1] < 200 * len(rows) or not len(rows):
            at = spread(starts, stops - starts)
            return Csr(self.data[at], self.indices[at], indptr, self.width)
        # Long rows are cheaper to copy as slices than element by element.
        parts = list(map(slice, starts.tolist(), stops.tolist()))
        data, indices = (
            np.concatenate([a[part] for part in parts]) for a in (self.data, self.indices)
        )
        return Csr(data, indices, indptr, self.width)

    def columns(self, wanted: Ints) -> "Csr":
        """These columns, which may be in any order, and may repeat."""
        order, counts = np.argsort(wanted, kind="stable"), np.bincount(wanted, minlength=self.width)
        at = np.flatnonzero((counts > 0)[self.indices])
        copies = counts[self.indices[at]]
        indices = order[spread((np.cumsum(counts) - counts)[self.indices[at]], copies)]
        at = np.repeat(at, copies)
        indptr = np.searchsorted(at, self.indptr)
        return Csr(self.data[at], indices.astype(np.int32), indptr, len(wanted))

    def dense(self) -> Array:
        out = np.zeros((len(self), self.width), self.data.dtype)
        at = np.repeat(np.arange(len(self)) * self.width, np.diff(self.indptr))
        at += self.indices.astype(np.int64, copy=False)
        np.add.at(out.reshape(-1), at, self.data)  # repeated entries add up, as in SciPy
        return out

    def scipy(self, copy: bool = False) -> Any:
        with needs("sparse=True", "scipy"):
            from scipy.sparse import csr_matrix
        parts = self.data, self.indices, self.indptr
        return csr_matrix(parts, shape=(len(self), self.width), copy=copy)


Values = Array | Csr
Convert = Callable[[Values], Values]
"""It works on the last axes alone, so it suits items, windows and batches alike."""


@dataclass(frozen=True)
class Deferred:
    """Values that take their size only as they are handed out. Windows share their rows so."""

    values: Values
    index: Ints | None = None  # with a second axis for windows
    converts: tuple[Convert, ...] = ()

    @staticmethod
    def of(values: "Held") -> "Deferred":
        return values if isinstance(values, Deferred) else Deferred(values)

    def at(self, index: Ints) -> "Deferred":
        return replace(self, index=index if self.index is None else self.index[index])

    def then(self, convert: Convert) -> "Deferred":
        return replace(self, converts=(*self.converts, convert))


Held = Values | Deferred


def converted(values: Held, convert: Convert) -> Held:
    return values.then(convert) if isinstance(values, Deferred) else convert(values)


def dense(values: Values) -> Array:
    return values.dense() if isinstance(values, Csr) else values


def each_object(values: Array, function: Callable[[Any], Any]) -> Array:
    """Apply a function to each object that is not None."""
    items = [None if item is None else function(item) for item in values.flat]
    return objects(items).reshape(values.shape)


def empty(column: Column, region: Mapping[str, Sized] | None = None) -> Values:
    """No items of a column."""
    lengths = {dim: len(steps) for dim, steps in (region or {}).items()}
    shape = [lengths.get(d, n or 0) for d, n in zip(column.dims, column.shape, strict=True)]
    if column.encoding == "image":
        return objects([])
    values = np.empty((0, *shape), column.dtype)
    if column.encoding == "csr" and len(shape) == 1:
        return Csr.from_dense(values)
    return np.ma.MaskedArray(values) if column.encoding == "nullable" else values


def from_batch(values: Any) -> Values:
    """The values of a column as users have them in a batch."""
    if hasattr(values, "tocsr"):
        matrix = values.tocsr()
        return Csr(matrix.data, matrix.indices, matrix.indptr.astype(np.int64), matrix.shape[1])
    return objects(values) if isinstance(values, list) else np.asanyarray(values)


def objects(items: Sequence[Any]) -> Array:
    """A 1-d object array, whatever the items look like to NumPy."""
    return np.fromiter(items, object, len(items))


def take(values: Held, index: slice | Ints) -> Values:
    """``index`` has two axes for windows, which are never sparse."""
    if isinstance(values, Deferred):
        found = take(values.values, index if values.index is None else values.index[index])
        for convert in values.converts:
            found = convert(found)
        return found
    if not isinstance(values, Csr):
        if isinstance(index, slice) or type(values) is not np.ndarray:
            return values[index]
        return values.take(index, axis=0)  # for short rows, far faster than indexing
    if isinstance(index, slice) or index.ndim == 1:
        return values.take(index)
    return values.take(index.ravel()).dense().reshape(*index.shape, values.width)


def concatenate(parts: Sequence[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    arrays = [part for part in parts if not isinstance(part, Csr)]
    if arrays:
        join: Any = np.ma.concatenate if np.ma.isMaskedArray(arrays[0]) else np.concatenate
        joined: Array = join(arrays)
        return joined
    sparse = [part for part in parts if isinstance(part, Csr)]
    lengths = np.concatenate([np.diff(part.indptr) for part in sparse])
    data = np.concatenate([part.data for part in sparse])
    indices = np.concatenate([part.indices for part in sparse])
    return Csr(data, indices, np.append(0, np.cumsum(lengths)), sparse[0].width)


def unshared(values: Held) -> Held:
    """Windows that share no row are a view of their rows, and need no copy."""
    if not isinstance(values, Deferred) or (index := values.index) is None:
        return values
    rows = values.values
    if isinstance(rows, Csr) or index.size != len(rows) or (np.diff(index.ravel()) != 1).any():
        return values
    return Deferred(rows.reshape(*index.shape, *rows.shape[1:]), None, values.converts)


def _joined(parts: Sequence[Held]) -> Held:
    deferred = [Deferred.of(part) for part in parts]
    values = concatenate([part.values for part in deferred])
    if not isinstance(first := parts[0], Deferred):
        return values
    starts = np.cumsum([0, *(len(part.values) for part in deferred)])
    shifted = [p.index + at for p, at in zip(deferred, starts, strict=False) if p.index is not None]
    return Deferred(values, np.concatenate(shifted) if shifted else None, first.converts)


@dataclass(frozen=True)
class Block:
    """Some items. Each is ``values[index[k]]``, so shuffling copies nothing yet."""

    columns: Mapping[str, Held]
    count: int
    index: Ints | None = None

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        """Blocks that have no index, end to end."""
        columns = {name: _joined([b.columns[name] for b in blocks]) for name in blocks[0].columns}
        return cls(columns, sum(block.count for block in blocks))

    def reordered(self, order: Ints) -> "Block":
        return Block(self.columns, len(order), order if self.index is None else self.index[order])

    def batch(self, start: int = 0, stop: float = math.inf) -> dict[str, Values]:
        part = slice(start, int(min(stop, self.count)))
        index = part if self.index is None else self.index[part]
        return {name: take(values, index) for name, values in self.columns.items()}
