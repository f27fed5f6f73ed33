"""Find the stores of a repo, and put together those that lie in a folder and zips."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hubzarr._common.paths import basename, parent, stem
from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.indexing.entries import Placement
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, INDEX_FILE
from hubzarr.storage.tree import Tree
from hubzarr.stores import record
from hubzarr.stores.archive import ZipTree
from hubzarr.stores.discovery import Found, find_stores
from hubzarr.stores.record import Record
from hubzarr.stores.scanning import NODE_FILES, Scanner, Store

REPO_FILES = (INDEX_FILE, "README.md", ".gitattributes", ".gitignore", ".hubzarr", "viewer")
"""What lies beside a store that is the root of its repo, and is no part of it."""


@dataclass(frozen=True)
class Located:
    """A store that has been found, but not yet read."""

    place: Placement
    parts: Sequence[Found]
    record: Record | None = None
    record_file: str | None = None


def merge(scanner: Scanner, parts: Sequence[Found]) -> Store:
    """Read the folder and the zips of one store as a single hierarchy."""

    def scan(part: Found) -> Store:
        beside = () if part.path else REPO_FILES
        nodes = [name for name in beside for file in NODE_FILES if part.tree.size(f"{name}/{file}")]
        return scanner.scan(part.tree, part.root, set(beside) - set(nodes))

    first, *others = gather(scan, parts, 8)
    for other in others:
        first.groups |= other.groups
        first.arrays |= other.arrays
        first.unreadable |= other.unreadable
        first.side_files |= other.side_files
        first.warnings += other.warnings
    first.groups = dict(sorted(first.groups.items()))
    first.arrays = dict(sorted(first.arrays.items()))
    return first


def parts_of(tree: Tree, folder: str | None, zips: Sequence[str], root: str = "") -> list[Found]:
    archives = gather(lambda path: ZipTree(tree.files, path, tree.size(path) or 0), zips, 16)
    plain = [] if folder is None else [Found(tree, folder, folder)]
    return plain + [Found(archive, root, archive.path) for archive in archives]


def locate_stores(
    scanner: Scanner, tree: Tree, top: str = "", skip: Iterable[str] = ()
) -> list[Located]:
    """Find the stores below ``top``, putting together those that have a record."""
    found = find_stores(scanner, tree, top, set(skip)) if tree.has_folder(top) else []
    if top.endswith(".zarr") and tree.size(stem(top) + record.SUFFIX) is not None:
        zips = stem(top) + record.ZIP_FOLDER
        found += find_stores(scanner, tree, zips) if tree.has_folder(zips) else []
    families: dict[str, list[Found]] = {}
    located = []
    for store in found:
        base = _base_of(store.path)
        comment = store.tree.comment if isinstance(store.tree, ZipTree) else b""
        if base and tree.size(base + record.SUFFIX) is not None:
            families.setdefault(base, []).append(store)
        elif comment.startswith(record.ZIP_COMMENT):
            choices = Record.loads(comment[len(record.ZIP_COMMENT) :], tree.label(store.path))
            located.append(_managed(store.path, [store], choices, None))
        else:
            located.append(_foreign(store, tree))

    def read_family(base: str) -> Located:
        key = base + record.SUFFIX
        data = scanner.read(tree, [key], [tree.blob(key, tree.size(key) or 0)])[0]
        parts = sorted(families[base], key=lambda part: (not part.tree.plain, part.path))
        return _managed(f"{base}.zarr", parts, Record.loads(data, tree.label(key)), key)

    located += gather(read_family, list(families), tree.files.width)
    return sorted(located, key=lambda store: natural_key(store.place.path))


def _base_of(path: str) -> str | None:
    """The path, less its extension, of the store of ours that this could be a part of."""
    if parent(path).endswith(record.ZIP_FOLDER):
        return parent(path).removesuffix(record.ZIP_FOLDER)
    return path.removesuffix(".zarr") if path.endswith(".zarr") else None


def _managed(path: str, parts: list[Found], choices: Record, record_file: str | None) -> Located:
    zips = tuple(part.path for part in parts if isinstance(part.tree, ZipTree))
    folder = path if len(zips) < len(parts) else None
    place = Placement(
        choices.name, choices.config, choices.split, choices.position, path, folder, zips
    )
    return Located(place, parts, choices, record_file)


def _foreign(store: Found, tree: Tree) -> Located:
    name = stem(store.full_path) or stem(basename(tree.label("")))
    place = Placement(name, DEFAULT_CONFIG, DEFAULT_SPLIT, None, store.full_path, store.path)
    if isinstance(store.tree, ZipTree):
        place = replace(place, folder=None, zips=(store.path,), root_in_zip=store.root)
    return Located(place, [store])
