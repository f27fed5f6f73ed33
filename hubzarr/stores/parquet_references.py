"""Kerchunk's references as Parquet: a folder with the metadata, and tables for each array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, basename, join, parent
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Keys, ceil_div
from hubzarr.arrays.spec import parse_spec
from hubzarr.errors import DataError, warn
from hubzarr.storage.tree import Blob, Place
from hubzarr.stores.cells import RangeBlobs
from hubzarr.stores.references import ReferenceTree


def parquet_document(place: Place) -> Json | None:
    """The metadata of the references in this folder, if it has such."""
    key = join(place.path, ".zmetadata")
    if not (data := place.tree.get(key)) or b'"record_size"' not in data:
        return None
    document = jsonio.loads(data, place.tree.label(key))
    size, metadata = document.get("record_size"), document.get("metadata")
    return document if type(size) is int and size > 0 and isinstance(metadata, dict) else None


class ParquetReferenceTree(ReferenceTree):
    """The keys of the references at ``place``. Those of chunks are held as numbers."""

    def __init__(self, document: Json, place: Place, trusted: bool) -> None:
        super().__init__({"refs": document["metadata"]}, place, trusted)
        self._length = document["record_size"]
        self._chunks: dict[str, tuple[Keys, RangeBlobs]] = {}
        for key in [key for key in self._blobs if basename(key) == ".zarray"]:
            label = self.label(parent(key))
            keys = parse_spec(jsonio.loads(self.get(key) or b"", label), label).keys
            self._chunks[as_folder(parent(key))] = keys, self._read_array(parent(key), keys)

    def walk_array(self, folder: str, keys: Keys) -> Iterator[tuple[str, int]]:
        ids, sizes = self._chunks[folder][1].census
        for start in range(0, len(ids), self._length):
            part = slice(start, start + self._length)
            yield from zip(keys.names(ids[part]), sizes[part].tolist(), strict=True)

    def blob(self, path: str, size: int) -> Blob:
        if path in self._blobs:
            return self._blobs[path]
        folder = next(f for f in map(as_folder, ancestors(path)) if f in self._chunks)
        keys, blobs = self._chunks[folder]
        (found,) = blobs.find(keys.parse([path.removeprefix(folder)]))
        assert found is not None
        return found

    def _read_array(self, path: str, keys: Keys) -> RangeBlobs:
        tree, folder = self._place.tree, join(self._place.path, path)
        files: dict[str, int] = {}
        tables = [np.empty((4, 0), np.int64)]
        count = ceil_div(keys.grid.size, self._length)
        for number in range(count):
            key = join(folder, f"refs.{number}.parq")
            if (size := tree.size(key)) is not None:
                columns = _columns(tree.read(key, 0, size), tree.label(key))
                tables.append(self._locate(columns, number * self._length, path, keys, files))
        if len(tables) <= count:
            warn(
                f"{tree.label(folder)} has {len(tables) - 1:,} of {count:,} tables of references. "
                "The chunks of the others are taken as never written."
            )
        return RangeBlobs([*files], *np.concatenate(tables, axis=1))

    def _locate(
        self,
        columns: dict[str, list[Any]],
        first: int,
        path: str,
        keys: Keys,
        files: dict[str, int],
    ) -> Ints:
        """Each chunk's file, number, offset and size. ``files`` gives numbers to their paths."""
        self._open_targets({url for url in columns.get("path", ()) if isinstance(url, str)})
        count = min(max(map(len, columns.values()), default=0), keys.grid.size - first)
        names = keys.names(np.arange(first, first + count), as_folder(path))
        given = (columns.get(name, [None] * count) for name in ("path", "offset", "size", "raw"))
        rows = []
        for cell, (key, url, offset, size, raw) in enumerate(
            zip(names, *given, strict=False), first
        ):
            if raw is not None or url is not None:
                whole = [url, offset, size] if offset or size else [url]
                blob = self._parse(key, whole if raw is None else raw)
                rows.append((files.setdefault(blob.path, len(files)), cell, blob.offset, blob.size))
        return np.array(rows, np.int64).reshape(-1, 4).T


def _columns(data: bytes, label: str) -> dict[str, list[Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return dict(pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pydict())
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{label} is damaged ({error}). Make the references again.") from None
