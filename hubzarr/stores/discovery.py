"""Find the stores in a tree, and put together those that lie in a folder and zips."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.paths import ancestors, as_folder, basename, join, parent, stem
from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.arrays.spec import NODE_FILES, is_array
from hubzarr.storage.tree import Tree
from hubzarr.stores import record
from hubzarr.stores.archive import NoZippedStoreError, ZipTree
from hubzarr.stores.record import Record
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source

_NOT_DATA = ("__pycache__", "node_modules")


def find_stores(
    scanner: Scanner, tree: Tree, top: str = "", skip: Collection[str] = ()
) -> list[Source]:
    """The stores at or below ``top``, in natural order, leaving out the paths in ``skip``."""
    tops = [top]
    if top.endswith(".zarr") and tree.size(stem(top) + record.SUFFIX) is not None:
        tops.append(stem(top) + record.ZIP_FOLDER)
    search = _Search(scanner, tree, set(skip))
    families: dict[str, list[Source]] = {}
    sources = []
    for source in itertools.chain(*(search.below(t, 0) for t in tops if tree.has_folder(t))):
        base, comment = _base_of(source), source.zips[0].comment if source.zips else b""
        if base and tree.size(base + record.SUFFIX) is not None:
            families.setdefault(base, []).append(source)
        elif comment.startswith(record.ZIP_COMMENT):
            found = Record.loads(comment[len(record.ZIP_COMMENT) :], tree.label(source.path))
            sources.append(replace(source, name=found.name, record=found))
        else:
            sources.append(source)
    sources += gather(lambda base: _family(tree, base, families[base]), [*families], tree.width)
    return sorted(sources, key=lambda source: natural_key(source.path))


def find_in_zip(scanner: Scanner, archive: ZipTree) -> list[Source]:
    roots = [source.path for source in _Search(scanner, archive, ()).below("", 0)]
    paths = [join(archive.path, root) for root in roots] if len(roots) > 1 else [archive.path]
    return [
        replace(_foreign(archive.holder, path, None), zips=[archive], root_in_zip=root)
        for path, root in zip(paths, roots, strict=False)
    ]


def _foreign(tree: Tree, path: str, folder: str | None) -> Source:
    return Source(stem(path) or stem(basename(tree.label(""))), tree, path, folder)


def _base_of(source: Source) -> str | None:
    """The path, less its extension, of the store of ours that this could be a part of."""
    if not source.zips:
        return source.path.removesuffix(".zarr") if source.path.endswith(".zarr") else None
    folder = parent(source.zips[0].path)
    return folder.removesuffix(record.ZIP_FOLDER) if folder.endswith(record.ZIP_FOLDER) else None


def _family(tree: Tree, base: str, parts: Sequence[Source]) -> Source:
    file, path = base + record.SUFFIX, f"{base}.zarr"
    found = Record.loads(tree.get(file) or b"", tree.label(file))
    zips = sorted((archive for part in parts for archive in part.zips), key=lambda z: z.path)
    folder = path if len(zips) < len(parts) else None
    return Source(found.name, tree, path, folder, zips, record=found, record_file=file)


class _Search:
    """One walk through a tree, down to the roots of stores."""

    def __init__(self, scanner: Scanner, tree: Tree, skip: Collection[str]) -> None:
        self.scanner, self.tree, self.skip = scanner, tree, skip
        self.width = 32 if tree.remote else 1

    def _is_node(self, path: str) -> bool:
        return any(self.tree.size(join(path, name)) is not None for name in NODE_FILES)

    def _is_bare_array(self, path: str) -> bool:
        if path.endswith(".zarr"):
            return False
        key = join(path, "zarr.json")
        if blob := self.tree.find(key):
            data = self.scanner.read(self.tree, {key: blob})[key]
            return is_array(jsonio.loads(data, self.tree.label(key)))
        return self.tree.size(join(path, ".zarray")) is not None

    def below(self, path: str, depth: int) -> list[Source]:
        if self._is_node(path):
            return [_foreign(self.tree, path, path)]
        if depth > limits.GROUP_DEPTH:
            return []
        files, names = self.tree.listdir(as_folder(path))
        folders = [join(path, n) for n in names if n[0] != "." and n not in _NOT_DATA]
        folders = [folder for folder in folders if folder not in self.skip]
        zips = [join(path, name) for name in files if name.lower().endswith(".zip")]
        zips = [] if isinstance(self.tree, ZipTree) else [z for z in zips if z not in self.skip]
        found = gather(lambda folder: self.below(folder, depth + 1), folders, self.width)
        sources = list(itertools.chain(*found, *gather(self._try_zip, zips, self.width)))
        # A folder with no group file is one implicit group if bare arrays make up most of it,
        # unless it holds stores that are named as such.
        marked = any(s.zips or s.path.lower().endswith((".zarr", ".zip")) for s in sources)
        if sources and not marked:
            named = self.tree.label(path).endswith(".zarr")
            below = {folder for s in sources for folder in (s.path, *ancestors(s.path))}
            children = [folder for folder in folders if folder in below]
            if named or 2 * sum(gather(self._is_bare_array, children, self.width)) >= len(children):
                return [_foreign(self.tree, path, path)]
        return sources

    def _try_zip(self, path: str) -> list[Source]:
        try:
            archive = ZipTree(self.tree, path, self.tree.size(path) or 0)
        except NoZippedStoreError:
            if path.lower().endswith(".zarr.zip"):
                raise
            return []
        return find_in_zip(self.scanner, archive)
