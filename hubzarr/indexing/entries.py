"""The one way to make an index entry: from the store as it lies in a tree."""

from collections.abc import Callable

import numpy as np

from hubzarr._common.paths import is_safe, join
from hubzarr._common.threads import CORES, gather
from hubzarr.indexing.model import (
    DEFAULT_CONFIG,
    DEFAULT_SPLIT,
    ArrayEntry,
    Detail,
    Entry,
    Lazy,
    Piece,
    digest_of_files,
)
from hubzarr.indexing.schema import Schema
from hubzarr.storage.hashes import File
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.sources import Source
from hubzarr.stores.store import Store


def entry_of(
    source: Source, store: Store[ZarrArray], schema: Schema, identify: Callable[[str], File]
) -> Entry:
    """``identify`` gives each of the store's files with its hashes."""
    record, tree = source.record, source.tree
    blobs = {path: array.blobs.all() for path, array in store.arrays.items()}
    zips = tuple(archive.path for archive in source.zips)
    paths = {*zips, *(blob.path for cells in blobs.values() for blob in cells.values())}
    if source.folder is not None:
        paths |= {blob.path for blob in store.metadata_files}
        side_files = (join(source.folder, name) for name in (record.side_files if record else ()))
        paths |= {path for path in side_files if is_safe(path) and tree.size(path) is not None}
    paths |= {source.record_file} if source.record_file else set()
    files = gather(identify, sorted(paths), tree.width if record else CORES)

    others = {file.path: file for file in files}
    axes = {recipe.array: recipe.axis for recipe in schema.columns.values()}
    arrays = {}
    for path, array in store.arrays.items():
        low, high = array.spec.keys.grid.boxes(np.array([*blobs[path]], np.int64))
        axis, pieces = axes.get(path), {}
        for at, (cell, blob) in enumerate(blobs[path].items()):
            rows = None if axis is None else (int(low[at, axis]), int(high[at, axis]))
            pieces[cell] = Piece(blob, None if blob.zipped else others.pop(blob.path), rows)
        arrays[path] = ArrayEntry(array.spec.document, Lazy(pieces))
    consolidated = store.consolidated or record is not None
    return Entry(
        name=source.name,
        config=record.config if record else DEFAULT_CONFIG,
        split=record.split if record else DEFAULT_SPLIT,
        path=source.path,
        folder=source.folder,
        zips=zips,
        root_in_zip=source.root_in_zip,
        position=record.position if record else None,
        commit=None,
        rows=schema.count,
        bytes=sum(file.size for file in files),
        files=len(files),
        episodes=schema.episodes,
        extent=schema.extent,
        digest=digest_of_files(files),
        detail=Lazy(Detail(schema, store.groups, arrays, [*others.values()], consolidated)),
    )
