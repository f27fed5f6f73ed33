"""Turn blocks into the rows and batches that users see."""

import difflib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from hubzarr._common.text import listed
from hubzarr.arrays.dtypes import DType
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read import values as value_ops
from hubzarr.read.mapping import Map, Row, unbatched
from hubzarr.read.values import Block, Csr, Deferred, Held, Values


@dataclass(frozen=True)
class Field:
    """Where an output column comes from: a stored column, or a field of its records."""

    column: str
    path: tuple[str, ...] = ()
    floats: DType | None = None  # what such a field is cast to, if it holds those

    def of(self, columns: Mapping[str, Held]) -> Held:
        values = columns[self.column]
        return value_ops.converted(values, self._inner) if self.path else values

    def _inner(self, records: Values) -> Values:
        values = value_ops.dense(records)
        for name in self.path:
            values = np.ascontiguousarray(values[name])
        return values.astype(self._cast(values.dtype), copy=False)

    def _cast(self, dtype: DType) -> DType:
        return self.floats if self.floats is not None and dtype.kind == "f" else dtype

    def type_of(self, column: Column) -> Column:
        for name in self.path:
            dtype = column.dtype[name]
            dims = (*column.dims, *(f"{name}_{axis}" for axis in range(len(dtype.shape))))
            shape = (*column.shape, *dtype.shape)
            column = Column(self._cast(dtype.base), shape, dims, column.encoding)
        return column


def pick(
    label: str,
    available: Mapping[str, Field],
    dtype_of: Callable[[Field], DType],
    names: str | Sequence[str],
) -> dict[str, Field]:
    """Look up columns by name or glob; "headers.inline" is a field of the column "headers"."""

    def find(name: str) -> Field | None:
        if name in available:
            return available[name]
        for at in (k for k, character in enumerate(name) if character == "."):
            outer = find(name[:at])
            if outer and name[at + 1 :] in (dtype_of(outer).names or ()):
                return Field(outer.column, (*outer.path, name[at + 1 :]))
        return None

    picked: dict[str, Field] = {}
    for name in [names] if isinstance(names, str) else names:
        field = find(name) if isinstance(name, str) else None
        if not field and (found := [own for own in available if fnmatchcase(own, str(name))]):
            picked |= {own: available[own] for own in found}
            continue
        if not field:
            close = difflib.get_close_matches(str(name), available, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UnknownNameError(
                f"{label} has no column {name!r}.{hint} Its columns are {listed(available, 30)}; "
                "arrays with no row axis are in .static."
            )
        picked[name] = field
    if not picked:
        raise UsageError(f"No column was chosen. Name some of {listed(available)}.")
    return picked


@dataclass(frozen=True)
class Output:
    """The names and forms that columns take in rows and batches."""

    fields: Mapping[str, Field]
    as_lists: frozenset[str]  # columns of images
    sparse: bool
    maps: tuple[Map, ...] = ()
    batch_rows: int = 1  # what a batched function is given while rows are iterated over

    @property
    def sources(self) -> list[str]:
        """The columns to read."""
        return list(dict.fromkeys(field.column for field in self.fields.values()))

    def _columns(self, block: Block) -> Block:
        columns = {name: field.of(block.columns) for name, field in self.fields.items()}
        if block.index is None:
            columns = {name: value_ops.unshared(values) for name, values in columns.items()}
        return Block(columns, block.count, block.index)

    def _finish(self, name: str, values: Values) -> Any:
        if isinstance(values, Csr):
            return values.scipy() if self.sparse else values.dense()
        return values.tolist() if name in self.as_lists else values

    def batch(self, blocks: Iterable[Block]) -> Row:
        return self._join([self._columns(block).batch() for block in blocks])

    def _join(self, parts: list[dict[str, Values]]) -> Row:
        joined = {  # each column is let go of once it is copied
            name: value_ops.concatenate([part.pop(name) for part in parts]) for name in self.fields
        }
        batch = {name: self._finish(name, values) for name, values in joined.items()}
        for step in self.maps:
            batch = step.batch(batch, len(next(iter(joined.values()))))
        return batch

    def batches(self, blocks: Iterable[Block], size: int) -> Iterator[tuple[Row, int]]:
        """Batches of ``size`` items and then the rest, each with its length."""
        parts: list[dict[str, Values]] = []
        held = 0
        for block in map(self._columns, blocks):
            at = 0
            while at < block.count:
                count = min(size - held, block.count - at)
                parts.append(block.batch(at, at + count))
                at, held = at + count, held + count
                if held == size:
                    yield self._join(parts), size
                    parts, held = [], 0
            del block  # before the next is decoded
        if held:
            yield self._join(parts), held

    def rows(self, block: Block) -> Iterator[Row]:
        if any(step.batched for step in self.maps):
            batches = self.batches([block], self.batch_rows)
            return (row for batch, count in batches for row in unbatched(batch, count))
        block = self._columns(block)
        names = list(block.columns)
        streams = [self._each(name, values, block) for name, values in block.columns.items()]
        rows: Iterator[Row]
        rows = (dict(zip(names, row, strict=False)) for row in zip(*streams, strict=False))
        for step in self.maps:
            rows = map(step.row, rows)
        return rows

    def _each(self, name: str, values: Held, block: Block) -> Iterable[Any]:
        if not isinstance(values, Csr | Deferred):
            if block.count > len(values):  # a row that comes twice may be changed in between
                return (values[[row]][0] for row in _ints(block))
            return values if block.index is None else map(values.__getitem__, _ints(block))
        singles = (value_ops.take(values, slice(row, row + 1)) for row in _ints(block))
        return (
            row.scipy(copy=True)
            if self.sparse and isinstance(row, Csr)
            else self._finish(name, row)[0]
            for row in singles
        )


def _ints(block: Block) -> Iterable[int]:
    """A block's index as Python's numbers, which are faster to index with, but large."""
    if (index := block.index) is None:
        return range(block.count)
    return itertools.chain.from_iterable(
        index[start : start + 4096].tolist() for start in range(0, len(index), 4096)
    )
