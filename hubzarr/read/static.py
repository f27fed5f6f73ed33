"""The arrays that have no row axis."""

from collections.abc import Iterator, Mapping
from itertools import compress

from hubzarr._common.memo import Memo
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.comparing import misplaced, same_values
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError, UnknownNameError
from hubzarr.indexing.agreement.labels import labels_of
from hubzarr.indexing.agreement.members import Member
from hubzarr.indexing.recipes import Recipe
from hubzarr.indexing.schema import UNREAD, Column
from hubzarr.read.columns import Dense
from hubzarr.read.table import Part, Table
from hubzarr.stores.visit import ONCE


class Static(Mapping[str, Array]):
    """Each array is read when it is first looked up, and must be equal in every store."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._read: Memo[Array] = Memo()
        self._dissenters: Memo[str | None] = Memo()

    @property
    def _recipes(self) -> dict[str, Recipe]:
        return self._table.first.entry.schema.static

    def dims(self, name: str) -> tuple[str, ...]:
        return self._recipes[name].dims

    def shape(self, name: str) -> tuple[int | None, ...]:
        return self._recipes[name].shape

    def __iter__(self) -> Iterator[str]:
        return iter(self._recipes)

    def __len__(self) -> int:
        return len(self._recipes)

    def __contains__(self, name: object) -> bool:
        return name in self._recipes

    def __repr__(self) -> str:
        return f"Static({listed(self)})"

    def __getitem__(self, name: str) -> Array:
        if name not in self._recipes:
            raise UnknownNameError(
                f"{self._table.label} has no static array {name!r}. It has {listed(self)}."
            )
        self.require_agreement(name)
        return self._first_values(name).copy()

    def _first_values(self, name: str) -> Array:
        return self._read.get(name, lambda: self._values(self._table.first, name))

    def require_agreement(self, name: str) -> None:
        first = self._table.first
        if self._table.decode and first.entry.schema.anchors.get(name, UNREAD) != UNREAD:
            return  # the index has compared the grids already
        if dissenter := self._dissenters.get(name, lambda: self._dissenter(name)):
            raise self._differs(name, first.entry.name, dissenter)

    @staticmethod
    def _differs(name: str, first: str, second: str) -> DataError:
        return DataError(
            f"{name!r} differs between the stores {first!r} and {second!r}, so it has no single "
            "value. Load one of them with data_files=, or use open_zarr(store=...)."
        )

    def _dissenter(self, name: str) -> str | None:
        first = self._table.first.entry
        distinct = {part.entry.contents(name): part for part in self._table.parts()}
        del distinct[first.contents(name)]
        grid = {each.static for each in labels_of(Member.of_entry(first, None)).values()}

        def differs(part: Part) -> bool:
            if name not in part.entry.schema.static:
                return name not in grid  # a land-sea mask holds for all rows, but a mean does not
            ours, theirs = self._first_values(name), self._values(part, name)
            if name in grid and ours.shape == theirs.shape:
                return bool(misplaced(ours, theirs).any())
            return not same_values(ours, theirs)

        parts = list(distinct.values())
        return next((p.entry.name for p in compress(parts, gather(differs, parts, 16))), None)

    def _values(self, part: Part, name: str, decode: bool = False) -> Array:
        recipe, decode = part.entry.schema.static[name], decode or self._table.decode
        reader = self._table.reader_for(part, recipe, Column.of(recipe, decode), decode)
        assert isinstance(reader, Dense)
        return reader.read(None, ONCE)
