"""A source in v3 form, before it has shards or a place in a repo."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hubzarr import limits
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, basename
from hubzarr._common.text import format_size, listed
from hubzarr._common.threads import gather
from hubzarr.arrays.codecs import NonStandardError, ShardCodec
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.spec import ArraySpec, explained, parse_spec
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source, width_for
from hubzarr.stores.store import Store
from hubzarr.write import groups, metadata
from hubzarr.write.draft_arrays import DraftArray, Segment
from hubzarr.write.options import Options, Rechunk

_LARGEST_ANNOTATION = 128 * 10**6
_GIT_RULES = (".gitattributes", ".gitignore")  # they would decide how, and whether, shards are kept
_SHARD_KEY = re.compile(r"c(/[0-9]+)*")
_UNPORTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")  # control characters, or not UTF-8


@dataclass(frozen=True, eq=False, kw_only=True)
class Draft(Store[DraftArray]):
    """A source as it will be in v3, with its rows."""

    schema: Schema
    origin: Store[ZarrArray] | None = None  # what it was drafted from, if that is one source


def make_draft(store: Store[DraftArray], row_dim: str | int | None) -> Draft:
    """Work out the rows of drafted arrays."""
    schema = describe(store, row_dim)
    axes = schema.axes()
    turned = {
        path: array if axes.get(path, array.axis) == array.axis else replace(array, axis=axes[path])
        for path, array in store.arrays.items()
    }
    return Draft(
        store.label,
        store.groups,
        turned,
        side_files=store.side_files,
        format_version=store.format_version,
        schema=schema,
    )


def row_dim_of(source: Source, options: Options) -> str | int | None:
    """The user's choice now, or else the one recorded with a store that hubzarr wrote."""
    return source.record.row_dim if options.row_dim is None and source.record else options.row_dim


def draft_sources(
    scanner: Scanner, sources: Sequence[Source], options: Options
) -> dict[Source, Draft]:
    """Refuse here whatever cannot be packed, before anything is written."""
    drafts = gather(lambda s: draft_of(s, s.open(scanner), options), sources, width_for(sources))
    _require_known_dims(drafts, options.chunks)
    return dict(zip(sources, drafts, strict=True))


def draft_of(source: Source, store: Store[ZarrArray], options: Options) -> Draft:
    if store.unreadable:
        first, *others = store.unreadable.values()
        more = f" {len(others)} more cannot be read either: {listed([*store.unreadable][1:])}."
        raise DataError(str(first) + (more if others else ""))
    ome_dims = groups.ome_dimensions(store)

    def draft_array(path: str) -> tuple[str, DraftArray]:
        array, dims = store.arrays[path], ome_dims.get(path)
        return path, _draft_array(path, array, options.chunks, dims, store.format_version)

    arrays = dict(gather(draft_array, [*store.arrays], width_for([source])))
    side_files = {
        p: file for p, file in sorted(store.side_files.items()) if basename(p) not in _GIT_RULES
    }
    drafted = Store(
        store.label,
        groups.group_documents(store),
        arrays,
        side_files=side_files,
        format_version=store.format_version,
    )
    _require_free_paths(drafted)
    return replace(
        make_draft(drafted, row_dim_of(source, options)), warnings=store.warnings, origin=store
    )


def _require_free_paths(draft: Store[DraftArray]) -> None:
    for path in (*draft.groups, *draft.arrays, *draft.side_files):
        if _UNPORTABLE.search(path) or basename(path) == "zarr.json":
            raise DataError(f"In {draft.label}, {path!r} is no valid name in a repo. Rename it.")
    for path in draft.side_files:
        array = next((folder for folder in ancestors(path) if folder in draft.arrays), None)
        if array is not None and _SHARD_KEY.fullmatch(path.removeprefix(as_folder(array))):
            raise DataError(
                f"{draft.label}/{path} is no chunk of its array, but lies where a shard will. "
                "Move it away."
            )


def _require_known_dims(drafts: Sequence[Draft], rechunk: Rechunk) -> None:
    specs = [array.spec for draft in drafts for array in draft.arrays.values()]
    known = {key: None for spec in specs for pair in enumerate(spec.dim_names) for key in pair}
    if unknown := [key for key in rechunk if key not in known]:
        names = [key for key in known if isinstance(key, str)]
        raise UsageError(
            f"--chunks names the dimension {unknown[0]!r}, which no array has. "
            f"Use {listed(names)}, or the number of an axis."
        )


def _draft_array(
    path: str, source: ZarrArray, rechunk: Rechunk, dims: list[str] | None, format_version: int
) -> DraftArray:
    source.require_codecs()
    spec = source.spec
    chunks = _chunks(path, replace(spec, dims=tuple(dims)) if dims else spec, rechunk)
    with explained(source.label):
        try:
            codecs, reason = _codecs_of_copy(spec, chunks), None
        except NonStandardError as error:
            codecs, reason = metadata.default_codecs(spec.dtype), str(error)
        if format_version > 1:
            codecs = metadata.with_checksum(codecs)
        document = metadata.array_document(spec, chunks, codecs, dims, restate=format_version > 1)

    _check_chunks(source, decode=reason is not None)
    return DraftArray(
        source.label, parse_spec(document, source.label), [Segment(source, not reason)], reason
    )


def _codecs_of_copy(spec: ArraySpec, chunks: Shape) -> list[Json]:
    if not spec.grid.regular:
        raise NonStandardError("its chunks differ in size")
    codecs = spec.codec.standard()
    if chunks != spec.chunks:
        raise NonStandardError("it gets another chunk shape")
    return codecs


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
