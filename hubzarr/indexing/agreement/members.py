"""A store as it is compared with others, whether it is indexed or only drafted."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial

from hubzarr._common.jsonio import Json
from hubzarr.indexing.model import Entry
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

OpenStore = Callable[[Entry], Store[Readable]]


@dataclass(frozen=True, eq=False)
class Member:
    """One of the stores of a join: its metadata at hand, and its values on demand."""

    name: str
    schema: Schema
    groups: dict[str, Json]  # the attributes of each
    arrays: dict[str, Json]
    open: Callable[[], Store[Readable]] | None  # None if no value may be read
    entry: Entry | None = None

    @classmethod
    def of_store(cls, name: str, store: Store[Readable], schema: Schema) -> "Member":
        groups = {path: store.attrs(path) for path in store.groups}
        arrays = {path: array.spec.attrs for path, array in store.arrays.items()}
        return cls(name, schema, groups, arrays, lambda: store)

    @classmethod
    def of_entry(cls, entry: Entry, open_store: OpenStore | None) -> "Member":
        groups = {path: _attrs(document) for path, document in entry.groups.items()}
        arrays = {path: _attrs(array.metadata) for path, array in entry.arrays.items()}
        opener = cache(partial(open_store, entry)) if open_store else None
        return cls(entry.name, entry.schema, groups, arrays, opener, entry)

    def has(self, name: str | None) -> bool:
        return name in self.schema.columns or name in self.schema.static

    def has_column(self, name: str) -> bool:
        return name in self.schema.columns

    def is_csc(self, name: str | None) -> bool:
        return self.groups.get(name or "", {}).get("encoding-type") == "csc_matrix"

    def stamp(self, static: str) -> Hashable:
        """A key that two stores share only if this array has the same bytes in both."""
        return self.entry.contents(static) if self.entry and self.open else None


def _attrs(document: Json) -> Json:
    attrs = document.get("attributes")
    return attrs if isinstance(attrs, dict) else {}
