"""A source in v3 form, before it has shards or a place in a repo."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hubzarr import limits
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import ancestors, as_folder, basename
from hubzarr._common.text import format_size, listed
from hubzarr._common.threads import gather
from hubzarr.arrays.codecs import NonStandardError, ShardCodec
from hubzarr.arrays.dtypes import item_bytes
from hubzarr.arrays.grid import Grid, Shape
from hubzarr.arrays.spec import ArraySpec, explained, parse_spec
from hubzarr.errors import DataError, UsageError
from hubzarr.indexing.conventions import describe
from hubzarr.indexing.schema import Schema
from hubzarr.stores.formats.computed import ComputedArray
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.scanning import Scanner
from hubzarr.stores.sources import Source, width_for
from hubzarr.stores.store import Store
from hubzarr.write import cutting, groups, metadata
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
    return dict(_by_time([*zip(sources, drafts, strict=True)]))


def _by_time(drafts: list[tuple[Source, Draft]]) -> list[tuple[Source, Draft]]:
    """Files of other formats go in the order of their times, as xarray would combine them."""

    def is_dated(source: Source, schema: Schema) -> bool:
        is_time = schema.coordinate is not None and schema.columns[schema.coordinate].is_time
        return bool(source.convert and is_time and schema.extent)

    if all(is_dated(source, draft.schema) for source, draft in drafts):
        return sorted(drafts, key=lambda pair: pair[1].schema.extent or ())
    return drafts


def draft_of(source: Source, store: Store[ZarrArray], options: Options) -> Draft:
    if store.unreadable:
        first, *others = store.unreadable.values()
        more = f" {len(others)} more cannot be read either: {listed([*store.unreadable][1:])}."
        raise DataError(str(first) + (more if others else ""))
    ome_dims = groups.ome_dimensions(store)

    axes = describe(store, row_dim_of(source, options)).axes() if store.converted else {}

    def draft_array(path: str) -> tuple[str, DraftArray]:
        array, dims = store.arrays[path], ome_dims.get(path)
        spec = replace(array.spec, dims=tuple(dims)) if dims else array.spec
        own = _suited(array, axes.get(path)) if store.converted else _innermost(spec)
        chunks = _chunks(path, spec, own, options.chunks)
        return path, _draft_array(array, chunks, dims, store, cut=chunks == own != spec.chunks)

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
    source: ZarrArray, chunks: Shape, dims: list[str] | None, store: Store[ZarrArray], cut: bool
) -> DraftArray:
    source.require_codecs()
    spec, format_version = source.spec, store.format_version
    with explained(source.label):
        try:
            codecs, reason = _codecs_of_copy(spec, chunks, store.converted), None
        except NonStandardError as error:
            codecs, reason = metadata.default_codecs(spec.dtype), str(error)
        if format_version > 1:
            codecs = metadata.with_checksum(codecs)
        document = metadata.array_document(spec, chunks, codecs, dims, restate=format_version > 1)
    if store.converted:
        reason = _why_cut(source, chunks, cut) or reason

    _check_chunks(source, decode=reason is not None and not store.converted)
    return DraftArray(
        source.label, parse_spec(document, source.label), [Segment(source, not reason)], reason
    )


def _codecs_of_copy(spec: ArraySpec, chunks: Shape, converted: bool) -> list[Json]:
    if not spec.grid.regular:
        raise NonStandardError("its chunks differ in size")
    codecs = spec.codec.standard()
    if chunks != spec.chunks:
        raise NonStandardError("it gets another chunk shape")
    if converted and len(codecs) == 1:
        raise NonStandardError("it is not compressed")
    return codecs


def _has_chunks(array: ZarrArray) -> bool:
    return not isinstance(array, ComputedArray) or array.chunked


def _suited(array: ZarrArray, axis: int | None) -> Shape:
    spec = array.spec
    chunks = spec.chunks if _has_chunks(array) else None
    is_coordinate = spec.dims == (basename(array.label),)
    return cutting.suited(
        spec.shape, item_bytes(spec.dtype), chunks, None if is_coordinate else axis
    )


def _why_cut(array: ZarrArray, chunks: Shape, cut: bool) -> str | None:
    if isinstance(array, ComputedArray) and not array.chunked:
        is_whole = all(map(operator.ge, chunks, array.spec.shape))
        return None if is_whole else f"{array.reason}, and is cut into chunks to suit rows"
    before = " x ".join(map(str, array.spec.chunks))
    return f"its chunks of {before} are cut anew to suit rows" if cut else None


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


def _innermost(spec: ArraySpec) -> Shape:
    """In nested shards, these chunks are what the writer meant as one."""
    chunks, codec = spec.chunks, spec.codec
    while isinstance(codec, ShardCodec):
        chunks = tuple(codec.config["chunk_shape"][codec.axes.index(k)] for k in range(len(chunks)))
        codec = codec.inner
    return chunks


def _chunks(path: str, spec: ArraySpec, chunks: Shape, rechunk: Rechunk) -> Shape:
    if spec.dtype.names and path.startswith("uns/") and spec.nbytes <= _LARGEST_ANNOTATION:
        # One chunk needs no shard, and anndata on zarr 3.1 would fail on sharded records.
        return chunks if Grid(spec.shape, chunks).size <= 1 else spec.shape
    if spec.dims == (basename(path),):
        return chunks  # xarray reads a coordinate whole on opening
    lengths = list(chunks)
    for axis, (dim, size) in enumerate(zip(spec.dim_names, spec.shape, strict=True)):
        if (asked := rechunk.get(dim, rechunk.get(axis))) is not None:
            lengths[axis] = max(size if asked == -1 else min(asked, size), 1)
    return tuple(lengths)
