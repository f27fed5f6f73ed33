"""A store that hubzarr wrote, as the draft that it could have been made from."""

from dataclasses import replace

import numpy as np

from hubzarr._common.paths import parent, stem
from hubzarr.arrays.codecs import NonStandardError
from hubzarr.arrays.dtypes import Ints
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.keeping import kept_codecs
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.errors import DataError
from hubzarr.indexing.model import Entry
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.storage.hashes import File
from hubzarr.stores.discovery import find_stores
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.record import SUFFIX, Record
from hubzarr.stores.scanning import Scanner
from hubzarr.write import metadata
from hubzarr.write.draft_arrays import DraftArray, Kept, Segment
from hubzarr.write.drafts import Draft
from hubzarr.write.options import Options


def reopen(entry: Entry, snapshot: Snapshot) -> tuple[Draft, Record]:
    """As it comes back, nothing of it is to be written, unless it lies in zips."""
    snapshot.require_current(entry)
    store, tree, axes = snapshot.open(entry), snapshot.tree_of(entry), entry.schema.axes()
    arrays = {}
    for path, indexed in entry.arrays.items():
        source = store.arrays[path]
        try:
            codecs = kept_codecs(source.spec.codec)
        except NonStandardError as error:
            raise DataError(
                f"Cannot change {source.label}: {error}. Upload the new rows under a new name."
            ) from None
        document = metadata.array_document(source.spec, source.spec.chunks, codecs)
        segment = Segment(source, True, rewritten=source)
        array = DraftArray(
            source.label, parse_spec(document, source.label), [segment], axis=axes.get(path, 0)
        )
        if not entry.zips:
            pieces, spec = indexed.pieces(), source.spec
            cells = shard_coords(spec, np.array([*pieces], np.int64))
            counts = spec.sharding.counts if spec.sharding else (1,) * len(spec.shape)
            files = dict(zip(cells, (piece.file for piece in pieces.values()), strict=True))
            array = keeping(array, Kept(counts, files))
        arrays[path] = array
    version = entry.schema.format_version
    draft = Draft(store.label, entry.groups, arrays, format_version=version, schema=entry.schema)
    if entry.zips:  # the index lists neither the side files in a zip nor its comment
        others = {each.path for each in snapshot.entries} - {entry.path}
        found = find_stores(scanner := Scanner(), tree, parent(entry.path), skip=others)
        (zipped,) = (each for each in found if each.path == entry.path)
        assert zipped.record is not None
        side_files = dict(sorted(zipped.open(scanner).side_files.items()))
        record = replace(zipped.record, side_files=(*side_files,))
        return replace(draft, side_files=side_files), record
    file = entry.all_files().get(stem(entry.path) + SUFFIX)
    if file is None:
        raise DataError(
            f"The index of {snapshot.repo.label} lacks the record of {entry.name!r}. "
            "Run `hubzarr index`."
        )
    return draft, Record.loads(tree.read(file.path, 0, file.size), file.path)


def for_growth(record: Record, schema: Schema, options: Options) -> Record:
    if record.row_dim is None and schema.convention == "xarray":
        record = replace(record, row_dim=schema.dim)  # or more rows might change the guess
    return replace(record, growing=False) if options.shard_size_given else record


def shard_coords(spec: ArraySpec, cells: Ints) -> list[Shape]:
    return list(map(tuple, spec.keys.grid.coords(cells).tolist()))


def keeping(array: DraftArray, kept: Kept | None) -> DraftArray:
    """The array with just these shards left in place."""

    def rest(segment: Segment) -> Segment:
        if segment.rewritten is None:
            return segment
        source, cells = segment.source, segment.source.blobs.census[0]
        stays = [bool(kept and at in kept.files) for at in shard_coords(source.spec, cells)]
        blobs = source.blobs.subset(cells[~np.array(stays, bool)])
        return replace(segment, rewritten=ZarrArray(source.label, source.spec, source.tree, blobs))

    return replace(array, segments=list(map(rest, array.segments)), kept=kept)


def kept_files(old: Entry, draft: Draft) -> dict[str, File]:
    """The files of a store that ``draft``, which was made from it, leaves as they are."""
    others = () if old.zips else old.detail.get().other_files
    files = [file for file in others if not file.path.endswith(("/zarr.json", SUFFIX))]
    for array in draft.arrays.values():
        files += filter(None, array.kept.files.values() if array.kept else ())
    return {file.path: file for file in files}
