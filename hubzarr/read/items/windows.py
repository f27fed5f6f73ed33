"""Windows: each row that is an anchor, with the rows at some offsets from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import distinct
from hubzarr.arrays.runs import Runs
from hubzarr.indexing.schema import Column
from hubzarr.read.columns import Cost, Extents, Region, chunks_touched
from hubzarr.read.items.base import Items, Layer, grouped, read_groups
from hubzarr.read.table import Part
from hubzarr.read.values import Deferred, Held
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit

Offsets = tuple[int, ...]

_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Anchors:
    """Where windows lie in a series of rows. A position counts only the rows of the series."""

    rows: Runs
    stretches: Runs  # of positions; one for each run of anchors
    firsts: Ints  # the first anchor of each run, which padding may put before its stretch
    counts: Ints
    stride: int
    thinned: bool  # whether rows that follow on in the series lie apart in the table
    ticks: Runs | None = None  # the time of each position, if offsets count in time

    @cached_property
    def _numbers(self) -> Ints:
        return np.append(0, np.cumsum(self.counts))

    def __len__(self) -> int:
        return int(self._numbers[-1])

    def positions(self, ids: Ints, offsets: Offsets) -> tuple[Ints, Array]:
        """For each window and offset, the position of its row, and whether that is padding."""
        run = np.searchsorted(self._numbers, ids, side="right") - 1
        anchors = (self.firsts[run] + (ids - self._numbers[run]) * self.stride)[:, None]
        low, high = self.stretches.starts[run, None], self.stretches.stops[run, None] - 1
        if self.ticks is None:
            wanted = anchors + offsets
            found = np.clip(wanted, low, high)
            return found, found != wanted
        times = self.ticks.at(anchors) + offsets
        later, absent = self.ticks.rank(times), ~self.ticks.holds(times)
        before, after = np.clip(later - 1, low, high), np.clip(later, low, high)
        nearer = abs(self.ticks.at(before) - times) <= abs(self.ticks.at(after) - times)
        return np.where(absent, np.where(nearer, before, after), later), absent

    def first_at(self, positions: Ints) -> Ints:
        """The first window whose anchor is at each position or later."""
        if not len(self):
            return np.zeros(len(positions), np.int64)
        firsts = np.maximum(self.firsts, self.stretches.starts)
        lasts = np.maximum(self.firsts + (self.counts - 1) * self.stride, firsts)
        run = np.minimum(np.searchsorted(lasts, positions), len(lasts) - 1)
        ahead = np.where(
            positions > firsts[run], -((self.firsts[run] - positions) // self.stride), 0
        )
        return np.minimum(self._numbers[run] + ahead, len(self))


def _usual_step(numbers: Runs) -> int:
    steps = np.diff(numbers.slice(0, 1001).ids())
    return int(np.median(steps)) if len(steps) else 1


class Windows(Layer):
    """A column with offsets gains a first axis. One with none comes once, at the anchor."""

    def __init__(
        self,
        below: Items,
        anchors: Anchors,
        offsets: Mapping[str, Offsets],
        masks: Mapping[str, str],
        thrifty: bool,
    ) -> None:
        """``masks`` are the columns that say what was padded, each with the column it is for."""
        super().__init__(below)
        self.noun, self._anchors, self._offsets, self._masks = "window", anchors, offsets, masks
        self._every = tuple(sorted({0}.union(*set(offsets.values()))))
        self._rows, self.thrifty = anchors.rows, thrifty
        # From one position to the next, there are about so many rows of the table, and ticks.
        self._spacing = _usual_step(self._rows) if anchors.thinned else 1
        self._pace = 1 if anchors.ticks is None else _usual_step(anchors.ticks)
        self.span = round((self._every[-1] - self._every[0]) / self._pace) * self._spacing + 1

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        columns, dim = dict(self.below.columns), self.table.split.row_dim
        for name, offsets in self._offsets.items():
            shape, dims = (len(offsets), *columns[name].shape), (dim, *columns[name].dims)
            columns[name] = columns[name]._replace(shape=shape, dims=dims)
        for mask, name in self._masks.items():
            columns[mask] = Column(np.dtype(bool), (len(self._offsets[name]),), (dim,), "dense")
        return columns

    def _rows_at(self, ids: Ints, offsets: Offsets) -> Ints:
        return self._rows.at(self._anchors.positions(ids, offsets)[0])

    def row_of(self, ids: Ints) -> Ints:
        return self._rows_at(ids, (0,))[:, 0]

    def first_at(self, rows: Ints) -> Ints:
        return self._anchors.first_at(self._rows.rank(rows))

    def within(self, rows: Runs) -> Runs:
        starts, stops = self._rows.rank(rows.starts), self._rows.rank(rows.stops)
        chosen, first_at = Runs.of(starts, stops).merged(), self._anchors.first_at
        anchored = Runs.of(first_at(chosen.starts), first_at(chosen.stops))
        before, after = self._every[0], self._every[-1]
        sure = Runs.of(first_at(chosen.starts - before), first_at(chosen.stops - after))
        found, doubtful = [sure], anchored.without(sure)
        step = max(_AT_ONCE // len(self._every), 1)
        for start in range(0, len(doubtful), step):
            ids = doubtful.slice(start, start + step).ids()
            inside = chosen.holds(self._anchors.positions(ids, self._every)[0]).all(axis=1)
            found.append(Runs.from_ids(ids[inside]))
        return Runs.concatenate(found).sorted()

    def covered(self, ids: Runs) -> Runs:
        if not len(ids):
            return ids
        anchors, ends = self._anchors, np.array([ids.starts[0], ids.stops[-1] - 1])
        if anchors.ticks is None:
            reached = anchors.positions(ends, self._every)[0]
            positions = anchors.stretches.intersect(Runs.of(reached[:1, 0], reached[1:, -1] + 1))
        else:
            first, last = anchors.positions(ends, (0,))[0][:, 0]
            stop = min(last + self._every[-1] + 1, len(self._rows))
            positions = Runs.of([max(first + self._every[0], 0)], [stop])
        return self._rows.picked(positions).merged()

    def _shared_rows(self, name: str) -> float:
        """The rows of a column that each window adds to those of its neighbours."""
        offsets = self._offsets.get(name, (0,))
        return min(self._anchors.stride, len(set(offsets)))

    def cost(self, part: Part, name: str) -> Cost:
        if name in self._masks:
            return Cost(self.columns[name].shape[0] or 1)
        cost, count = self.below.cost(part, name), len(self._offsets.get(name, (0,)))
        slab_bytes = cost.slab_bytes + int(cost.row_bytes * (count - 1))
        rows = self._shared_rows(name)  # they stay shared until they are handed out
        apart = min(self._anchors.stride * self._spacing, count * cost.chunk_rows)
        decoded = cost.decoded_bytes * max(min(apart, rows * cost.chunk_rows), rows)
        return Cost(cost.row_bytes * rows + 8 * count, cost.chunk_rows, slab_bytes, decoded)

    def overhead(self, lengths: Ints, name: str) -> float:
        if name not in self._offsets or not len(lengths):
            return 1
        gaps = np.diff(sorted(set(self._offsets[name]))) / self._pace
        sizes, counts = np.unique(lengths, return_counts=True)
        reach = (sizes - 1) * self._anchors.stride + 1
        rows = np.minimum(
            reach + np.minimum.outer(reach, gaps).sum(axis=1), sizes * (len(gaps) + 1)
        )
        return max(float(rows @ counts / (lengths.sum() * self._shared_rows(name))), 1)

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        if name in self._masks:
            return 0
        offsets, chunk_rows = self._offsets.get(name, (0,)), self.below.cost(part, name).chunk_rows
        reach = round((max(offsets) - min(offsets)) / self._pace) * self._spacing + 1
        depth = chunks_touched(reach, chunk_rows, len(offsets))
        return self.below.touched_bytes(part, name, extents) * depth

    def blank(self, part: Part, name: str) -> Any:
        return True if name in self._masks else self.below.blank(part, name)

    def _groups(self, names: Sequence[str]) -> list[list[str]]:
        return grouped([name for name in names if name not in self._masks], self._offsets.get)

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        needs = []
        for group in self._groups(names):
            rows = distinct(self._rows_at(ids, self._offsets.get(group[0], (0,))).ravel())
            needs += self.below.needs(rows, group, visit, region)
        return needs

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        def read_group(group: list[str]) -> Mapping[str, Held]:
            offsets = self._offsets.get(group[0])
            wanted = self.row_of(ids) if offsets is None else self._rows_at(ids, offsets)
            rows = distinct(wanted.ravel())
            again = offsets is not None and len(offsets) > 1 and self.span > self._anchors.stride
            found = self.below.read(
                rows, group, replace(visit, overlaps=visit.overlaps or again), region
            )
            index = np.searchsorted(rows, wanted)
            return {name: Deferred.of(values).at(index) for name, values in found.items()}

        found = read_groups(read_group, self._groups(names))
        for mask in self._masks.keys() & set(names):
            found[mask] = self._anchors.positions(ids, self._offsets[self._masks[mask]])[1]
        return found
