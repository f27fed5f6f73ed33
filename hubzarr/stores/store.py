"""A Zarr hierarchy, whether it was scanned, is described by an index or is only drafted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import methodcaller
from typing import Generic, TypeVar

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import parent
from hubzarr._common.text import natural_key
from hubzarr.arrays.dtypes import Array
from hubzarr.errors import DataError
from hubzarr.storage.tree import Blob, Tree
from hubzarr.stores.reading import Readable
from hubzarr.stores.record import FORMAT_VERSION

A = TypeVar("A", bound=Readable, covariant=True)


@dataclass(frozen=True, eq=False)
class Store(Generic[A]):
    """Groups and arrays, opened. Paths are relative to its root, whose own path is ""."""

    label: str
    groups: Mapping[str, Json]  # the metadata of each
    arrays: Mapping[str, A]
    unreadable: Mapping[str, DataError] = field(default_factory=dict)
    metadata_files: Sequence[Blob] = ()
    side_files: Mapping[str, tuple[Tree, Blob]] = field(default_factory=dict)
    consolidated: bool = False
    warnings: Sequence[str] = ()
    passed_over: Sequence[str] = ()  # nodes that are named as litter is
    converted: bool = False  # from another format, whose chunks were not chosen with rows in mind
    format_version: int = FORMAT_VERSION  # by whose rules its rows are worked out
    read_whole: Callable[[Readable], Array] = field(default=methodcaller("read"))
    differing_copies: Mapping[str, Json] = field(default_factory=dict)
    """By node, the fields that the consolidated metadata states otherwise."""

    def attrs(self, group: str) -> Json:
        return self.groups.get(group, {}).get("attributes") or {}

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for path in sorted([*self.groups, *self.arrays], key=natural_key):
            if path:
                children.setdefault(parent(path), []).append(path)
        return children

    def children(self, group: str) -> list[str]:
        return self._children.get(group, [])

    def paths(self) -> list[str]:
        return sorted(self.arrays, key=natural_key)
