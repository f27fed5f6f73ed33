"""Array metadata of either format, parsed into one model."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hubzarr import limits
from hubzarr._common.jsonio import Json
from hubzarr._common.text import format_size
from hubzarr.arrays import codecs, dtypes, steps
from hubzarr.arrays.codecs import ChunkCodec, FlatCodec
from hubzarr.arrays.dtypes import Array, DType, Unsupported
from hubzarr.arrays.grid import Grid, Keys, Shape
from hubzarr.arrays.sharding import Sharding, named
from hubzarr.errors import DataError

NODE_FILES = ("zarr.json", ".zarray", ".zgroup")
METADATA_FILES = (*NODE_FILES, ".zattrs", ".zmetadata")
ORIGINAL_DTYPE = "_hubzarr_dtype"
"""The attribute that keeps a dtype which v3 cannot express, in the notation of v2."""

_MOST_RECTILINEAR_CELLS = 10**7
_V3_FIELDS = {"chunk_grid", "chunk_key_encoding", "data_type", "fill_value", "attributes"}


@dataclass(frozen=True)
class ArraySpec:
    """What an array's metadata says, whichever format it is in."""

    document: Json  # zarr.json, or .zarray with .zattrs under "attributes"
    dtype: DType  # in native byte order
    fill: Array
    dims: tuple[str | None, ...]
    grid: Grid  # of the chunks, which decode one by one
    keys: Keys  # of the files: shards if there is sharding, else chunks
    sharding: Sharding | None
    codec: ChunkCodec

    @property
    def shape(self) -> Shape:
        return self.grid.shape

    @property
    def chunks(self) -> Shape:
        return self.grid.cell

    @property
    def shards(self) -> Shape | None:
        return self.keys.grid.cell if self.sharding else None

    @property
    def attrs(self) -> Json:
        return self.document.get("attributes") or {}

    @property
    def zarr_format(self) -> int:
        return int(self.document["zarr_format"])

    @property
    def dim_names(self) -> tuple[str, ...]:
        return tuple(name or f"dim_{axis}" for axis, name in enumerate(self.dims))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtypes.item_bytes(self.dtype)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * dtypes.item_bytes(self.dtype)


def is_array(document: Json) -> bool:
    return document.get("node_type") == "array" or "chunks" in document


def unsupported(label: str, error: Unsupported) -> DataError:
    return DataError(f"Cannot read the array {label}: {error}.")


@contextmanager
def explained(label: str) -> Iterator[None]:
    """Turn what goes wrong with an array's metadata into an error that names it."""
    try:
        yield
    except Unsupported as error:
        raise unsupported(label, error) from None
    except DataError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"The array {label} has invalid metadata: {cause}. Repair it.") from None


def parse_spec(document: Json, label: str) -> ArraySpec:
    with explained(label):
        if document["zarr_format"] not in (2, 3):
            raise Unsupported(f"it is in Zarr format {document['zarr_format']}. Use 2 or 3")
        if len(_lengths(document["shape"], "shape")) > limits.DIMENSIONS:
            raise Unsupported(
                f"it has {len(document['shape']):,} dimensions, past the limit of "
                f"{limits.DIMENSIONS}. Rewrite it with fewer"
            )
        spec = _parse_v2(document) if document["zarr_format"] == 2 else _parse_v3(document)
        if spec.chunk_bytes > limits.CHUNK_BYTES:
            raise Unsupported(
                f"a chunk decodes to {format_size(spec.chunk_bytes)}, past the limit of "
                f"{format_size(limits.CHUNK_BYTES)}. Write it with smaller chunks"
            )
        chunks = math.prod(filter(None, spec.grid.counts))  # an empty axis must not hide the others
        if max(chunks, *spec.shape, 0) > limits.GRID_CHUNKS:
            raise Unsupported("its grid is past the limit of 2**62 chunks. Use larger chunks")
        if spec.sharding and spec.sharding.table_bytes > limits.SHARD_TABLE_BYTES:
            raise Unsupported(
                f"a shard's table is past the limit of {format_size(limits.SHARD_TABLE_BYTES)}. "
                "Write it with fewer chunks in a shard"
            )
        return spec


def _lengths(values: Any, what: str) -> Shape:
    if not isinstance(values, list | tuple) or any(type(v) is not int or v < 0 for v in values):
        raise ValueError(f"its {what} {values!r} is not a list of non-negative integers")
    return tuple(values)


def _regular_grid(shape: Shape, cell: Any) -> Grid:
    lengths = _lengths(cell, "chunk shape")
    if len(lengths) != len(shape) or any(n and not c for n, c in zip(shape, lengths, strict=True)):
        raise ValueError(f"chunks of {list(lengths)} do not fit the shape {list(shape)}")
    return Grid(shape, tuple(max(length, 1) for length in lengths))


def _dims(names: Any, shape: Shape) -> tuple[str | None, ...]:
    if not isinstance(names, list | tuple) or len(names) != len(shape):
        return (None,) * len(shape)
    return tuple(name if isinstance(name, str) else None for name in names)


