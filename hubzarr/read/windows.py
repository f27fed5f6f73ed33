"""Windows of consecutive rows, which cross neither the end of an episode nor a gap in time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.indexing.schema import Column
from hubzarr.read import coordinates
from hubzarr.read.columns import Cost, Episode, Region
from hubzarr.read.items import Items
from hubzarr.read.table import Part, Table
from hubzarr.read.values import Block
from hubzarr.stores.visit import Visit


def stretches(table: Table, rows: Runs, max_gap: Any) -> Runs:
    """Cut ``rows`` wherever a window must end."""
    cuts = [coordinates.gaps(table, rows, max_gap)]

    def episode_ends(part: Part) -> Ints:
        reader = table.reader(part, "episode") if "episode" in table.schema else None
        ends = reader.ends() if isinstance(reader, Episode) else np.empty(0, np.int64)
        return np.append(part.start, ends + part.start)

    if table.split.convention == "replay":
        cuts += gather(episode_ends, table.parts(rows), 32)
    return rows.merged().cut(np.concatenate(cuts))


class Windows(Items):
    """Items of ``size`` consecutive rows, one every ``stride`` rows of each stretch."""

    noun = "window"

    def __init__(
        self, table: Table, rows: Runs, size: int, stride: int, pad: tuple[int, int]
    ) -> None:
        super().__init__(table)
        self.span, self._stride, self._before = size, stride, pad[0]
        counts = (rows.stops - rows.starts + sum(pad) - size) // stride + 1
        self._rows = Runs(rows.starts[counts > 0], rows.stops[counts > 0])
        self._firsts = np.append(0, np.cumsum(counts[counts > 0]))
        self.total = int(self._firsts[-1])

    def column(self, name: str) -> Column:
        column = super().column(name)
        dims = (self.table.split.row_dim, *column.dims)
        return column._replace(shape=(self.span, *column.shape), dims=dims)

    def _rows_at(self, ids: Ints, steps: Ints) -> Ints:
        """The rows at these steps of each window; padding repeats the rows at the edges."""
        stretch = np.searchsorted(self._firsts, ids, side="right") - 1
        low, high = self._rows.starts[stretch, None], self._rows.stops[stretch, None]
        offsets = (ids - self._firsts[stretch]) * self._stride - self._before
        rows: Ints = np.clip(low + offsets[:, None] + steps, low, high - 1)
        return rows

    def row_of(self, ids: Ints) -> Ints:
        return self._rows_at(ids, np.array([0]))[:, 0]

    def _first_reaching(self, rows: Ints, step: int) -> Ints:
        """The first window whose row at ``step`` is each of these rows, or a later one."""
        if not self.total:
            return np.zeros(len(rows), np.int64)
        stretch = np.minimum(
            np.searchsorted(self._rows.stops, rows, side="right"), len(self._rows.stops) - 1
        )
        into = rows - self._rows.starts[stretch]
        ahead = np.where(
            into > 0, np.maximum(-((step - into - self._before) // self._stride), 0), 0
        )
        found = np.minimum(self._firsts[stretch] + ahead, self._firsts[stretch + 1])
        return np.where(rows >= self._rows.stops[-1], self.total, found)

    def first_at(self, rows: Ints) -> Ints:
        return self._first_reaching(rows, 0)

    def within(self, rows: Runs) -> Runs:
        return Runs.of(self.first_at(rows.starts), self._first_reaching(rows.stops, self.span - 1))

    def covered(self, ids: Runs) -> Runs:
        if not len(ids):
            return ids
        last = self._rows_at(ids.stops[-1:] - 1, np.array([self.span - 1]))[0]
        return self._rows.merged().intersect(Runs.of(self.row_of(ids.starts[:1]), last + 1))

    def cost(self, part: Part, name: str) -> Cost:
        cost = super().cost(part, name)
        slab_bytes = cost.slab_bytes + int(cost.row_bytes * (self.span - 1))
        # Windows share their rows until they are handed out.
        row_bytes = cost.row_bytes * min(self._stride, self.span) + 8 * self.span
        return Cost(row_bytes, cost.chunk_rows, slab_bytes)

    def rows_of(self, ids: Ints) -> Ints:
        return np.unique(self._rows_at(ids, np.arange(self.span)))

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region | None = None
    ) -> Block:
        wanted = self._rows_at(ids, np.arange(self.span))
        rows = np.unique(wanted)
        shared = replace(visit, overlaps=visit.overlaps or self.span > self._stride)
        return Block(
            self.table.read(rows, names, shared, region), len(ids), np.searchsorted(rows, wanted)
        )
