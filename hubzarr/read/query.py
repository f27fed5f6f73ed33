"""A table with transforms applied: which items, in what order, with which columns."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.threads import Memo
from hubzarr.arrays.dtypes import TEXT, DType
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, UsageError, warn
from hubzarr.indexing.schema import Column
from hubzarr.read import coordinates, prefetch
from hubzarr.read.aligned_static import static_of
from hubzarr.read.cursor import Progress
from hubzarr.read.items import Items
from hubzarr.read.order import Arrangement, Order
from hubzarr.read.outputs import Field, Output, Row, pick
from hubzarr.read.patches import ArrayPatches, ImagePatches, Patches
from hubzarr.read.schedule import Budget, Scheduler
from hubzarr.read.static import Static
from hubzarr.read.table import Table
from hubzarr.read.windows import Windows, stretches


@dataclass(frozen=True, eq=False)
class Query:
    """A dataset's immutable state. Each transform returns a new one."""

    items: Items
    arrangement: Arrangement
    fields: Mapping[str, Field]
    static: Static
    budget: Budget
    sparse: bool = False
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
    ) -> "Query":
        fields = {name: Field(name) for name in table.schema}
        everything = Arrangement(table.rows)
        query = cls(Items(table), everything, fields, static_of(table), Budget(max_memory), sparse)
        if columns is not None:
            query = query.select(columns)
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
        names = list(dict.fromkeys(field.column for field in self.fields.values()))
        return Scheduler(self.items, names, self.budget)

    @cached_property
    def output(self) -> Output:
        images = frozenset(
            name for name, column in self.schema().items() if column.encoding == "image"
        )
        return Output(self.fields, images, self.sparse)

    @cached_property
    def _orders(self) -> Memo[Order]:
        return Memo(capacity=1)

    @cached_property
    def fingerprint(self) -> str:
        return jsonio.fingerprint([self.table.split.digest, self.steps])

    def _type_of(self, field: Field) -> Column:
        return field.type_of(self.items.column(field.column))

    def schema(self) -> dict[str, Column]:
        return {name: self._type_of(field) for name, field in self.fields.items()}

    def element(self, name: str) -> DType:
        """The dtype of a column; for one of objects, of what the objects came from."""
        field = self.fields[name]
        dtype = self._type_of(field).dtype
        if not dtype.hasobject:
            return dtype
        first = self.table.reader(self.table.first, field.column).element
        if first.kind not in "iufb":
            return first
        # Categories may be numbers in one store and text in the next.
        every = {self.table.reader(part, field.column).element for part in self.table.parts()}
        return np.result_type(*every) if all(each.kind in "iufb" for each in every) else TEXT

    def order(self, epoch: int) -> Order:
        return self._orders.get(epoch, lambda: self.arrangement.order(epoch))

    def rows(self, order: Order, progress: Progress) -> Iterator[Row]:
        with closing(prefetch.blocks(self.scheduler, order, progress.position)) as blocks:
            for rows in map(self.output.rows, blocks):
                for row in rows:
                    progress.position += 1
                    yield row

    def batches(self, order: Order, progress: Progress, size: int) -> Iterator[Row]:
        with closing(prefetch.blocks(self.scheduler, order, progress.position)) as blocks:
            for batch, count in self.output.batches(blocks, size):
                progress.position += count
                yield batch

    def count_shards(self, epoch: int) -> int:
        runs = self.arrangement.members(epoch)
        return max(len(Order(runs).chunk_bounds(self.scheduler.chunk_starts(runs))) - 1, 1)

    def _then(self, arrangement: Arrangement, *step: Any) -> "Query":
        # Cuts depend on the columns and the budget, so the outcome is what identifies an order.
        runs, mixing = arrangement.runs, arrangement.mixing
        arrays = [runs.starts, runs.stops, *([mixing.cuts] if mixing else [])]
        arrays += [boundaries for _, _, boundaries in arrangement.shards]
        outcome = hashlib.sha256(b"".join(array.astype("<i8").tobytes() for array in arrays))
        described = [*step, outcome.hexdigest()[:16], mixing and mixing.pool]
        return replace(self, arrangement=arrangement, steps=(*self.steps, described))

    def _holding(self, runs: Runs, *step: Any) -> "Query":
        """A query of other items, which stays shuffled if this one is."""
        mixing = self.arrangement.mixing
        if mixing is not None:
            mixing = self.scheduler.mixing(runs, mixing.seed[0], self.buffer_size)
        return self._then(Arrangement(runs, mixing), *step)

    def select(self, names: str | Sequence[str]) -> "Query":
        fields = pick(self.table.label, self.fields, lambda s: self._type_of(s).dtype, names)
        return replace(self, fields=fields)

    def slice(self, epoch: int, start: int, stop: int) -> "Query":
        mixed = self.arrangement.mixing is not None
        return self._then(
            self.arrangement.slice(epoch, start, stop), "slice", start, stop, mixed * epoch
        )

    def shard(self, parts: int, index: int) -> "Query":
        boundaries = self.scheduler.chunk_starts(self.arrangement.runs)
        return self._then(self.arrangement.shard(parts, index, boundaries), "shard", parts, index)

    def shuffle(self, epoch: int, seed: int, buffer_size: int | None) -> "Query":
        runs = self.arrangement.members(epoch)
        arrangement = Arrangement(runs, self.scheduler.mixing(runs, seed, buffer_size))
        return replace(self._then(arrangement, "shuffle", seed), buffer_size=buffer_size)

    def where(self, epoch: int, keys: Mapping[str, Any]) -> "Query":
        order, query = self.order(epoch), self
        for name, key in keys.items():
            # A mask follows the items as they were before any of these keys.
            mask = coordinates.mask_of(self.table, name, key, len(order), self.items.noun)
            members = query.arrangement.members(epoch)
            if mask is None:
                rows = coordinates.select(self.table, self.items.covered(members), name, key)
                chosen = self.items.within(rows)
            else:
                chosen = Runs.from_ids(np.unique(order.at(np.flatnonzero(mask))))
            query = query._holding(members.intersect(chosen), "sel")
        return query

    def window(
        self, epoch: int, size: int, stride: int, pad: tuple[int, int], max_gap: Any
    ) -> "Query":
        arrangement = self.arrangement
        scattered = arrangement.mixing is not None and (arrangement.pinned or arrangement.shards)
        if type(self.items) is not Items or scattered:
            raise UsageError(
                "window() needs consecutive rows. Call it once, before patches(), and before "
                "taking a part of a shuffled dataset."
            )
        if self.sparse and any(column.encoding == "csr" for column in self.schema().values()):
            raise UsageError(
                "A batch of windows has three axes, so it cannot be sparse. Pass sparse=False."
            )
        rows = stretches(self.table, arrangement.members(epoch), max_gap)
        windows = Windows(self.table, rows, size, stride, pad)
        step = ("window", size, stride, pad, jsonio.fingerprint(rows.offsets.tolist()))
        return replace(self, items=windows)._holding(Runs.of([0], [windows.total]), *step)

    def patches(
        self, epoch: int, size: dict[str, int], stride: dict[str, int], level: int
    ) -> "Query":
        members, names = self.arrangement.members(epoch), self.scheduler.names
        images = self.table.split.convention == "ome"
        if isinstance(self.items, Patches) or (images and type(self.items) is not Items):
            raise UsageError("patches() tiles rows, or windows of arrays. Call it once, on those.")
        patches: Patches
        if images:
            patches = ImagePatches(self.items, members, names, size, stride, level)
        elif level:
            raise UsageError(
                f"{self.table.label} holds no OME-Zarr images, so it has only level 0."
            )
        else:
            patches = ArrayPatches(self.items, names, size, stride)
        return replace(self, items=patches)._holding(
            patches.of(members), "patches", size, stride, level
        )
