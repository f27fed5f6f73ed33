"""``load``, ``open_zarr``, ``open_xarray`` and ``serve``."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hubzarr._common.text import parse_size
from hubzarr.errors import needs, warn
from hubzarr.indexing import catalog
from hubzarr.indexing.choosing import DataFiles, choose_store
from hubzarr.read.arguments import float_dtype
from hubzarr.read.dataset import Dataset
from hubzarr.read.loading import download, tell_what_is_missing
from hubzarr.read.query import Query
from hubzarr.read.table import Table
from hubzarr.storage.disk_cache import CacheFolder, DiskCache
from hubzarr.storage.hub.address import Token
from hubzarr.storage.repo import Target
from hubzarr.storage.targets import open_repo

if TYPE_CHECKING:
    import xarray
    import zarr

    from hubzarr.read.adapters.http import Server


def load(
    target: Target,
    config: str | None = None,
    *,
    split: str | None = None,
    streaming: bool = False,
    columns: str | Sequence[str] | None = None,
    data_files: DataFiles | None = None,
    revision: str | None = None,
    token: Token = None,
    decode: bool = True,
    sparse: bool = False,
    max_memory: int | str = "256MB",
    index: Target | None = None,
    cache: CacheFolder = False,
    cache_size: int | str = "50GB",
    dtype: Any = None,
) -> Dataset:
    """Load one split of a Zarr dataset as rows.

    Args:
        target: A folder, a zipped store, or ``"org/repo"``.
        config: By default the only one, else ``"default"``.
        split: By default the only one, else ``"train"``.
        streaming: Fetch rows as they are needed. Otherwise the files are first downloaded
            into the Hub cache, and the dataset then works offline.
        columns: Read only these names or globs.
        data_files: Read only the stores that match these names, paths or globs.
        revision: A branch, tag or commit. All reads stay on the commit that it is at now.
        token: A token; by default, this machine's.
        decode: Apply CF masks, scales and times, and turn codes into labels.
        sparse: Give CSR columns as SciPy matrices, not as dense arrays.
        max_memory: The budget for chunks that are fetched and decoded ahead.
        index: An index file from ``hubzarr index --output``, to use instead of the repo's.
        cache: Keep what is streamed on disk, for later epochs and other processes. ``True``
            stands for a folder in the Hub's cache; a path names another.
        cache_size: The most that this folder may hold.
        dtype: Give the floating-point columns this type, such as ``"float32"``.
    """
    budget, dtype = parse_size(max_memory, "max_memory"), float_dtype(dtype)
    repo = open_repo(target, revision, token, cache=DiskCache.at(cache, cache_size))
    cached = repo.remote and not streaming
    snapshot, chosen = catalog.open_split(repo, config, split, data_files, index, cached)
    query = Query.of(Table.of(snapshot, chosen, decode), columns, budget, sparse, dtype)
    tell_what_is_missing(query, chose_columns=columns is not None)
    if cached:
        download(snapshot, chosen, None if columns is None else query.scheduler.names)
    elif not chosen.rows:
        query.table.require_current(query.table.first)
    return Dataset(query)


def open_zarr(
    target: Target,
    config: str | None = None,
    *,
    split: str | None = None,
    store: str | None = None,
    revision: str | None = None,
    token: Token = None,
    index: Target | None = None,
    cache: CacheFolder = False,
    cache_size: int | str = "50GB",
) -> "zarr.Group | zarr.Array[Any]":
    """Open one store as a read-only zarr Group or Array, with its metadata from the index.

    ``store`` is its name, and is needed if the split has several. The other arguments
    are those of :func:`load`.
    """
    from hubzarr.read.adapters.zarr import open_node

    repo = open_repo(target, revision, token, cache=DiskCache.at(cache, cache_size))
    snapshot, found = catalog.open_index(repo, index)
    entry = choose_store(found, repo.label, config, split, store)
    opened = snapshot.open(entry)
    snapshot.require_current(entry)  # zarr hands over attributes at once
    for note in entry.schema.unreadable:
        warn(note)
    return open_node(opened, entry.digest)


def open_xarray(
    target: Target,
    config: str | None = None,
    *,
    split: str | None = None,
    revision: str | None = None,
    token: Token = None,
    cache: CacheFolder = None,
    cache_size: int | str = "50GB",
    **options: Any,
) -> "xarray.Dataset":
    """Open a split as one lazy xarray Dataset, its stores joined along the row dimension.

    ``options`` are ``group``, ``data_files`` and ``index``, and those of ``xarray.open_dataset``,
    such as ``chunks={}`` for Dask arrays. The other arguments are those of :func:`load`.
    """
    with needs("open_xarray()", "xarray"):
        import xarray

        from hubzarr.read.adapters.xarray_backend import HubzarrBackend
    # xarray names Dask tasks after the arguments alone, so two versions of a repo would share them.
    options.setdefault("tag", uuid.uuid4().hex)
    return xarray.open_dataset(
        target,
        engine=HubzarrBackend,
        config=config,
        split=split,
        revision=revision,
        token=token,
        cache=cache if isinstance(cache, bool) else None,  # xarray's own, for values in memory
        disk_cache=cache,
        cache_size=cache_size,
        **options,
    )


def serve(
    target: Target,
    port: int = 0,
    *,
    revision: str | None = None,
    token: Token = None,
    index: Target | None = None,
    cache: CacheFolder = True,
    cache_size: int | str = "50GB",
) -> "Server":
    """Serve a dataset's stores as plain Zarr over HTTP, read-only and to this machine alone.

    The server runs in the background until its ``with`` block ends, or until ``close()``. Each
    store lies at its path below ``server.url``, which holds a secret; ``server.stores`` lists them.
    Port 0 stands for any that is free. The other arguments are those of :func:`load`.
    """
    from hubzarr.read.adapters.http import Server
    from hubzarr.read.adapters.site import Site

    repo = open_repo(target, revision, token, cache=DiskCache.at(cache, cache_size))
    return Server(Site(*catalog.open_index(repo, index)), port)
