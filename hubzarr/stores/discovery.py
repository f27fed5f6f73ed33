"""Find the stores in a tree."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, as_folder, join
from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.arrays.spec import is_array
from hubzarr.storage.tree import Tree
from hubzarr.stores.archive import NoZippedStoreError, ZipTree
from hubzarr.stores.scanning import NODE_FILES, Scanner

_NOT_DATA = ("__pycache__", "node_modules")


class Found(NamedTuple):
    tree: Tree
    root: str  # in that tree
    path: str  # from the top of the search: the store's folder, or its zip
    ambiguous: bool = False  # its zip holds other stores too

    @property
    def full_path(self) -> str:
        return join(self.path, self.root) if self.ambiguous else self.path


def find_stores(
    scanner: Scanner, tree: Tree, top: str = "", skip: Collection[str] = ()
) -> list[Found]:
    """The stores at or below ``top``, in natural order, leaving out the paths in ``skip``."""
    found = _Search(scanner, tree, skip).below(top, 0)
    return sorted(found, key=lambda store: natural_key(store.full_path))


def find_in_zip(scanner: Scanner, archive: ZipTree, path: str) -> list[Found]:
    inner = _Search(scanner, archive, ()).below("", 0)
    return [Found(archive, store.root, path, len(inner) > 1) for store in inner]


class _Search:
    def __init__(self, scanner: Scanner, tree: Tree, skip: Collection[str]) -> None:
        self.scanner, self.tree, self.skip = scanner, tree, skip
        self.width = 32 if tree.files.remote else 1

    def _is_node(self, path: str) -> bool:
        return any(self.tree.size(join(path, name)) is not None for name in NODE_FILES)

    def _is_bare_array(self, path: str) -> bool:
        if path.endswith(".zarr"):
            return False
        key = join(path, "zarr.json")
        if blob := self.tree.find(key):
            data = self.scanner.read(self.tree, [key], [blob])[0]
            return is_array(jsonio.loads(data, self.tree.label(key)))
        return self.tree.size(join(path, ".zarray")) is not None

    def below(self, path: str, depth: int) -> list[Found]:
        if self._is_node(path):
            return [Found(self.tree, path, path)]
        if depth > limits.GROUP_DEPTH:
            return []
        files, names = self.tree.listdir(as_folder(path))
        folders = [join(path, n) for n in names if n[0] != "." and n not in _NOT_DATA]
        folders = [folder for folder in folders if folder not in self.skip]
        zips = [join(path, name) for name in files if name.lower().endswith(".zip")]
        zips = [] if isinstance(self.tree, ZipTree) else [z for z in zips if z not in self.skip]
        stores = list(
            itertools.chain(
                *gather(lambda folder: self.below(folder, depth + 1), folders, self.width),
                *gather(self._in_zip, zips, self.width),
            )
        )
        # A folder with no group file is one implicit group if bare arrays make up most of it,
        # unless it holds stores that are named as such.
        if stores and not any(store.path.lower().endswith((".zarr", ".zip")) for store in stores):
            named = self.tree.label(path).endswith(".zarr")
            below = {folder for store in stores for folder in (store.path, *ancestors(store.path))}
            children = [folder for folder in folders if folder in below]
            if named or 2 * sum(gather(self._is_bare_array, children, self.width)) >= len(children):
                return [Found(self.tree, path, path)]
        return stores

    def _in_zip(self, path: str) -> list[Found]:
        try:
            archive = ZipTree(self.tree.files, path, self.tree.size(path) or 0)
        except NoZippedStoreError:
            if path.lower().endswith(".zarr.zip"):
                raise
            return []
        return find_in_zip(self.scanner, archive, path)
