"""A read-only zarr store that answers from the index, and reads through our links."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.abc.store import Store as ZarrStore

from hubzarr._common.threads import spawn
from hubzarr.errors import DataError, HubzarrError, UsageError, warn
from hubzarr.stores.lookahead import LookAhead
from hubzarr.stores.plain import PlainStore
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

_ZARR_31 = zarr.__version__.startswith("3.1.")


class HubzarrStore(ZarrStore):
    """One store of a repo, as zarr-python reads it."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, store: Store[ZarrArray], digest: str) -> None:
        super().__init__(read_only=True)
        self._store, self._identity = store, (store.label, digest)
        self._plain = PlainStore(
            store, LookAhead(), left_out=_undecodable(store), for_zarr_31=_ZARR_31
        )
        self._is_open = True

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

    def _read(self, key: str, wanted: ByteRequest | None) -> bytes | None:
        if (content := self._plain.find(key)) is None:
            return None
        return b"".join(content.stream(*_bounds(wanted, content.size)))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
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

    async def exists(self, key: str) -> bool:
        return key in self._plain.metadata or key in self._plain.keys(key)

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._plain.keys(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in self._plain.names_in(prefix.strip("/")):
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


def _undecodable(store: Store[ZarrArray]) -> set[str]:
    """One array with a codec that is not installed would make zarr refuse the whole group."""
    paths = set()
    for path in store.arrays:
        try:
            store.arrays[path].require_codecs()
        except DataError as error:
            if not path:
                raise
            warn(f"The array {path!r} is left out. {error}")
            paths.add(path)
    return paths


def open_node(store: Store[ZarrArray], digest: str) -> "zarr.Group | zarr.Array[Any]":
    adapted = HubzarrStore(store, digest)
    root = store.groups.get("") or store.arrays[""].spec.document
    return zarr.open(adapted, mode="r", zarr_format=root["zarr_format"])
