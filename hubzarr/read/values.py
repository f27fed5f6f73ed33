"""The values of one column for many rows, and how to pick from and join them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import spread
from hubzarr.errors import needs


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

    def dense(self) -> Array:
        out = np.zeros((len(self), self.width), self.data.dtype)
        at = np.repeat(np.arange(len(self)) * self.width, np.diff(self.indptr))
        at += self.indices.astype(np.int64, copy=False)
        np.add.at(out.reshape(-1), at, self.data)  # repeated entries add up, as in SciPy
        return out

    def scipy(self) -> Any:
        with needs("sparse=True", "scipy"):
            from scipy.sparse import csr_matrix
        return csr_matrix((self.data, self.indices, self.indptr), shape=(len(self), self.width))


Values = Array | Csr


def objects(items: Sequence[Any]) -> Array:
    """A 1-d object array, whatever the items look like to NumPy."""
    return np.fromiter(items, object, len(items))


def take(values: Values, index: slice | Ints) -> Values:
    """``index`` has two axes for windows, which are never sparse."""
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


@dataclass(frozen=True)
class Block:
    """Some items. Each is ``values[index[k]]``, so shuffling and windows copy nothing yet."""

    columns: dict[str, Values]
    count: int
    index: Ints | None = None

    def reordered(self, order: Ints) -> "Block":
        return Block(self.columns, len(order), order if self.index is None else self.index[order])

    def batch(self, start: int = 0, stop: float = math.inf) -> dict[str, Values]:
        part = slice(start, int(min(stop, self.count)))
        index = part if self.index is None else self.index[part]
        return {name: take(values, index) for name, values in self.columns.items()}
