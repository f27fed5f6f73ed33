"""What ``serve`` offers: each store of a repo under its path, and how to open it."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote

from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, as_folder, basename, join, parent, stem
from hubzarr._common.text import counted
from hubzarr.arrays.spec import METADATA_FILES, parse_spec
from hubzarr.errors import DataError, warn
from hubzarr.indexing.model import Entry, Index
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.tree import Blob
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.plain import Content, PlainStore

_OPEN_STORES = 256
_NEUROGLANCER = "https://neuroglancer-demo.appspot.com/"
_DRAWABLE = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64", "float32")
_VIZARR = "https://hms-dbmi.github.io/vizarr/"


def below(url: str, path: str) -> str:
    return join(url, quote(path, errors="surrogateescape"))


class Site:
    """The stores of a repo at one version. Each is opened when it is first asked for."""

    def __init__(self, snapshot: Snapshot, index: Index) -> None:
        self._snapshot, self._index = snapshot, index
        self.entries = {entry.path: entry for entry in index.stores()}
        if not self.entries:
            raise DataError(
                f"{snapshot.repo.label} holds no finished Zarr store. Upload one, or run an "
                "interrupted upload again."
            )
        snapshot.check_together([*self.entries.values()])
        # A store keeps its URL when it is zipped, and some readers take a ".zip" for an archive.
        # napari takes only what is named ".zarr".
        self.paths, taken = {path: path for path in self.entries}, {*self.entries}
        for path, entry in self.entries.items():
            unnamed = entry.schema.convention == "ome" and not path.endswith(".zarr")
            alias = f"{stem(path) or 'image'}.zarr"
            if (path in entry.zips or unnamed) and alias not in taken:
                self.paths[path] = alias
                taken.add(alias)
        self._roots = {root: self.entries[path] for path, root in self.paths.items()} | self.entries
        self._opened: Memo[PlainStore] = Memo(_OPEN_STORES)
        self._ahead = LookAhead()

    def find(self, path: str) -> Content | list[str] | None:
        """A file, or the paths that a group or the root leads to."""
        root = next((each for each in (path, *ancestors(path)) if each in self._roots), None)
        if root is None:
            return None if path else [*self.paths.values()]
        entry, key = self._roots[root], path[len(as_folder(root)) :]
        plain = self._opened.get(entry.path, lambda: self._open(entry))
        if key in plain.store.groups:  # zarr lists a group that is not the root of its store
            return [join(path, name) for name in plain.names_in(key)]
        return plain.find(key)

    def _open(self, entry: Entry) -> PlainStore:
        store, tree = self._snapshot.open(entry), self._snapshot.tree_of(entry)
        self._snapshot.require_current(entry)
        for note in entry.schema.unreadable:
            warn(note)
        folder = as_folder(entry.folder or "")
        side_files = {
            file.path.removeprefix(folder): (tree, Blob(file.path, 0, file.size))
            for file in entry.detail.get().other_files
            if entry.folder is not None and file.path.startswith(folder)
            if basename(file.path) not in METADATA_FILES
        }
        return PlainStore(replace(store, side_files=side_files), self._ahead, in_blocks=True)

    def directions(self, url: str) -> str:
        """The URL of each store, and how to open the first, or the first image."""
        images = [split for split in self._index.splits if split.convention == "ome"]
        split = (images or self._index.splits)[0]
        entry = split.stores()[0]
        ways = _ways_to_open(entry, split.convention, below(url, self.paths[entry.path]))
        return "\n".join(
            [
                f"Serving {counted(len(self.entries), 'store')} of {self._snapshot.repo.label}:",
                *(f"  {below(url, path)}" for path in self.paths.values()),
                "\nTo open one:",
                *(f"  {reader:<14}{way}" for reader, way in ways),
            ]
        )


def _ways_to_open(entry: Entry, convention: str, url: str) -> Iterator[tuple[str, str]]:
    yield "zarr", f'zarr.open("{url}", mode="r")'
    if convention == "xarray":
        yield "xarray", f'xarray.open_zarr("{url}")'
    if convention == "ome":
        yield "napari", f"napari --plugin napari-ome-zarr {url}"
        yield "vizarr", f"{_VIZARR}?source={quote(url, safe='/:')}"
    if not entry.arrays:
        return
    specs = {path: parse_spec(array.metadata, path) for path, array in entry.arrays.items()}
    paths = sorted(specs, key=lambda path: -math.prod(specs[path].shape))
    driver = "zarr3" if entry.arrays[paths[0]].metadata["zarr_format"] == 3 else "zarr"
    spec = json.dumps({"driver": driver, "kvstore": below(url, paths[0])})
    yield "tensorstore", f"tensorstore.open({spec}).result()"
    drawn = [p for p in paths if len(specs[p].shape) > 1 and specs[p].dtype.name in _DRAWABLE]
    if not drawn:
        return
    image = parent(drawn[0]) if convention == "ome" else drawn[0]  # with all of its levels
    layer = json.dumps({"layers": [{"name": "data", "source": f"zarr://{below(url, image)}"}]})
    yield "neuroglancer", f"{_NEUROGLANCER}#!{quote(layer.replace(' ', ''), safe='/:,')}"
