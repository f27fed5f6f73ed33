"""What a dataset yields. Items are rows here; windows and patches build on them."""

from collections.abc import Sequence

from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.runs import Runs
from hubzarr.indexing.schema import Column
from hubzarr.read.columns import Cost, Region
from hubzarr.read.table import Part, Table
from hubzarr.read.values import Block
from hubzarr.stores.needs import Need
from hubzarr.stores.visit import Visit


class Items:
    """Items are numbered so that their first rows ascend."""

    noun = "row"
    span = 1
    """How many rows an item covers."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def column(self, name: str) -> Column:
        return self.table.schema[name]

    def row_of(self, ids: Ints) -> Ints:
        """The first row of each item."""
        return ids

    def first_at(self, rows: Ints) -> Ints:
        """For each row, the first item that starts at it or later."""
        return rows

    def within(self, rows: Runs) -> Runs:
        """The items that lie wholly in these ascending rows."""
        return rows

    def covered(self, ids: Runs) -> Runs:
        """Ascending rows that include all of those that these items cover."""
        return ids

    def seams(self, part: Part) -> Ints | None:
        """The items of a store at which other chunks start, and its end, if rows do not tell."""
        return None

    def cost(self, part: Part, name: str) -> Cost:
        """The cost of a column, with ``row_bytes`` counted for one item."""
        return self.table.reader(part, name).cost

    def rows_of(self, ids: Ints) -> Ints:
        """The distinct rows that ascending items cover."""
        return ids

    def needs(self, ids: Ints, names: Sequence[str], visit: Visit) -> list[Need]:
        """What ``read`` will take from stored arrays."""
        return self.table.needs(self.rows_of(ids), names, visit)

    def read(
        self, ids: Ints, names: Sequence[str], visit: Visit, region: Region | None = None
    ) -> Block:
        """Read distinct items, given in ascending order."""
        return Block(self.table.read(ids, names, visit, region), len(ids))
