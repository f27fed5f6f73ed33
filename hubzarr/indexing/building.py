"""Build an index from the stores that a repo holds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.paths import is_safe, join
from hubzarr._common.threads import CORES, Memo, gather
from hubzarr.arrays.dtypes import Array
from hubzarr.indexing import grouping
from hubzarr.indexing.conventions import Hierarchy, describe
from hubzarr.indexing.entries import make_entry
from hubzarr.indexing.model import Entry
from hubzarr.indexing.snapshot import Survey
from hubzarr.storage.blobs import Blob, read_blob
from hubzarr.storage.hashes import File
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Located, locate_stores, merge


class Indexer:
    def __init__(self, survey: Survey, known: Mapping[str, File] | None = None) -> None:
        """``known`` files, from an earlier index, supply the hashes that a listing lacks."""
        self.survey, self.scanner, self.known = survey, Scanner(), known or {}
        self.warnings: list[str] = []
        self._values: Memo[Array] = Memo(capacity=256 * 2**20)

    def entries(
        self,
        wanted: Callable[[list[Located]], list[Located]] = list,
        skip: Iterable[str] = (),
        *,
        hashed: bool = True,
    ) -> list[Entry]:
        """Index the wanted stores. Without ``hashed``, files are known by their size alone."""
        tree = self.survey.tree
        located = wanted(locate_stores(self.scanner, tree, skip=skip))
        width = 16 if tree.files.remote else 1
        stores = gather(
            lambda store: self._entry(store, hashed), _with_unique_names(located), width
        )
        managed = [store for store in stores if store.managed]
        foreign = [store for store in stores if not store.managed]
        places = grouping.assign(
            [grouping.Unplaced(s.name, s.path, s.schema) for s in foreign],
            [(s.config, s.split, s.schema) for s in managed],
        )
        pairs = zip(foreign, places, strict=True)
        return managed + [replace(s, config=config, split=split) for s, (config, split) in pairs]

    def _entry(self, located: Located, hashed: bool) -> Entry:
        store, place, choices = merge(self.scanner, located.parts), located.place, located.record
        attributes = {path: group.get("attributes") or {} for path, group in store.groups.items()}
        hierarchy = Hierarchy(store.label, attributes, store.arrays, self._read)
        rows = describe(hierarchy, choices.row_dim if choices else None)
        rows.notes.extend(
            f"{path or 'The array'} is left out. {_cause(error)}"
            for path, error in store.unreadable.items()
        )
        self.warnings += store.warnings

        arrays = {path: (array.spec, array.blobs.all()) for path, array in store.arrays.items()}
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
        blobs = array.blobs.all().items()
        contents = [(cell, self.survey.tree.content_id(blob)) for cell, blob in blobs]
        key: Hashable = (jsonio.dumps(array.spec.document), *contents)
        return self._values.get(key, array.read, lambda values: values.nbytes + 1000)


def _cause(error: Exception) -> str:
    """The error without the array's full path, which depends on the machine."""
    cause = str(error).partition(": ")[2]
    return cause[:1].upper() + cause[1:]


def _with_unique_names(located: list[Located]) -> list[Located]:
    """``a.zarr`` and ``a.zarr.zip`` would share a name, so they go by their paths."""
    uses = Counter(store.place.name for store in located)
    return [
        replace(store, place=replace(store.place, name=store.place.path))
        if store.record is None and uses[store.place.name] > 1
        else store
        for store in located
    ]