def _separator(value: Any, default: str = ".") -> str:
    if value not in (None, ".", "/"):
        raise ValueError(f"its separator {value!r} is neither '.' nor '/'")
    return value or default


def _parse_v2(document: Json) -> ArraySpec:
    shape = _lengths(document["shape"], "shape")
    listed = [*(document.get("filters") or ()), *filter(None, [document.get("compressor")])]
    chain = [steps.from_v2(step) for step in listed]
    stored = dtypes.from_v2(document["dtype"], [step["id"] for step in chain])
    order = document.get("order", "C")
    if order not in ("C", "F"):
        raise ValueError(f"its order {order!r} is neither C nor F")
    axes = tuple(reversed(range(len(shape)))) if order == "F" and len(shape) > 1 else None
    attrs = document.get("attributes") or {}
    names = attrs.get("_ARRAY_DIMENSIONS") or _nczarr_dims({**document, **attrs})
    grid = _regular_grid(shape, document["chunks"])
    return ArraySpec(
        document=document,
        dtype=dtypes.native(stored),
        fill=dtypes.fill_from_json(document.get("fill_value"), stored),
        dims=_dims(names, shape),
        grid=grid,
        keys=Keys(grid, prefix=False, separator=_separator(document.get("dimension_separator"))),
        sharding=None,
        codec=FlatCodec(stored, axes, tuple(chain)),
    )


def _nczarr_dims(fields: Json) -> list[str] | None:
    nczarr = fields.get("_NCZARR_ARRAY") or fields.get("_nczarr_array") or {}
    references = nczarr.get("dimrefs") or nczarr.get("dimension_references")
    return [reference.rpartition("/")[2] for reference in references] if references else None


def _parse_v3(document: Json) -> ArraySpec:
    shape = _lengths(document["shape"], "shape")
    if document.get("storage_transformers"):
        raise Unsupported("it uses storage transformers. Rewrite it without them")
    for name, value in document.items():
        if (
            name not in _V3_FIELDS
            and isinstance(value, dict)
            and value.get("must_understand", True)
        ):
            raise Unsupported(f"its extension {name!r} is unknown. Rewrite it without that")
    dtype = dtypes.from_v3(document["data_type"])
    fill = dtypes.fill_from_json(document["fill_value"], dtype)
    if original := (document.get("attributes") or {}).get(ORIGINAL_DTYPE):
        candidate = dtypes.from_numpy_json(original)
        if dtypes.without_subarrays(candidate) == dtype:
            dtype, fill = candidate, fill.view(candidate)

    files = grid = _v3_grid(shape, *named(document["chunk_grid"]))
    axes, chain = codecs.split_transposes(document["codecs"], tuple(range(len(shape))))
    name, config = named(chain[0])
    sharding = None
    if name == "sharding_indexed" and len(chain) == 1 and files.regular:
        sharding = Sharding.parse(config, files.cell, axes)
        inner = zip(files.cell, sharding.counts, strict=True)
        grid, chain = Grid(shape, tuple(size // count for size, count in inner)), config["codecs"]

    encoding, options = named(document["chunk_key_encoding"])
    if encoding not in ("default", "v2"):
        raise Unsupported(f"its chunk key encoding {encoding!r} is unknown. Use the default one")
    default = encoding == "default"
    return ArraySpec(
        document=document,
        dtype=dtype,
        fill=fill,
        dims=_dims(document.get("dimension_names"), shape),
        grid=grid,
        keys=Keys(files, default, _separator(options.get("separator"), "/" if default else ".")),
        sharding=sharding,
        codec=codecs.from_v3(chain, dtype, fill, axes),
    )


def _v3_grid(shape: Shape, name: str, config: Json) -> Grid:
    if name == "regular":
        return _regular_grid(shape, config["chunk_shape"])
    if name != "rectilinear":
        raise Unsupported(f"its chunk grid {name!r} is unknown. Rewrite it with a regular one")
    axes = zip(shape, config["chunk_shapes"], strict=True)
    return Grid(shape, tuple(_edges(size, form) for size, form in axes))


def _edges(size: int, form: Any) -> int | Shape:
    """One axis of a rectilinear grid: a length, or a list of lengths and [length, count]."""
    if isinstance(form, int):
        return _regular_grid((size,), [form]).cell[0]
    runs = [_lengths(e if isinstance(e, list) else [e, 1], "chunk length") for e in form]
    if sum(count for _, count in runs) > _MOST_RECTILINEAR_CELLS:
        raise Unsupported("its rectilinear grid is past the limit of 10 million chunks on an axis")
    edges = tuple(length for length, count in runs for _ in range(count))
    if sum(edges) < size or 0 in edges:
        raise ValueError(f"its chunk lengths do not cover an axis of {size}")
    return edges


def sibling_order(path: str) -> tuple[int, list[str]]:
    """zarr 3.1 drops consolidated nodes unless each group's children are next to each other."""
    return path.count("/"), path.split("/")


def consolidated(root: Json, nodes: Mapping[str, Json]) -> Json:
    """A v3 root group that carries the metadata of the ``nodes`` below it."""
    metadata = {path: nodes[path] for path in sorted(nodes, key=sibling_order)}
    return root | {
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": metadata}
    }
