"""Python that opens a split, with hubzarr and without it."""

import math
from collections.abc import Iterable
from urllib.parse import quote

from hubzarr import limits
from hubzarr._common.paths import join
from hubzarr.arrays.spec import ArraySpec
from hubzarr.card.overview import Overview
from hubzarr.indexing.model import Entry, Split

_DASK_TASK_BYTES = 128 * 10**6
_FRUGAL = '{"block_size": 1}'
_FRUGAL_IN_ZIP = '{"hf": {"block_size": 65536}}'  # a zip's headers are read a few bytes at a time


def load_snippet(overview: Overview, split: Split) -> str:
    arguments = [_literal(overview.repo_id or ".")]
    if overview.several_configs:
        arguments.append(_literal(split.config))
    if sum(other.config == split.config for other in overview.splits) > 1:
        arguments.append(f"split={_literal(split.name)}")
    if overview.revision:
        arguments.append(f"revision={_literal(overview.revision)}")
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
    root = overview.root + (f"@{quote(overview.revision, safe='')}" if overview.revision else "")
    is_xarray = split.convention == "xarray" and not is_array
    lines = ["import xarray as xr" if is_xarray else "import zarr", ""]
    name = "ds" if is_xarray else "array" if is_array else "group"

    def call(url: str, consolidated: bool, options: str) -> str:
        arguments = [_literal(url), *(_xarray_options(consolidated) if is_xarray else ['mode="r"'])]
        function = "xr.open_zarr" if is_xarray else f"zarr.open_{'array' if is_array else 'group'}"
        if not overview.repo_id:
            return f"{function}({', '.join(arguments)})"
        arguments.append(f"storage_options={options},  # or each read would fetch 5 MB more")
        return f"{function}(\n    " + ",\n    ".join(arguments) + "\n)"

    if store.folder is not None:
        url = f"{root}/{store.folder}".removesuffix("/")
        lines.append(f"{name} = {call(url, consolidated, _FRUGAL)}")
    if store.zips:
        if store.folder is not None or len(store.zips) > 1:
            lines.append("# Each zip is a store of its own, with some of the arrays.")
            name, consolidated = "part", False
        url = f"zip://{store.root_in_zip}::{root}/{store.zips[0]}"
        lines.append(f"{name} = {call(url, consolidated, _FRUGAL_IN_ZIP)}")
    if name == "ds" and (example := _first_row(store)):
        lines.append(example)
    return "\n".join(lines)


def web_url(overview: Overview, split: Split) -> str | None:
    """Where any HTTP client finds the split's first store, unless that is zipped."""
    store = split.stores()[0]
    if not overview.is_on_web or store.folder is None:
        return None
    revision, path = (
        quote(overview.revision or "main", safe=""),
        quote(store.folder, errors="replace"),
    )
    return join(f"https://huggingface.co/datasets/{overview.repo_id}/resolve/{revision}", path)


def _first_row(store: Entry) -> str | None:
    """Read one step of the largest variable."""
    sizes = {
        name: math.prod(length or 0 for length in recipe.shape)
        for name, recipe in store.schema.columns.items()
        if "/" not in name and recipe.axis is not None and store.rows
    }
    if not sizes:
        return None
    name, dim = _literal(max(sizes, key=sizes.__getitem__)), _literal(store.schema.dim)
    return f"first = ds[{name}].isel({{{dim}: 0}}).load()"


def _xarray_options(consolidated: bool) -> list[str]:
    """With Dask, xarray would read a whole shard for any value in it."""
    return ["chunks=None", *([] if consolidated else ["consolidated=False"])]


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
