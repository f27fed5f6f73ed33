"""Open HDF5 files, and follow their links no further than the user allows."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import h5py

from hubzarr._common.paths import join, parent
from hubzarr.arrays.dtypes import Unsupported
from hubzarr.errors import DataError
from hubzarr.storage.targets import open_file
from hubzarr.stores.formats.files import SourceFile
from hubzarr.stores.references import locate

_MOST_LINKS = 16  # in a row, as in HDF5 itself
_NOWHERE = "it links to something that is not there"


@contextmanager
def opened(file: SourceFile, by_path: bool = False) -> Iterator[Any]:
    """Only ``by_path`` can the library find the sources of a virtual dataset."""
    with h5py.File(file.tree.on_disk(file.path) if by_path else file.open(), "r") as root:
        yield root


class Node(NamedTuple):
    """A group or a dataset, with a path to it that has only hard links."""

    file: SourceFile
    name: str
    item: Any


class Links(ExitStack):
    """The files that one file leads to, open until this is closed."""

    def __init__(self, file: SourceFile, trusted: bool) -> None:
        super().__init__()
        self._top, self._trusted = file, trusted
        self._roots: dict[str, Node] = {}

    @property
    def files(self) -> list[SourceFile]:
        return [root.file for root in self._roots.values()]

    def root(self, file: SourceFile) -> Node:
        if file.label not in self._roots:
            self._roots[file.label] = Node(file, "", self.enter_context(opened(file)))
        return self._roots[file.label]

    def member(self, group: Node, name: str, depth: int = 0) -> Node:
        """The library would follow a link to anywhere, so this takes each step itself."""
        link = group.item.get(name, getlink=True) if isinstance(group.item, h5py.Group) else None
        if link is None or depth > _MOST_LINKS:
            raise Unsupported(_NOWHERE)
        if isinstance(link, h5py.HardLink):
            return Node(group.file, join(group.name, name), group.item[name])
        if isinstance(link, h5py.ExternalLink):
            return self._at(self._root_beside(group.file, link.filename), link.path, depth + 1)
        start = self.root(group.file) if link.path.startswith("/") else group
        return self._at(start, link.path, depth + 1)

    def _at(self, node: Node, path: str, depth: int) -> Node:
        for name in path.split("/"):
            node = node if name in ("", ".") else self.member(node, name, depth)
        return node

    def _root_beside(self, file: SourceFile, name: str) -> Node:
        """The file that another one names, which is often by where both once lay."""
        if "://" not in name and not os.path.exists(name) and os.path.isabs(name):
            name = posixpath.basename(name)
        if file != self._top and not os.path.isabs(name):
            name = f"{parent(file.label)}/{name}"
        target = locate(name, self._top.label, self._trusted)
        if target in self._roots:
            return self._roots[target]
        try:
            place = open_file(target)
        except DataError:
            raise Unsupported(_NOWHERE) from None
        return self.root(SourceFile(place.tree, place.path, place.size or 0, target))

    def require_sources(self, node: Node, depth: int = 0) -> None:
        """A virtual dataset would read as its fill value wherever a source is missing."""
        if node.file.tree.on_disk(node.file.path) is None:
            raise Unsupported("it is a virtual dataset, which is read only from disk. Download it")
        sources = {(each.file_name, each.dset_name) for each in node.item.virtual_sources()}
        for name, path in sorted(sources):
            try:
                root = self.root(node.file) if name == "." else self._root_beside(node.file, name)
                source = self._at(root, path, depth + 1)
            except Unsupported:
                cause = f"it is a virtual dataset, and its source {name}:{path} is not there"
                raise Unsupported(cause) from None
            require_inside(source.item)
            if source.item.is_virtual:
                self.require_sources(source, depth + 1)


def require_inside(dataset: Any) -> None:
    if dataset.external:
        raise Unsupported("its values lie in raw files of their own. Bring them in with h5repack")
