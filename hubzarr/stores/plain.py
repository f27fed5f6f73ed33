"""A store as the keys of plain Zarr, wherever its files lie: for zarr-python, and over HTTP."""

from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, join
from hubzarr.arrays import dtypes
from hubzarr.arrays.codecs import FlatCodec, serializer
from hubzarr.arrays.documents import chunk_grid
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.grid import Grid, Keys, padded
from hubzarr.arrays.keeping import packages
from hubzarr.arrays.sharding import named
from hubzarr.arrays.spec import ArraySpec, consolidated, sibling_order
from hubzarr.errors import DataError
from hubzarr.storage.tree import Blob, MemoryTree, Tree
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.serving import BLOCK_BYTES, stream_checked
from hubzarr.stores.store import Store


class Content(NamedTuple):
    """What a key holds."""

    size: int
    stream: Callable[[int, int], Generator[Buffer, None, None]]  # from a start to a stop

    @classmethod
    def of_bytes(cls, data: bytes) -> "Content":
        return cls.of_blob(MemoryTree({"": data}), Blob("", 0, len(data)))

    @classmethod
    def of_blob(cls, tree: Tree, blob: Blob) -> "Content":
        def stream(start: int, stop: int) -> Generator[Buffer, None, None]:
            for at in range(blob.offset + start, blob.offset + stop, BLOCK_BYTES):
                yield tree.read(blob.path, at, min(at + BLOCK_BYTES, blob.offset + stop))

        return cls(blob.size, stream)


@dataclass(frozen=True, eq=False)
class PlainStore:
    """The keys of a store. One that is not found was never written: any failure raises."""

    store: Store[ZarrArray]
    ahead: LookAhead
    in_blocks: bool = False  # give a large range bit by bit, in bounded memory
    left_out: Collection[str] = ()  # arrays that the metadata does not name
    for_zarr_31: bool = False  # which can neither shard nor nest records

    def __post_init__(self) -> None:
        if not (self.store.groups or self.store.arrays):
            raise DataError(
                f"{self.store.label} is one array, which cannot be read. Rewrite it as the "
                "warning says."
            )

    @cached_property
    def metadata(self) -> dict[str, Json]:
        """Every metadata file by its key, consolidated too."""
        paths = (path for path in self.store.arrays if path not in self.left_out)
        arrays = {path: self._document(self.store.arrays[path].spec) for path in paths}
        files: dict[str, Json] = {}
        nodes = {**self.store.groups, **arrays}
        for path in sorted(nodes, key=sibling_order):
            node = nodes[path]
            if node.get("zarr_format") == 3:
                files[join(path, "zarr.json")] = node
                continue
            fields = {name: value for name, value in node.items() if name != "attributes"}
            files[join(path, ".zarray" if path in arrays else ".zgroup")] = fields
            files[join(path, ".zattrs")] = node.get("attributes") or {}
        if ".zgroup" in files:
            v2 = {key: value for key, value in files.items() if not key.endswith("zarr.json")}
            files[".zmetadata"] = {"zarr_consolidated_format": 1, "metadata": v2}
        elif "" in self.store.groups:
            below = {
                path: node for path, node in nodes.items() if path and node["zarr_format"] == 3
            }
            files["zarr.json"] = consolidated(nodes[""], below)
        return files

    def find(self, key: str) -> Content | None:
        if key in self.metadata:
            return Content.of_bytes(jsonio.dumps(self.metadata[key]))
        if key in self.store.side_files:
            return Content.of_blob(*self.store.side_files[key])
        path = next((folder for folder in ancestors(key) if folder in self.store.arrays), None)
        if path is None:
            return None
        array = self.store.arrays[path]
        keys = self._keys_of(array.spec)
        cell = keys.parse([key[len(as_folder(path)) :]])
        if cell[0] < 0:
            return None
        if self._needs_decoding(array.spec):
            return Content.of_bytes(_decoded(array, keys.grid, cell))
        if (blob := array.blobs.find(cell)[0]) is None:
            return None
        stream = partial(stream_checked, array, int(cell[0]), self.ahead, self.in_blocks)
        return Content(blob.size, stream)

    def keys(self, prefix: str) -> list[str]:
        keys = [*self.metadata, *self.store.side_files]
        for path in self.store.arrays:
            folder = as_folder(path)
            if folder.startswith(prefix) or prefix.startswith(folder):
                array = self.store.arrays[path]
                names = self._keys_of(array.spec)
                every = self._needs_decoding(array.spec)
                cells = np.arange(names.grid.size) if every else array.blobs.census[0]
                keys += names.names(cells, folder)
        return [key for key in keys if key.startswith(prefix)]

    def names_in(self, path: str) -> list[str]:
        folder = as_folder(path)
        keys = self.metadata if path in self.store.groups else self.keys(folder)
        names = (key[len(folder) :].partition("/")[0] for key in keys if key.startswith(folder))
        return list(dict.fromkeys(names))

    def _needs_decoding(self, spec: ArraySpec) -> bool:
        """Whether stock readers refuse the layout, so that we serve decoded chunks instead."""
        if spec.zarr_format == 2:
            return False
        codec = spec.codec
        transposed_shards = spec.sharding and named(spec.document["codecs"][0])[0] == "transpose"
        sharded_records = spec.sharding and spec.dtype.names and self.for_zarr_31
        images = isinstance(codec, FlatCodec) and "imagecodecs" in packages(codec).values()
        return bool(transposed_shards or sharded_records or images) or not spec.grid.regular

    def _keys_of(self, spec: ArraySpec) -> Keys:
        if self._needs_decoding(spec):
            return Keys(Grid(spec.shape, spec.chunks), prefix=True, separator="/")
        return spec.keys

    def _document(self, spec: ArraySpec) -> Json:
        """The array's metadata, in a form that stock readers read as we do."""
        document = dict(spec.document)
        if spec.zarr_format == 2:
            if spec.dtype.names:
                stored = dtypes.from_numpy_json(document["dtype"])
                document["dtype"] = self._fields(dtypes.without_subarrays(stored))
            if spec.dtype.hasobject and not isinstance(document.get("fill_value"), str):
                document["fill_value"] = None
            return document
        if spec.dtype.names:
            document["data_type"] = dtypes.to_v3(spec.dtype)
            document["fill_value"] = dtypes.fill_to_v3(spec.fill, spec.dtype)
        if self._needs_decoding(spec):
            document["chunk_grid"] = chunk_grid(spec.chunks)
            document["chunk_key_encoding"] = {"name": "default"}
            document["codecs"] = [serializer(spec.dtype)]
        return document

    def _fields(self, dtype: dtypes.DType, prefix: str = "") -> list[Any]:
        """The fields of a record, in the notation of v2."""
        fields = []
        for name in dtype.names or ():
            if dtype[name].names and self.for_zarr_31:
                fields += self._fields(dtype[name], f"{prefix}{name}.")
            else:
                fields.append([prefix + name, dtypes.to_numpy_json(dtype[name])])
        return fields


def _decoded(array: ZarrArray, grid: Grid, cell: dtypes.Ints) -> bytes:
    (low,), (high,) = grid.boxes(cell)
    values = array.read(list(map(range, low.tolist(), high.tolist())))
    chunk = ZarrArray.in_memory(array.label, padded(values, grid.cell, array.spec.fill))
    return bytes(chunk.encoded(np.array([0]))[0] or b"")
