"""Restate one array in v3: choose its chunks, and whether they are copied or encoded anew."""

import operator
from dataclasses import replace

from hubzarr import limits
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import basename
from hubzarr._common.text import format_size
from hubzarr.arrays import keeping
from hubzarr.arrays.codecs import NonStandardError, ShardCodec
from hubzarr.arrays.comparing import differing
from hubzarr.arrays.dtypes import item_bytes
from hubzarr.arrays.grid import Grid, Shape
from hubzarr.arrays.spec import ArraySpec, explained, parse_spec
from hubzarr.stores.formats.computed import ComputedArray
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store
from hubzarr.write import cutting, metadata
from hubzarr.write.draft_arrays import DraftArray, Segment
from hubzarr.write.options import Options, Rechunk

_LARGEST_ANNOTATION = 128 * 10**6


def restate(
    store: Store[ZarrArray], path: str, dims: list[str] | None, axis: int | None, options: Options
) -> DraftArray:
    """``dims`` replace the array's own. ``axis`` is that of its rows, in a converted store."""
    source = store.arrays[path]
    source.require_codecs()
    spec = replace(source.spec, dims=tuple(dims)) if dims else source.spec
    is_coordinate = spec.dims == (basename(path),)  # which xarray reads whole on opening
    keep = options.keep_codecs and not is_coordinate
    unasked = _innermost(spec)
    if store.converted and not (keep and keeping.can_keep(spec.codec)):
        own = spec.chunks if _has_chunks(source) else None
        unasked = cutting.suited(
            spec.shape, item_bytes(spec.dtype), own, None if is_coordinate else axis
        )
    chunks = _chunks(path, spec, unasked, {} if is_coordinate else options.chunks)

    def restated(codecs: list[Json], reason: str | None) -> DraftArray:
        is_new = store.format_version > 1
        codecs = metadata.with_checksum(codecs) if is_new else codecs
        document = metadata.array_document(source.spec, chunks, codecs, dims, restate=is_new)
        segments = [Segment(source, not reason)]
        return DraftArray(source.label, parse_spec(document, source.label), segments, reason)

    _check_sizes(source)
    with explained(source.label):
        try:
            return restated(_codecs_of_copy(source, chunks, keep, store.converted), None)
        except NonStandardError as error:
            cut = _how_cut(source, chunks) if store.converted and chunks == unasked else None
            return restated(
                metadata.default_codecs(spec.dtype, store.format_version), cut or str(error)
            )


def _has_chunks(array: ZarrArray) -> bool:
    return not isinstance(array, ComputedArray) or array.chunked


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
    lengths = list(chunks)
    for axis, (dim, size) in enumerate(zip(spec.dim_names, spec.shape, strict=True)):
        if (asked := rechunk.get(dim, rechunk.get(axis))) is not None:
            lengths[axis] = max(size if asked == -1 else min(asked, size), 1)
    return tuple(lengths)


def _codecs_of_copy(source: ZarrArray, chunks: Shape, keep: bool, converted: bool) -> list[Json]:
    spec = source.spec
    if not spec.grid.regular:
        raise NonStandardError("its chunks differ in size")
    codecs = keeping.kept_codecs(spec.codec) if keep else spec.codec.standard()
    if chunks != spec.chunks:
        raise NonStandardError("it gets another chunk shape")
    if keep and keeping.can_keep(spec.codec):
        _require_same_reading(source, codecs)
    elif converted and len(codecs) == 1:
        raise NonStandardError("it is not compressed")
    return codecs


def _require_same_reading(source: ZarrArray, codecs: list[Json]) -> None:
    """A codec's v3 form is another package's work, so one chunk has to show that it agrees."""
    spec = source.spec
    if not len(first := source.census()[0][:1]):
        return
    source.read([range(at, at + 1) for at in spec.grid.boxes(first)[0][0]])  # or say what is wrong
    (data,) = source.encoded(first)
    assert data is not None
    restated = parse_spec(metadata.array_document(spec, spec.chunks, codecs), source.label).codec
    try:
        same = not differing(*(c.decode(data, spec.chunks) for c in (spec.codec, restated))).any()
    except Exception:  # codecs raise whatever they like
        same = False
    if not same:
        raise NonStandardError("its codecs do not read the same in v3")


def _how_cut(array: ZarrArray, chunks: Shape) -> str | None:
    if isinstance(array, ComputedArray) and not array.chunked:
        is_whole = all(map(operator.ge, chunks, array.spec.shape))
        return None if is_whole else f"{array.reason}, and is cut into chunks to suit rows"
    before = " x ".join(map(str, array.spec.chunks))
    return None if chunks == array.spec.chunks else f"its chunks of {before} are cut to suit rows"


def _check_sizes(source: ZarrArray) -> None:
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
