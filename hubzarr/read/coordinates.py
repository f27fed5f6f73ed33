"""Find rows by the values of a column, which is read a block at a time."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr import limits
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.dates import NUMPY_CALENDAR
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.grid import Indices
from hubzarr.arrays.runs import Runs
from hubzarr.errors import UnknownNameError, UsageError
from hubzarr.indexing.schema import Column
from hubzarr.read.kept_statistics import covered, of_store
from hubzarr.read.labels import Labels, Search
from hubzarr.read.table import Part, Table
from hubzarr.read.values import concatenate, dense
from hubzarr.stores.visit import ChunkCache, Visit

BLOCK_ROWS = 2**19


class Coordinate:
    """A column of scalars, always decoded, whatever the dataset hands out."""

    def __init__(self, table: Table, name: str) -> None:
        split, kinds = table.split, table.split.columns.get()
        self.table = table
        self.name = split.coordinate if name == split.row_dim and split.coordinate else name
        scalars = [key for key, kind in kinds.items() if not kind.shape]
        if self.name not in scalars:
            raise UnknownNameError(
                f"{table.label} has no coordinate {name!r} along its rows. It has "
                f"{listed(scalars)}; to go by position, use isel()."
            )
        self.column = Column.of(kinds[self.name])
        recipe = table.reader(table.first, self.name).recipe
        self.calendar = recipe.dates.calendar if recipe.dates else None
        if self.column.dtype.kind == "M":
            self.calendar = NUMPY_CALENDAR
        self.is_time = bool(self.calendar) or self.column.dtype.kind == "m"
        self._falls = recipe.descending

    @cached_property
    def descending(self) -> bool:
        table = self.table
        if table.first.entry.rows > 1 or self.name != table.split.coordinate:
            return self._falls
        # One row has no direction, so the stores tell it.
        head = [table.part_at(row).entry.extent for row in range(min(len(table), 2))]
        if len(head) < 2 or not head[0] or not head[1] or head[1][1] >= head[0][0]:
            return False
        extents = [part.entry.extent for part in table.parts() if part.entry.extent]
        return all(later[1] < earlier[0] for earlier, later in itertools.pairwise(extents))

    def require_few(self, rows: Runs, doing: str, way_out: str) -> None:
        if len(rows) > limits.SEARCHED_ROWS:
            raise UsageError(
                f"{doing} {self.name!r} would read {len(rows):,} rows, past the limit of "
                f"{limits.SEARCHED_ROWS:,}. {way_out}."
            )

    def blocks(self, rows: Runs) -> Iterator[tuple[Runs, Array]]:
        """Ascending rows, a block at a time, with their values."""
        cache = ChunkCache(0)  # for a chunk that two blocks share
        for stamp, start in enumerate(range(0, len(rows), BLOCK_ROWS)):
            block = rows.slice(start, start + BLOCK_ROWS)
            yield block, self.read(block, Visit(cache, stamp))
            cache.trim(stamp)

    def read(self, rows: Runs, visit: Visit) -> Array:
        def read_piece(piece: tuple[Part, Indices]) -> Array:
            values = self.table.reader(piece[0], self.name, decoded=True).read(piece[1], visit)
            return dense(values).astype(self.column.dtype, copy=False)

        return dense(concatenate(gather(read_piece, list(self.table.divide(rows.ids())), 32)))


def select(table: Table, rows: Runs, name: str, key: Any) -> tuple[Runs, Search]:
    """Those of ``rows`` whose value is in a slice (both ends included), in a list, or equal."""
    coordinate = Coordinate(table, name)
    labels = Labels(
        coordinate.name, coordinate.column.dtype, coordinate.calendar, coordinate.descending
    )
    search = Search(labels, key).along_rows(table.split.row_dim)
    # The index knows each store's extent, but only of the coordinate that orders the rows.
    ordered = table.trust_extents and coordinate.name == table.split.coordinate
    extents = search.between if ordered else None
    parts = table.parts(rows, extents.may_match) if extents else table.parts(rows)
    if not parts and len(table):  # the last store may have grown into the range
        table.require_current(table.part_at(len(table) - 1))
    found, unsure = [], []
    for part in parts:
        if extents and (extent := part.entry.extent) and extents.includes(extent):
            search.note_whole(extent)
            found.append(part.rows)
        else:
            unsure.append(part)
    searched = rows.intersect(Runs.concatenate(part.rows for part in unsure))
    unknown = [part for part in unsure if not (extents and part.entry.extent)]
    searched = searched.without(_passed_by(table, unknown, coordinate.name, search))
    coordinate.require_few(searched, "Searching", "Go by position, with isel()")
    for block, values in coordinate.blocks(searched):
        found.append(block.picked(Runs.from_ids(np.flatnonzero(search.matches(values)))))
    return rows.intersect(Runs.concatenate(found).sorted()), search


def _passed_by(table: Table, parts: list[Part], name: str, search: Search) -> Runs:
    """The rows of those stores whose statistics rule out a match, where asking saves requests."""

    def cannot_match(part: Part) -> bool:
        summary = of_store(table, part, name)
        return summary is not None and not search.may_match(summary.tally)

    every = Runs.concatenate(part.rows for part in parts)
    asked = parts if table.remote and len(parts) > 1 and len(covered(table, every)) else []
    passed = itertools.compress(asked, gather(cannot_match, asked, 8))
    rows = Runs.concatenate(part.rows for part in passed)
    return rows if len(rows) and table.is_as_indexed(rows, [name]) else rows.slice(0, 0)
