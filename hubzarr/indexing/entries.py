"""Make the index entry of one store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr.arrays.spec import ArraySpec
from hubzarr.indexing.model import ArrayEntry, Detail, Entry, Lazy, Piece
from hubzarr.indexing.schema import Schema
from hubzarr.storage.blobs import Blob
from hubzarr.storage.hashes import File


@dataclass(frozen=True)
class Placement:
    """What a store is called, and where it lies in its repo."""

    name: str
    config: str
    split: str
    position: int | None
    path: str
    folder: str | None
    zips: tuple[str, ...] = ()
    root_in_zip: str = ""


def make_entry(
    place: Placement,
    rows: Schema,
    groups: Mapping[str, Json],
    arrays: Mapping[str, tuple[ArraySpec, Mapping[int, Blob]]],
    files: Sequence[File],
    *,
    consolidated: bool,
) -> Entry:
    """``files`` are all of the store's files, those that the arrays' blobs point into included."""
    by_path = {file.path: file for file in sorted(files)}
    others = dict(by_path)
    axes = {r.array: r.axis for r in rows.columns.values() if r.array is not None}
    entries = {}
    for path, (spec, blobs) in sorted(arrays.items()):
        cells = sorted(blobs)
        low, high = spec.keys.grid.boxes(np.array(cells, np.int64))
        axis = axes.get(path)
        pieces = {}
        for at, cell in enumerate(cells):
            blob = blobs[cell]
            covered = None if axis is None else (int(low[at, axis]), int(high[at, axis]))
            pieces[cell] = Piece(blob, None if blob.zipped else others.pop(blob.path), covered)
        entries[path] = ArrayEntry(spec.document, pieces)
    detail = Detail(rows, dict(sorted(groups.items())), entries, [*others.values()], consolidated)
    return Entry(
        **vars(place),
        commit=None,
        rows=rows.count,
        bytes=sum(file.size for file in by_path.values()),
        files=len(by_path),
        episodes=rows.episodes,
        extent=rows.extent,
        digest=jsonio.fingerprint([(f.path, f.sha256 or f.git) for f in by_path.values()]),
        detail=Lazy(detail),
    )
