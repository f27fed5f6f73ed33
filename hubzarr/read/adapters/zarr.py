"""A read-only zarr store that answers from the index, and reads through our links."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.abc.store import Store as ZarrStore

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, join
from hubzarr._common.threads import spawn
from hubzarr.arrays import dtypes
from hubzarr.arrays.codecs import FlatCodec, serializer
from hubzarr.arrays.grid import Grid, Keys, padded
from hubzarr.arrays.keeping import packages
from hubzarr.arrays.sharding import named
from hubzarr.arrays.spec import ArraySpec, consolidated, sibling_order
from hubzarr.errors import DataError, HubzarrError, UsageError, warn
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.serving import read_checked
from hubzarr.stores.store import Store

_ZARR_31 = zarr.__version__.startswith("3.1.")


def _needs_decoding(spec: ArraySpec) -> bool:
    """Whether zarr-python refuses the layout, so that we serve decoded chunks instead."""
    if spec.zarr_format == 2:
        return False
    transposed_shards = spec.sharding and named(spec.document["codecs"][0])[0] == "transpose"
    sharded_records = spec.sharding and spec.dtype.names and _ZARR_31
    images = isinstance(spec.codec, FlatCodec) and "imagecodecs" in packages(spec.codec).values()
    return bool(transposed_shards or sharded_records or images) or not spec.grid.regular


def _plain_keys(spec: ArraySpec) -> Keys:
    return Keys(Grid(spec.shape, spec.chunks), prefix=True, separator="/")


def _flat_fields(dtype: dtypes.DType, prefix: str = "") -> list[Any]:
    """Fields in the notation of v2, where zarr 3.1 cannot nest them."""
    fields = []
    for name in dtype.names or ():
        if dtype[name].names and _ZARR_31:
            fields += _flat_fields(dtype[name], f"{prefix}{name}.")
        else:
            fields.append([prefix + name, dtypes.to_numpy_json(dtype[name])])
    return fields


def _document(spec: ArraySpec) -> Json:
    """The array's metadata, in a form that every supported zarr reads as we do."""
    document = dict(spec.document)
    if spec.zarr_format == 2:
        if spec.dtype.names:
            stored = dtypes.from_numpy_json(document["dtype"])
            document["dtype"] = _flat_fields(dtypes.without_subarrays(stored))
        if spec.dtype.hasobject and not isinstance(document.get("fill_value"), str):
            document["fill_value"] = None
        return document
    if spec.dtype.names:
        document["data_type"] = dtypes.to_v3(spec.dtype)
        document["fill_value"] = dtypes.fill_to_v3(spec.fill, spec.dtype)
    if _needs_decoding(spec):
        document["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": spec.chunks}}
        document["chunk_key_encoding"] = {"name": "default"}
        document["codecs"] = [serializer(spec.dtype)]
    return document


