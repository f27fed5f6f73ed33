"""Build an index from the stores that a repo holds."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from hubzarr import jsonio, limits
from hubzarr.arrays.blobs import Blob, read_blob
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.reading import Readable, ZarrArray
from hubzarr.hashes import File
from hubzarr.indexing import grouping, record
from hubzarr.indexing.conventions import Hierarchy, describe
from hubzarr.indexing.entries import Placement, make_entry
from hubzarr.indexing.model import DEFAULT_CONFIG, DEFAULT_SPLIT, INDEX_FILE, StoreEntry
from hubzarr.indexing.record import Record
from hubzarr.paths import basename, is_safe, join, stem
from hubzarr.repos.repo import Survey
from hubzarr.sources.archive import ZipTree
from hubzarr.sources.discovery import Found, find_stores
from hubzarr.sources.store import Scanner, Store
from hubzarr.sources.tree import Tree
from hubzarr.text import natural_key
from hubzarr.threads import CORES, Memo, gather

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
    first, *others = gather(
        lambda part: scanner.scan(part.tree, part.root, () if part.path else REPO_FILES), parts, 8
    )
    for other in others:
        first.groups |= other.groups
        first.arrays |= other.arrays
        first.unreadable |= other.unreadable
        first.side_files |= other.side_files
        first.warnings += other.warnings
    first.groups, first.arrays = (
        dict(sorted(first.groups.items())),
        dict(sorted(first.arrays.items())),
    )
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
        folder = store.path.rpartition("/")[0]
        base = (
            folder.removesuffix(record.ZIP_FOLDER)
            if folder.endswith(record.ZIP_FOLDER)
            else stem(store.path)
        )
        ours = store.path == f"{base}.zarr" or folder == base + record.ZIP_FOLDER
        comment = store.tree.comment if isinstance(store.tree, ZipTree) else b""
        if ours and tree.size(base + record.SUFFIX) is not None:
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


def blobs_of(array: ZarrArray) -> dict[int, Blob]:
    return dict(array.blobs.subset(array.blobs.census[0]).blobs)


class Indexer:
    def __init__(self, survey: Survey, known: Mapping[str, File] | None = None) -> None:
        """``known`` files, from an earlier index, supply the hashes that a listing lacks."""
        self.survey, self.scanner, self.known = survey, Scanner(), known or {}
        self.warnings: list[str] = []
        self._values: Memo[Array] = Memo(capacity=256 * 2**20)

    def entries(
        self,
        wanted: Callable[[Located], bool] = lambda _: True,
        skip: Iterable[str] = (),
        *,
        hashed: bool = True,
    ) -> list[StoreEntry]:
        """Index the wanted stores. Without ``hashed``, files are known by their size alone."""
        tree = self.survey.tree
        located = [s for s in locate_stores(self.scanner, tree, skip=skip) if wanted(s)]
        width = 16 if tree.files.remote else 1
        stores = gather(
            lambda store: self._entry(store, hashed), _with_unique_names(located), width
        )
        managed = [store for store in stores if store.managed]
        foreign = [store for store in stores if not store.managed]
        places = grouping.assign(
            [grouping.Unplaced(s.name, s.path, s.detail.get().rows) for s in foreign],
            [(s.config, s.split, s.detail.get().rows) for s in managed],
        )
        pairs = zip(foreign, places, strict=True)
        return managed + [replace(s, config=config, split=split) for s, (config, split) in pairs]

    def _entry(self, located: Located, hashed: bool) -> StoreEntry:
        store, place, choices = merge(self.scanner, located.parts), located.place, located.record
        attributes = {path: group.get("attributes") or {} for path, group in store.groups.items()}
        hierarchy = Hierarchy(store.label, attributes, store.arrays, self._read)
        rows = describe(hierarchy, choices.row_dim if choices else None)
        rows.notes += [
            f"{path or 'The array'} is left out. {_cause(error)}"
            for path, error in store.unreadable.items()
        ]
        self.warnings += store.warnings

        arrays = {path: (array.spec, blobs_of(array)) for path, array in store.arrays.items()}
        paths = {*place.zips, *(b.path for _, blobs in arrays.values() for b in blobs.values())}
        if place.folder is not None:
            paths |= {blob.path for blob in store.metadata_files.values()}
            side_files = (
                join(place.folder, name) for name in (choices.side_files if choices else ())
            )
            paths |= {p for p in side_files if is_safe(p) and self.survey.tree.size(p) is not None}
        paths |= {located.record_file} if located.record_file else set()
        files = gather(
            lambda path: self._file(path, hashed, choices is not None),
            sorted(paths),
            self.survey.tree.files.width if choices else CORES,
        )
        consolidated = store.consolidated or choices is not None
        return make_entry(place, rows, store.groups, arrays, files, consolidated=consolidated)

    def _file(self, path: str, hashed: bool, managed: bool) -> File:
        if not hashed:
            return File(path, self.survey.tree.size(path) or 0)
        file = self.survey.identify(path)
        if path in self.known and self.known[path].matches(file):
            return self.known[path]
        if managed and file.size <= limits.GIT_FILE_BYTES and not (file.sha256 and file.git):
            # An upload records both hashes of a small file, since the Hub picks which it keeps.
            return File.of_bytes(path, read_blob(self.survey.tree.files, Blob(path, 0, file.size)))
        return file

    def _read(self, array: Readable) -> Array:
        """Stores of a series repeat their coordinates, which are then fetched only once."""
        assert isinstance(array, ZarrArray)
        blobs = blobs_of(array).items()
        contents = [(cell, self.survey.tree.content_id(blob)) for cell, blob in blobs]
        key: Hashable = (jsonio.dumps(array.spec.document), *contents)
        return self._values.get(key, array.read, lambda values: values.nbytes + 1000)


def _cause(error: Exception) -> str:
    """The error without the array's full path, which depends on the machine."""
    cause = str(error).partition(": ")[2]
    return cause[:1].upper() + cause[1:]


def _with_unique_names(located: list[Located]) -> list[Located]:
    """``a.zarr`` and ``a.zarr.zip`` would share a name, so they go by their paths."""
    by_name = itertools.groupby(sorted(s.place.name for s in located))
    repeated = {name for name, same in by_name if len(list(same)) > 1}
    return [
        replace(store, place=replace(store.place, name=store.place.path))
        if store.record is None and store.place.name in repeated
        else store
        for store in located
    ]
