"""Gather the facts about a dataset for its card, its preview and its page."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from hubzarr import limits
from hubzarr.arrays.dtypes import dtype_name
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.card.overview import ArrayFacts, ColumnFacts, Overview, SplitFacts, StoreFacts
from hubzarr.card.repo_files import viewer_files
from hubzarr.errors import warn
from hubzarr.indexing.model import Entry, Index, Split
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.read.dataset import Dataset
from hubzarr.read.query import Query
from hubzarr.read.table import Table
from hubzarr.storage.repo import Repo
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PREVIEW_MEMORY = 512 * 10**6
_DASK_TASK_BYTES = 128 * 10**6
_DESCRIPTIONS = ("long_name", "description", "standard_name", "title")


class Presenter:
    """Makes the card and the tables. Stores not yet published are read from their sources."""

    def __init__(
        self,
        preview: bool | None,
        unpublished: Mapping[tuple[str, str, str], Store[Readable]] | None = None,
    ) -> None:
        self._preview, self._unpublished = preview, unpublished or {}
        self._told: set[str] = set()

    def __call__(
        self, snapshot: Snapshot, index: Index, changed: bool
    ) -> tuple[Mapping[str, bytes], Sequence[str]]:
        """The card and the tables to write, and the files to drop."""

        def open_store(entry: Entry) -> Store[Readable]:
            return self._unpublished.get(entry.key) or snapshot.open(entry)

        facts = overview(snapshot.repo, index, open_store)
        made = viewer_files(
            facts, readme=snapshot.readme, repo_paths=snapshot.sizes, preview=self._preview
        )
        for note in made.notes:
            if note not in self._told:
                self._told.add(note)
                warn(note)
        # Another version of pyarrow writes other bytes for the same table.
        files = {
            path: data
            for path, data in made.files.items()
            if changed or path == "README.md" or path not in snapshot.sizes
        }
        return files, made.obsolete


def overview(repo: Repo, index: Index, open_store: Callable[[Entry], Store[Readable]]) -> Overview:
    splits = [_split_facts(Table(repo.label, split, open_store)) for split in index.splits]
    return Overview(repo.label if repo.remote else None, splits)


def _head(table: Table, names: Sequence[str], count: int) -> Mapping[str, Any]:
    batch: Mapping[str, Any] = Dataset(Query.of(table, names, _PREVIEW_MEMORY))[:count]
    return batch


def _split_facts(table: Table) -> SplitFacts:
    split: Split = table.split
    stores, arrays = [], []
    first: dict[str, ArraySpec] = {}
    for entry in split.stores():
        detail = entry.detail.get()
        specs = {path: parse_spec(array.metadata, path) for path, array in detail.arrays.items()}
        first = first or specs
        axes = detail.schema.axes()
        stores.append(_store_facts(entry, specs))
        arrays += [
            ArrayFacts(
                store=entry.name,
                path=path,
                shape=spec.shape,
                dtype=dtype_name(spec.dtype),
                dims=spec.dim_names,
                chunks=spec.chunks,
                shards=spec.shards,
                file_sizes=tuple(
                    piece.blob.size for piece in detail.arrays[path].pieces().values()
                ),
                rows=entry.rows if path in axes else None,
                units=_text(spec, "units"),
                description=_text(spec, *_DESCRIPTIONS),
            )
            for path, spec in specs.items()
        ]
    return SplitFacts(
        config=split.config,
        name=split.name,
        convention=split.convention,
        row_dim=split.row_dim,
        rows=split.rows,
        bytes=split.bytes,
        files=split.files,
        columns=[_column_facts(table, name, first) for name in table.schema],
        stores=stores,
        arrays=arrays,
        head=partial(_head, table),
    )


def _text(spec: ArraySpec | None, *names: str) -> str:
    attrs = spec.attrs if spec else {}
    return next((str(attrs[name]) for name in names if attrs.get(name)), "")


def _column_facts(table: Table, name: str, specs: Mapping[str, ArraySpec]) -> ColumnFacts:
    column = table.schema[name]
    recipe = table.first.entry.schema.columns.get(name)
    spec = specs.get(recipe.array) if recipe and recipe.array is not None else None
    size = math.prod(length or 0 for length in column.shape) * column.dtype.itemsize
    # Each store has its own origin of time, and readers get dates anyway.
    units = "" if recipe and recipe.is_time else _text(spec, "units")
    return ColumnFacts(
        name=name,
        dtype=column.dtype,
        shape=column.shape,
        dims=column.dims,
        encoding=column.encoding,
        units=units,
        description=_text(spec, *_DESCRIPTIONS),
        row_bytes=0 if column.encoding == "image" else size,
        chunk_rows=spec.chunks[recipe.axis or 0] if recipe and spec else 1,
    )


def _store_facts(entry: Entry, specs: Mapping[str, ArraySpec]) -> StoreFacts:
    detail = entry.detail.get()
    root = detail.groups.get("") or next((spec.document for spec in specs.values()), {})
    return StoreFacts(
        name=entry.name,
        rows=entry.rows,
        bytes=entry.bytes,
        zarr_format=root.get("zarr_format", 3),
        is_array="" in specs,
        consolidated=detail.consolidated,
        folder=entry.folder,
        zips=entry.zips,
        root_in_zip=entry.root_in_zip,
        dask_chunks=dask_chunks(specs.values(), detail.schema.dim),
    )


def dask_chunks(specs: Iterable[ArraySpec], row_dim: str) -> dict[str, int] | None:
    """Chunks for xarray, if it would otherwise make a Dask task of too large a shard."""

    def decoded(spec: ArraySpec) -> int:
        return math.prod(map(min, spec.shards or (), spec.shape)) * spec.dtype.itemsize

    spec = max(specs, key=decoded, default=None)
    if spec is None or decoded(spec) <= limits.SHARD_DECODED_BYTES:
        return None
    chunks = dict(zip(spec.dim_names, spec.chunks, strict=True))
    if row_dim in chunks:
        chunks[row_dim] *= max(_DASK_TASK_BYTES // spec.chunk_bytes, 1)
    return chunks