class HubzarrStore(ZarrStore):
    """One store of a repo, as zarr-python reads it."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, store: Store[ZarrArray], digest: str) -> None:
        super().__init__(read_only=True)
        self._store, self._identity = store, (store.label, digest)
        self._ahead, self._is_open = LookAhead(), True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HubzarrStore) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self._identity

    def __repr__(self) -> str:
        return f"hubzarr://{self._store.label}"

    def with_read_only(self, read_only: bool = False) -> "HubzarrStore":
        if not read_only:
            raise self._refusal()
        return self

    @cached_property
    def _metadata(self) -> dict[str, Json]:
        """Every metadata file by its key, consolidated too."""
        arrays = {path: _document(self._store.arrays[path].spec) for path in self._decodable()}
        files: dict[str, Json] = {}
        nodes = {**self._store.groups, **arrays}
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
        elif "" in self._store.groups:
            below = {
                path: node for path, node in nodes.items() if path and node["zarr_format"] == 3
            }
            files["zarr.json"] = consolidated(nodes[""], below)
        return files

    def _decodable(self) -> list[str]:
        """One array with a codec that is not installed would make zarr refuse the whole group."""
        paths = []
        for path in self._store.arrays:
            try:
                self._store.arrays[path].require_codecs()
                paths.append(path)
            except DataError as error:
                if not path:
                    raise
                warn(f"The array {path!r} is left out. {error}")
        return paths

    def _read(self, key: str, wanted: ByteRequest | None) -> bytes | None:
        path = next((folder for folder in ancestors(key) if folder in self._store.arrays), None)
        if path is None:
            return None
        array = self._store.arrays[path]
        keys = _plain_keys(array.spec) if _needs_decoding(array.spec) else array.spec.keys
        cell = keys.parse([key[len(as_folder(path)) :]])
        if cell[0] < 0:
            return None
        if _needs_decoding(array.spec):
            data = _decoded(array, keys.grid, cell)
            return data[slice(*_bounds(wanted, len(data)))]
        if (blob := array.blobs.find(cell)[0]) is None:
            return None
        return bytes(read_checked(array, int(cell[0]), *_bounds(wanted, blob.size), self._ahead))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key in self._metadata:
            text = jsonio.dumps(self._metadata[key])
            return prototype.buffer.from_bytes(text[slice(*_bounds(byte_range, len(text)))])
        data = await asyncio.wrap_future(spawn(lambda: self._read(key, byte_range)))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def get_ranges(self, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        """Zarr after 3.1 would hand our errors over in a group, which ``except`` passes by."""
        inherited: Any = super()
        try:
            async for batch in inherited.get_ranges(*arguments, **options):
                yield batch
        except ExceptionGroup as group:
            raise next(
                (e for e in group.exceptions if isinstance(e, HubzarrError)), group
            ) from None

    def _keys(self, prefix: str) -> list[str]:
        keys = list(self._metadata)
        for path in self._store.arrays:
            folder = as_folder(path)
            if folder.startswith(prefix) or prefix.startswith(folder):
                array = self._store.arrays[path]
                plain = _plain_keys(array.spec)
                if _needs_decoding(array.spec):
                    keys += plain.names(np.arange(plain.grid.size), folder)
                else:
                    keys += array.spec.keys.names(array.blobs.census[0], folder)
        return [key for key in keys if key.startswith(prefix)]

    async def exists(self, key: str) -> bool:
        return key in self._metadata or key in self._keys(key)

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._keys(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        path = prefix.strip("/")
        folder = as_folder(path)
        keys = self._metadata if path in self._store.groups else self._keys(folder)
        names = (key[len(folder) :].partition("/")[0] for key in keys if key.startswith(folder))
        for name in dict.fromkeys(names):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    def _refusal(self) -> UsageError:
        return UsageError(
            f"{self._store.label} is opened read-only. Change it with `hubzarr upload`."
        )

    async def set(self, key: str, value: Buffer) -> None:
        raise self._refusal()

    async def delete(self, key: str) -> None:
        raise self._refusal()


def _bounds(wanted: ByteRequest | None, size: int) -> tuple[int, int]:
    if wanted is None:
        return 0, size
    if isinstance(wanted, RangeByteRequest):
        return min(int(wanted.start), size), min(int(wanted.end), size)
    if isinstance(wanted, OffsetByteRequest):
        return min(wanted.offset, size), size
    return max(size - wanted.suffix, 0), size


def _decoded(array: ZarrArray, grid: Grid, cell: dtypes.Ints) -> bytes:
    (low,), (high,) = grid.boxes(cell)
    values = array.read(list(map(range, low.tolist(), high.tolist())))
    chunk = ZarrArray.in_memory(array.label, padded(values, grid.cell, array.spec.fill))
    return bytes(chunk.encoded(np.array([0]))[0] or b"")


def open_node(store: Store[ZarrArray], digest: str) -> "zarr.Group | zarr.Array[Any]":
    root = store.groups.get("") or store.arrays[""].spec.document
    return zarr.open(HubzarrStore(store, digest), mode="r", zarr_format=root["zarr_format"])
