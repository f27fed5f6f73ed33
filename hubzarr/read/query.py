"""A table with transforms applied: which items, in what order, with which columns."""

import hashlib
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.memo import Memo
from hubzarr._common.memory import require_memory
from hubzarr.arrays.dtypes import TEXT, Array, DType, Ints, item_bytes
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, warn
from hubzarr.indexing.schema import Column
from hubzarr.read import prefetch
from hubzarr.read import values as value_ops
from hubzarr.read.aligned_static import static_of
from hubzarr.read.cursor import Progress
from hubzarr.read.dimensions import Dimensions
from hubzarr.read.items.base import Items
from hubzarr.read.items.computed import Computed
from hubzarr.read.items.converted import Cast
from hubzarr.read.mapping import Map, Row, column_of
from hubzarr.read.mixing import mixing_of
from hubzarr.read.order import Arrangement, Order
from hubzarr.read.outputs import Field, Output, pick
from hubzarr.read.schedule import Budget, Scheduler
from hubzarr.read.table import Table
from hubzarr.read.values import Block
from hubzarr.stores.visit import ONCE, Visit

_MOST_BATCH_ROWS = 65_536
_MAPPED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Query:
    """A dataset's immutable state. Each transform returns a new one."""

    items: Items
    arrangement: Arrangement
    fields: Mapping[str, Field]
    static: Dimensions
    budget: Budget
    sparse: bool = False
    floats: DType | None = None  # what floating-point columns are cast to
    maps: tuple[Map, ...] = ()
    steps: tuple[Any, ...] = ()  # what was done to it, as JSON
    buffer_size: int | None = None
    unseeded: bool = False

    @classmethod
    def of(
        cls,
        table: Table,
        columns: str | Sequence[str] | None,
        max_memory: int,
        sparse: bool = False,
        dtype: DType | None = None,
    ) -> "Query":
        fields = {name: Field(name) for name in table.schema}
        items = Items(table) if dtype is None else Cast(Items(table), dtype)
        static = Dimensions(table, static_of(table))
        arrangement, budget = Arrangement(table.rows), Budget(max_memory)
        query = cls(items, arrangement, fields, static, budget, sparse, dtype)
        if columns is not None:
            query = query.with_columns(columns)
        table.first.entry.detail.get()  # a damaged index must not pass for a missing codec
        readable = {}
        for name, field in query.fields.items():
            try:
                table.require_codecs(field.column)
                readable[name] = field
            except DataError as error:
                if columns is not None or (not readable and name == [*fields][-1]):
                    raise
                warn(f"The column {name!r} is left out. {error}")
        return replace(query, fields=readable)

    @property
    def table(self) -> Table:
        return self.items.table

    @cached_property
    def scheduler(self) -> Scheduler:
        return Scheduler(self.items, self.output.sources, self.budget)

    def _scheduler_in(self, epoch: int) -> Scheduler:
        items = self.items.during(epoch)
        return self.scheduler if items is self.items else self.scheduler.of(items)

    @cached_property
    def output(self) -> Output:
        columns = self._unmapped_schema
        images = frozenset(name for name, column in columns.items() if column.encoding == "image")
        rows = min(self._batch_rows(columns), _MAPPED_ROWS) if self.maps else 1
        return Output(self.fields, images, self.sparse, self.maps, rows)

    @cached_property
    def _orders(self) -> Memo[Order]:
        return Memo(capacity=1)

    @cached_property
    def fingerprint(self) -> str:
        return jsonio.fingerprint([self.table.split.digest, self.steps])

    @cached_property
    def _unmapped_schema(self) -> dict[str, Column]:
        return {name: f.type_of(self.items.columns[f.column]) for name, f in self.fields.items()}

    @cached_property
    def schema(self) -> Mapping[str, Column]:
        """Only a function knows what it returns, so it is tried on the first item."""
        given, first = self._unmapped_schema, self.arrangement.runs.slice(0, 1).ids()
        if not self.maps:
            return given
        if len(first):
            batch = self.output.batch(self.read(0, first, ONCE))
            return {name: column_of(name, values, given) for name, values in batch.items()}
        for step in self.maps:
            kept = [name for name in step.kept or given if name not in step.removed]
            given = {name: given[name] for name in kept if name in given}
        return given

    def _handed_back(self, name: str) -> list[bool]:
        """For each function that returns a column, whether that was the one it was given."""
        tried = self.maps if self.schema else ()
        return [step.returns[name] for step in tried if name in step.returns]

    def is_computed(self, name: str) -> bool:
        """A function that hands one label back may change the next, but hardly the next time."""
        same = self._handed_back(name)
        return not all(same) if name == self.table.split.coordinate else bool(same)

    def is_stored(self, name: str) -> bool:
        """Whether a column can be looked up in the table, where it need not be loaded."""
        return self.items.is_stored(name) and not self.is_computed(name)

    def categories(self, name: str) -> list[Any] | None:
        """The labels that the numbers of an encoded column stand for."""
        return self.items.categories(name) if all(self._handed_back(name)) else None

    def element(self, name: str) -> DType:
        """The dtype of a column; for one of objects, of what the objects came from."""
        dtype, field = self.schema[name].dtype, self.fields.get(name)
        if not dtype.hasobject:
            return dtype
        if field is None or field.column not in self.table.schema:
            return TEXT
        first = self.table.reader(self.table.first, field.column).element
        if first.kind not in "iufb":
            return first
        # Categories may be numbers in one store and text in the next.
        every = {self.table.reader(part, field.column).element for part in self.table.parts()}
        return np.result_type(*every) if all(each.kind in "iufb" for each in every) else TEXT

    def _batch_rows(self, columns: Mapping[str, Column]) -> int:
        row_bytes = sum(
            math.prod(size or 1 for size in column.shape) * item_bytes(column.dtype)
            for column in columns.values()
        )
        return min(max(self.budget.read // max(row_bytes, 1), 1), _MOST_BATCH_ROWS)

    @property
    def batch_rows(self) -> int:
        """The size of the batches of a pass that hubzarr makes for itself."""
        return self._batch_rows(self.schema)

    # Reading

    def order(self, epoch: int) -> Order:
        return self._orders.get(epoch, lambda: self.arrangement.order(epoch))

    def _blocks(self, epoch: int, order: Order, position: int = 0) -> closing[Generator[Block]]:
        scheduler = self._scheduler_in(epoch)
        reads = scheduler.reads(order, position)
        return closing(prefetch.blocks(scheduler, reads, eager=order.mixing is None))

    def rows(self, epoch: int, order: Order, progress: Progress) -> Iterator[Row]:
        with self._blocks(epoch, order, progress.position) as blocks:
            for rows in map(self.output.rows, blocks):
                for row in rows:
                    progress.position += 1
                    yield row

    def batches(self, epoch: int, order: Order, progress: Progress, size: int) -> Iterator[Row]:
        with self._blocks(epoch, order, progress.position) as blocks:
            for batch, count in self.output.batches(blocks, size):
                progress.position += count
                yield batch

    def read(self, epoch: int, ids: Ints, visit: Visit) -> list[Block]:
        """Items in any order, all at once."""
        scheduler = self._scheduler_in(epoch)
        reads = list(scheduler.reads_of(ids, at_once=True))
        if len(reads) == 1 and reads[0].order is None:
            return [prefetch.read_items(scheduler, ids, visit)]
        return list(prefetch.blocks(scheduler, iter(reads)))

    def batch(self, blocks: Sequence[Block]) -> Row:
        if any(block.count for block in blocks):
            return self.output.batch(blocks)
        empty = {name: value_ops.empty(column) for name, column in self.schema.items()}
        images = frozenset(name for name in empty if self.schema[name].encoding == "image")
        return Output({n: Field(n) for n in empty}, images, self.sparse).batch([Block(empty, 0)])

    def everything(self, epoch: int) -> Row:
        """All the items as one batch."""
        order = self.order(epoch)
        for name, column in self.schema.items():
            is_small = column.encoding in ("csr", "image")
            values = 1 if is_small else math.prod(filter(None, column.shape))
            require_memory(len(order) * values * column.dtype.itemsize, f"The column {name!r}")
        with self._blocks(epoch, order) as blocks:
            if not self.maps:
                return self.batch(list(blocks))
            # What a function is given may be far larger than what is kept of its result.
            parts = [batch for batch, _ in self.output.batches(blocks, self.output.batch_rows)]
        return (
            {n: _joined([part[n] for part in parts]) for n in self.schema}
            if parts
            else self.batch([])
        )

    def count_shards(self, epoch: int) -> int:
        runs = self.arrangement.members(epoch)
        return max(len(Order(runs).chunk_bounds(self.scheduler.chunk_starts(runs))) - 1, 1)

    # What the transforms are made of

    def noting(self, *step: Any) -> "Query":
        return replace(self, steps=(*self.steps, [*step]))

    def arranged(self, arrangement: Arrangement, *step: Any) -> "Query":
        # Cuts depend on the columns and the budget, so the outcome is what identifies an order.
        runs, mixing = arrangement.runs, arrangement.mixing
        arrays = [runs.starts, runs.stops, *([mixing.cuts] if mixing else [])]
        arrays += [boundaries for _, _, boundaries in arrangement.shards]
        arrays += [np.array([mixing.block])] if mixing and mixing.block else []
        outcome = digest(*(array.astype("<i8", copy=False) for array in arrays))
        return replace(self, arrangement=arrangement).noting(*step, outcome, mixing and mixing.pool)

    def holding(self, runs: Runs, *step: Any) -> "Query":
        """A query of other items, which stays shuffled if this one is."""
        mixing = self.arrangement.mixing
        if mixing is not None:
            mixing = mixing_of(self.scheduler, runs, mixing.seed[0], self.buffer_size)
        return self.arranged(Arrangement(runs, mixing), *step)

    def with_columns(self, names: str | Sequence[str]) -> "Query":
        label = self.table.label
        if self.maps:
            kept = pick(label, {name: Field(name) for name in self.schema}, lambda _: TEXT, names)
            if any(map(self._handed_back, kept)):
                return replace(self, maps=(*self.maps, Map(None, kept=(*kept,))))
            return replace(self, fields={name: self.fields[name] for name in kept}, maps=())

        def dtype_of(field: Field) -> DType:
            return field.type_of(self.items.columns[field.column]).dtype

        fields = pick(label, self.fields, dtype_of, names)
        return replace(self, fields={n: replace(f, floats=self.floats) for n, f in fields.items()})

    def over(self, items: Items, added: Sequence[str] = ()) -> "Query":
        """The query with another layer of items, which may add columns."""
        return replace(self, items=items, fields={**self.fields, **{n: Field(n) for n in added}})

    def settled(self, names: Sequence[str] = ()) -> "Query":
        """The same, with the results of functions, and these fields of records, as items."""
        if not self.maps and not any(self.fields[name].path for name in names):
            return self
        computed = frozenset(filter(self.is_computed, self.schema))
        categories = {name: self.categories(name) for name in self.schema}
        items = Computed(self.items, self.output, self.schema, computed, categories)
        return replace(self, items=items, fields={n: Field(n) for n in self.schema}, maps=())


def digest(*arrays: Array) -> str:
    outcome = hashlib.sha256()
    for array in arrays:
        outcome.update(np.ascontiguousarray(array).data)
    return outcome.hexdigest()[:16]


def _joined(parts: list[Any]) -> Any:
    if any(isinstance(part, list) for part in parts) or len({p.shape[1:] for p in parts}) > 1:
        return [value for part in parts for value in part]
    values = value_ops.concatenate([value_ops.from_batch(part) for part in parts])
    return values.scipy() if isinstance(values, value_ops.Csr) else values
