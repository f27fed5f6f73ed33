"""``load``, ``open_zarr`` and ``open_xarray``."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hubzarr._common.text import parse_size
from hubzarr.errors import DataError, needs, warn
from hubzarr.indexing import catalog
from hubzarr.indexing.catalog import DataFiles
from hubzarr.indexing.opening import IndexedStore
from hubzarr.indexing.snapshot import HubRepo, Target, open_repo
from hubzarr.read.dataset import Dataset
from hubzarr.read.query import Query
from hubzarr.read.table import Table
from hubzarr.storage.hub.address import Token

if TYPE_CHECKING:
    import xarray
    import zarr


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
) -> Dataset:
    """Load one split of a Zarr dataset as rows.

    Args:
        target: A folder, or ``"org/repo"``.
        config: By default the only one, else ``"default"``.
        split: By default the only one, else ``"train"``.
        streaming: Fetch rows as they are needed. Otherwise the files are first downloaded
            into the Hub cache, and the dataset then works offline.
        columns: Read only these.
        data_files: Read only the stores that match these names, paths or globs.
        revision: A branch, tag or commit. All reads stay on the commit that it is at now.
        token: A token; by default, this machine's.
        decode: Apply CF masks, scales and times, and turn codes into labels.
        sparse: Give CSR columns as SciPy matrices, not as dense arrays.
        max_memory: The budget for chunks that are fetched and decoded ahead.
        index: An index file from ``hubzarr index --output``, to use instead of the repo's.
    """
    budget = parse_size(max_memory, "max_memory")
    repo = open_repo(target, revision, token)
    cached = isinstance(repo, HubRepo) and not streaming
    if isinstance(repo, HubRepo) and cached:
        from hubzarr.indexing.cached import CachedRepo

        repo = CachedRepo(repo.address, repo.revision)
    chosen = catalog.open_split(repo, config, split, data_files, index)
    table = Table.of(repo, chosen, decode)
    query = Query.of(table, columns, budget, sparse)
    _tell_what_is_missing(query, chose_columns=columns is not None)
    if cached:
        from hubzarr.indexing.cached import download

        download(repo, chosen, None if columns is None else query.scheduler.names)
    return Dataset(query)


def _tell_what_is_missing(query: Query, chose_columns: bool) -> None:
    table, encodings = query.table, {column.encoding for column in query.schema().values()}
    notes = table.first.entry.schema.notes
    if notes and not encodings:
        raise DataError(f"{table.label} has no column that can be read. {' '.join(notes[:5])}")
    for note in () if chose_columns else notes:
        warn(note)
    if not table.decode and table.split.store_count > 1 and encodings & {"cf", "categorical"}:
        warn("With decode=False, each store's values keep its own units, scales and codes.")


def open_zarr(
    target: Target,
    config: str | None = None,
    *,
    split: str | None = None,
    store: str | None = None,
    revision: str | None = None,
    token: Token = None,
    index: Target | None = None,
) -> "zarr.Group | zarr.Array[Any]":
    """Open one store as a read-only zarr Group or Array, with no request for its metadata.

    ``store`` is its name or path, and is needed if the split has several. The other arguments
    are those of :func:`load`.
    """
    from hubzarr.read.adapters.zarr import open_node

    repo = open_repo(target, revision, token)
    entry = catalog.choose_store(catalog.open_index(repo, index), repo.label, config, split, store)
    return open_node(IndexedStore(repo, entry))


def open_xarray(
    target: Target,
    config: str | None = None,
    *,
    split: str | None = None,
    revision: str | None = None,
    token: Token = None,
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
        **options,
    )
