"""A source in v3 form, before it has shards or a place in a repo."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hubzarr import limits
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, basename
from hubzarr._common.text import format_size, listed
from hubzarr._common.threads import gather
from hubzarr.arrays.codecs import ShardCodec
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.spec import ArraySpec, explained, parse_spec
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.conventions import Hierarchy, describe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.blobs import Blob, Files
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Store
from hubzarr.write import groups, metadata
from hubzarr.write.draft_arrays import DraftArray, Segment

Rechunk = Mapping[str | int, int]

_LARGEST_ANNOTATION = 128 * 10**6
_GIT_RULES = (".gitattributes", ".gitignore")  # they would decide how, and whether, shards are kept
_SHARD_KEY = re.compile(r"c(/[0-9]+)*")
_UNPORTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")  # control characters, or not UTF-8


@dataclass
class Draft:
    label: str
    groups: dict[str, Json]
    arrays: dict[str, DraftArray]
    schema: Schema
    side_files: dict[str, tuple[Files, Blob]] = field(default_factory=dict)

    def array(self, path: str) -> DraftArray:
        return self.arrays[path]


def make_draft(
    label: str,
    documents: dict[str, Json],
    arrays: dict[str, DraftArray],
    row_dim: str | int | None,
) -> Draft:
    attributes = {path: group["attributes"] for path, group in documents.items()}
    rows = describe(Hierarchy(label, attributes, arrays), row_dim)
    axes = rows.axes()
    turned = {
        path: array if axes.get(path, array.axis) == array.axis else replace(array, axis=axes[path])
        for path, array in arrays.items()
    }
    return Draft(label, documents, turned, rows)


def draft_of(store: Store, rechunk: Rechunk, row_dim: str | int | None) -> Draft:
    """Refuse here whatever cannot be packed, before anything is written."""
    if store.unreadable:
        first, *others = store.unreadable.values()
        more = f" {len(others)} more cannot be read either: {listed([*store.unreadable][1:])}."
        raise DataError(str(first) + (more if others else ""))
    ome_dims = groups.ome_dimensions(store)
    paths = sorted(store.arrays)
    planned = gather(
        lambda path: _plan_array(path, store.arrays[path], rechunk, ome_dims.get(path)),
        paths,
        16 if store.tree.files.remote else 1,
    )
    arrays = dict(zip(paths, planned, strict=True))
    draft = make_draft(
        store.label, dict(sorted(groups.group_documents(store).items())), arrays, row_dim
    )
    draft.side_files = {
        path: (store.tree.files, blob)
        for path, blob in sorted(store.side_files.items())
        if basename(path) not in _GIT_RULES
    }
    _require_free_paths(draft)
    return draft


def _require_free_paths(draft: Draft) -> None:
    for path in (*draft.groups, *draft.arrays, *draft.side_files):
        if _UNPORTABLE.search(path):
            raise DataError(f"In {draft.label}, {path!r} is no valid name in a repo. Rename it.")
    for path in draft.side_files:
        array = next((folder for folder in ancestors(path) if folder in draft.arrays), None)
        if array is not None and _SHARD_KEY.fullmatch(path.removeprefix(as_folder(array))):
            raise DataError(
                f"{draft.label}/{path} is no chunk of its array, but lies where a shard will. "
                "Move it away."
            )


def require_known_dims(drafts: Sequence[Draft], rechunk: Rechunk) -> None:
    specs = [array.spec for draft in drafts for array in draft.arrays.values()]
    known = {key: None for spec in specs for pair in enumerate(spec.dim_names) for key in pair}
    if unknown := [key for key in rechunk if key not in known]:
        names = [key for key in known if isinstance(key, str)]
        raise UsageError(
            f"--chunks names the dimension {unknown[0]!r}, which no array has. "
            f"Use {listed(names)}, or the number of an axis."
        )


def _plan_array(
    path: str, source: ZarrArray, rechunk: Rechunk, dims: list[str] | None
) -> DraftArray:
    source.require_codecs()
    spec = source.spec
    codecs = spec.codec.standard() if spec.grid.regular else "its chunks differ in size"
    chunks = _chunks(path, replace(spec, dims=tuple(dims)) if dims else spec, rechunk)
    if chunks != spec.chunks and not isinstance(codecs, str):
        codecs = "it gets another chunk shape"
    reason = codecs if isinstance(codecs, str) else None
    with explained(source.label):
        chain = metadata.default_codecs(spec.dtype) if isinstance(codecs, str) else codecs
        document = metadata.array_document(spec, chunks, chain, dims)

    _check_chunks(source, decode=reason is not None)
    return DraftArray(
        source.label, parse_spec(document, source.label), [Segment(source, not reason)], reason
    )


def _check_chunks(source: ZarrArray, decode: bool) -> None:
    """Find now what can be found without reading every chunk, rather than in mid-upload."""
    spec, (ids, sizes) = source.spec, source.census()
    if not len(ids):
        return
    if sizes.min() == 0:
        raise source.damaged(int(ids[sizes.argmin()]), "it is empty")
    # Filters and the tables of nested shards can make a chunk grow, but not this much.
    plausible = limits.CHUNK_BYTES if spec.dtype.hasobject else 64 * spec.chunk_bytes + 2**24
    if sizes.max() > plausible:
        cause = f"it has {format_size(sizes.max())}, far more than its values can take"
        raise source.damaged(int(ids[sizes.argmax()]), cause)
    if decode:
        corner = spec.grid.boxes(ids[:1])[0][0].tolist()
        source.read([range(start, start + 1) for start in corner])


def _chunks(path: str, spec: ArraySpec, rechunk: Rechunk) -> Shape:
    chunks, codec = spec.chunks, spec.codec
    while isinstance(codec, ShardCodec):  # its innermost chunks are what its writer meant as one
        chunks = tuple(codec.config["chunk_shape"][codec.axes.index(k)] for k in range(len(chunks)))
        codec = codec.inner
    if spec.dtype.names and path.startswith("uns/") and spec.nbytes <= _LARGEST_ANNOTATION:
        # One chunk needs no shard, and anndata on zarr 3.1 would fail on sharded records.
        return chunks if spec.grid.size <= 1 else spec.shape
    if spec.dims == (basename(path),):
        return chunks  # xarray reads a coordinate whole on opening
    lengths = list(chunks)
    for axis, (dim, size) in enumerate(zip(spec.dim_names, spec.shape, strict=True)):
        if (asked := rechunk.get(dim, rechunk.get(axis))) is not None:
            lengths[axis] = max(size if asked == -1 else min(asked, size), 1)
    return tuple(lengths)
