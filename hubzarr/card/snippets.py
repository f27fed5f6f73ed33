"""Python that opens a split, with hubzarr and without it."""

import math
from collections.abc import Iterable

from hubzarr import limits
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.card.overview import Overview
from hubzarr.indexing.model import Entry, Split

_DASK_TASK_BYTES = 128 * 10**6


def load_snippet(overview: Overview, split: Split) -> str:
    arguments = [_literal(overview.repo_id or ".")]
    if overview.several_configs:
        arguments.append(_literal(split.config))
    if sum(other.config == split.config for other in overview.splits) > 1:
        arguments.append(f"split={_literal(split.name)}")
    if overview.repo_id:
        arguments.append("streaming=True")
    lines = ["import hubzarr", "", f"ds = hubzarr.load({', '.join(arguments)})"]
    if split.rows:
        lines.append("row = ds[0]  # a dict of NumPy values")
    return "\n".join(lines)


def stock_snippet(overview: Overview, split: Split) -> str:
    """Open the split's first store."""
    store = split.stores()[0]
    is_array, consolidated = "" in store.arrays, store.detail.get().consolidated
    root = f"hf://datasets/{overview.repo_id}" if overview.repo_id else "."
    is_xarray = split.convention == "xarray" and not is_array
    lines = ["import xarray as xr" if is_xarray else "import zarr", ""]
    name = "ds" if is_xarray else "array" if is_array else "group"

    def call(url: str, consolidated: bool) -> str:
        if is_xarray:
            return _xarray_call(url, store, consolidated)
        return f'zarr.open_{"array" if is_array else "group"}({_literal(url)}, mode="r")'

    if store.folder is not None:
        url = f"{root}/{store.folder}".removesuffix("/")
        lines.append(f"{name} = {call(url, consolidated)}")
    if store.zips:
        if store.folder is not None or len(store.zips) > 1:
            lines.append("# Each zip is a store of its own, with some of the arrays.")
            name, consolidated = "part", False
        url = f"zip://{store.root_in_zip}::{root}/{store.zips[0]}"
        lines.append(f"{name} = {call(url, consolidated)}")
    return "\n".join(lines)


def _xarray_call(url: str, store: Entry, consolidated: bool) -> str:
    arguments = [_literal(url)]
    if not consolidated:
        arguments.append("consolidated=False")
    specs = (parse_spec(array.metadata, path) for path, array in store.arrays.items())
    if chunks := dask_chunks(specs, store.schema.dim):
        pairs = (f"{_literal(dim)}: {length}" for dim, length in chunks.items())
        arguments.append(f"chunks={{{', '.join(pairs)}}}")
    return f"xr.open_zarr({', '.join(arguments)})"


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


def _literal(text: str) -> str:
    """A string literal that can pass neither for a marker nor for the end of a code block."""
    literal = repr(text).replace("<", r"\x3c").replace("`", r"\x60")
    return literal if {"'", '"'} & set(text) else f'"{literal[1:-1]}"'
