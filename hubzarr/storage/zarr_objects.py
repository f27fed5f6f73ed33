"""A store object of zarr-python, such as an Icechunk session's."""

from collections.abc import Mapping
from functools import cached_property

import zarr
from zarr.abc.store import RangeByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync  # a store's connections belong to zarr's own event loop
from zarr.storage import LocalStore, StorePath

from hubzarr._common.paths import as_folder, is_safe, join
from hubzarr._common.threads import gather, waiting
from hubzarr.errors import DataError, UsageError
from hubzarr.storage.folder.tree import FolderTree
from hubzarr.storage.tree import ListedTree, Place
from hubzarr.storage.urls import reaching


class _StoreTree(ListedTree):
    """The keys of a zarr store below ``root``."""

    remote = True

    def __init__(self, store: Store, root: str) -> None:
        self.store, self._root = store, root

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        async def list_keys() -> list[str]:
            await StorePath.open(self.store, self._root)  # some open lazily, but not for a listing
            return [key async for key in self.store.list_prefix(as_folder(self._root))]

        @waiting()
        def size_of(key: str) -> int:
            return sync(self.store.getsize(key))

        with reaching(self.label(self._root)):
            keys = list(filter(is_safe, sync(list_keys())))
            sizes = gather(size_of, keys, 16)
        return dict(zip(keys, sizes, strict=True))

    def label(self, path: str) -> str:
        return join(type(self.store).__name__, path).rstrip("/")

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        span = RangeByteRequest(start, stop)
        with reaching(self.label(path)):
            data = sync(self.store.get(path, default_buffer_prototype(), span))
        if data is None or len(data) != stop - start:
            raise DataError(f"{self.label(path)} changed while it was being read. Try again.")
        return data.to_bytes()


def place(source: object) -> Place:
    """Where a zarr Group, Array or Store lies."""
    if isinstance(source, zarr.Group | zarr.Array):
        source = source.store_path
    store, root = (source.store, source.path) if isinstance(source, StorePath) else (source, "")
    if not isinstance(store, Store):
        raise UsageError(
            "A source is a path, a URL, a zarr Group, Array or Store, an xarray Dataset or "
            f"DataTree, or an AnnData, not {type(source)}. Write other data to Zarr first."
        )
    root = root.strip("/")
    if isinstance(store, LocalStore):
        return Place(FolderTree(store.root), root, join(str(store.root.absolute()), root), None)
    location = join(str(getattr(store, "path", "")), root) or "data"
    return Place(_StoreTree(store, root), root, location, None)
