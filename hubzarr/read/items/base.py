"""The interface of items, the rows of a table, and the layer that changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import as_ints
from hubzarr.arrays.runs import Runs
from hubzarr.indexing.schema import Column
from hubzarr.read.columns import Cost, Dense, Extents, Region
from hubzarr.read.picks import Cuts
from hubzarr.read.table import Part, Table
from hubzarr.read.values import Csr, Held
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit


class Items:
    """The rows of a table. Items of any kind are numbered so that their own rows ascend."""

    noun = "row"
    span = 1
    """How many rows an item reaches over."""
    tiled: frozenset[str] = frozenset()
    """The dimensions along which each item lies at a place of its own."""
    moving: frozenset[str] = frozenset()
    """The columns whose values differ from one epoch to the next."""
    thrifty = False
    """Whether a shuffle may mix less to fetch less. For released transforms, seeds forbid it."""
    copies = 1
    """How many sets of numbers the items of a row have, of which most rows use only the first."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        return self.table.schema

    def during(self, epoch: int) -> "Items":
        """The items as they are in an epoch. Only crops differ from one to the next."""
        return self

    def categories(self, name: str) -> list[Any] | None:
        """The labels that the numbers of a column stand for, if it has been encoded."""
        return None

    def is_stored(self, name: str) -> bool:
        """Whether a column still means what the table's column of that name does."""
        return name in self.table.schema

    def cuts(self, name: str) -> Cuts | None:
        """What was cut from a column, if items are rows and its values are still the table's."""
        return ()

    def row_of(self, ids: Ints) -> Ints:
        """The row of each item: for a window, its first one or its anchor."""
        return ids

    def first_at(self, rows: Ints) -> Ints:
        """For each row, the first item whose row is this one or a later one."""
        return rows

    def within(self, rows: Runs) -> Runs:
        """The items that lie wholly in these ascending rows."""
        return rows

    def covered(self, ids: Runs) -> Runs:
        """Ascending rows that include all of those that these ascending items cover."""
        return ids

    def seams(self, part: Part) -> Ints | None:
        """The items of a store at which other chunks start, and its end, if rows do not tell."""
        return None

    def cost(self, part: Part, name: str) -> Cost:
        """The cost of a column for each item, where its neighbours are read with it."""
        return self.table.reader(part, name).cost

    def overhead(self, lengths: Ints, name: str) -> float:
        """How many times their cost it takes to read runs of so many items, apart from others."""
        return 1

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        """The most that the chunks of a part of one item decode to."""
        reader = self.table.reader(part, name)
        return (
            reader.touched_bytes(extents) if isinstance(reader, Dense) else reader.cost.slab_bytes
        )

    def blank(self, part: Part, name: str) -> Any:
        """The value that a column has where nothing was written."""
        return self.table.reader(part, name).blank

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        """Exactly what ``read`` will take from stored arrays."""
        dense, sparse = self._by_kind(names, region)
        needs = self.table.needs(ids, dense, visit, region)
        return needs + self.table.needs(ids, sparse, visit) if sparse else needs

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        """Read a region of distinct items, given in ascending order."""
        dense, sparse = self._by_kind(names, region)
        found = self.table.read(ids, dense, visit, region)
        for name, matrix in self.table.read(ids, sparse, visit).items() if sparse else ():
            assert isinstance(matrix, Csr)
            wanted = region.get(self.columns[name].dims[0])
            found[name] = matrix if wanted is None else matrix.columns(as_ints(wanted))
        return found

    def _by_kind(self, names: Sequence[str], region: Region) -> tuple[Sequence[str], list[str]]:
        """Sparse rows are stored whole, so a region of them is cut in memory."""
        if not region:
            return names, []
        sparse = [name for name in names if self.columns[name].encoding == "csr"]
        return [name for name in names if name not in sparse], sparse


class Layer(Items):
    """Items made of those below. What a subclass does not override stays as it is there."""

    def __init__(self, below: Items) -> None:
        super().__init__(below.table)
        self.below, self.span, self.tiled = below, below.span, below.tiled
        self.noun, self.moving, self.copies = below.noun, below.moving, below.copies
        self.thrifty = below.thrifty

    @cached_property
    def columns(self) -> Mapping[str, Column]:
        return self.below.columns

    def during(self, epoch: int) -> Items:
        below = self.below.during(epoch)
        return self if below is self.below else self._with(below=below)

    def _with(self, **changes: Any) -> Items:
        other = object.__new__(type(self))
        vars(other).update(vars(self) | changes)
        return other

    def categories(self, name: str) -> list[Any] | None:
        return self.below.categories(name)

    def is_stored(self, name: str) -> bool:
        return self.below.is_stored(name)

    def cuts(self, name: str) -> Cuts | None:
        """Unlike the rest, this holds only for a layer that says so."""
        return None

    def row_of(self, ids: Ints) -> Ints:
        return self.below.row_of(ids)

    def first_at(self, rows: Ints) -> Ints:
        return self.below.first_at(rows)

    def within(self, rows: Runs) -> Runs:
        return self.below.within(rows)

    def covered(self, ids: Runs) -> Runs:
        return self.below.covered(ids)

    def seams(self, part: Part) -> Ints | None:
        return self.below.seams(part)

    def cost(self, part: Part, name: str) -> Cost:
        return self.below.cost(part, name)

    def overhead(self, lengths: Ints, name: str) -> float:
        return self.below.overhead(lengths, name)

    def touched_bytes(self, part: Part, name: str, extents: Extents) -> int:
        return self.below.touched_bytes(part, name, extents)

    def blank(self, part: Part, name: str) -> Any:
        return self.below.blank(part, name)

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit, region: Region) -> list[Need]:
        return self.below.needs(ids, names, visit, region)

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region
    ) -> Mapping[str, Held]:
        return self.below.read(ids, names, visit, region)


def grouped(names: Sequence[str], key: Callable[[str], object]) -> list[list[str]]:
    """The columns that can be read with one call, since their keys are equal."""
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return [*groups.values()]


def read_groups(
    read: Callable[[list[str]], Mapping[str, Held]], groups: Sequence[list[str]]
) -> dict[str, Held]:
    return {name: values for found in gather(read, groups) for name, values in found.items()}


def last_axes(column: Column, dim: str) -> list[int]:
    """Where a dimension lies, counted from the end: that holds for items, windows and batches."""
    return (np.flatnonzero([own == dim for own in column.dims]) - len(column.dims)).tolist()
