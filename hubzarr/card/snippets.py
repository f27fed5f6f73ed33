"""Python that opens a split, with hubzarr and without it."""

from hubzarr.card.overview import Overview, SplitFacts, StoreFacts


def load_snippet(overview: Overview, split: SplitFacts) -> str:
    arguments = [_literal(overview.repo_id or ".")]
    if any(other.config != split.config for other in overview.splits):
        arguments.append(_literal(split.config))
    if sum(other.config == split.config for other in overview.splits) > 1:
        arguments.append(f"split={_literal(split.name)}")
    if overview.repo_id:
        arguments.append("streaming=True")
    lines = ["import hubzarr", "", f"ds = hubzarr.load({', '.join(arguments)})"]
    if split.rows:
        lines.append("row = ds[0]  # a dict of NumPy values")
    return "\n".join(lines)


def stock_snippet(overview: Overview, split: SplitFacts) -> str:
    """Open the split's first store; "" if it has none."""
    if not split.stores:
        return ""
    store = split.stores[0]
    root = f"hf://datasets/{overview.repo_id}" if overview.repo_id else "."
    is_xarray = split.convention == "xarray" and not store.is_array
    lines = ["import xarray as xr" if is_xarray else "import zarr", ""]
    name = "ds" if is_xarray else "array" if store.is_array else "group"

    def call(url: str, consolidated: bool) -> str:
        if is_xarray:
            return _xarray_call(url, store, consolidated)
        return f'zarr.open_{"array" if store.is_array else "group"}({_literal(url)}, mode="r")'

    if store.folder is not None:
        url = f"{root}/{store.folder}".removesuffix("/")
        lines.append(f"{name} = {call(url, store.consolidated)}")
    if store.zips:
        if store.folder is not None or len(store.zips) > 1:
            lines.append("# Each zip is a store of its own, with some of the arrays.")
            name = "part"
        url = f"zip://{store.root_in_zip}::{root}/{store.zips[0]}"
        consolidated = store.consolidated and name != "part"
        lines.append(f"{name} = {call(url, consolidated)}")
    return "\n".join(lines)


def _xarray_call(url: str, store: StoreFacts, consolidated: bool) -> str:
    arguments = [_literal(url)]
    if not consolidated:
        arguments.append("consolidated=False")
    if store.dask_chunks:
        pairs = (f"{_literal(dim)}: {length}" for dim, length in store.dask_chunks.items())
        arguments.append(f"chunks={{{', '.join(pairs)}}}")
    return f"xr.open_zarr({', '.join(arguments)})"


def _literal(text: str) -> str:
    """A string literal that can pass neither for a marker nor for the end of a code block."""
    literal = repr(text).replace("<", r"\x3c").replace("`", r"\x60")
    return literal if {"'", '"'} & set(text) else f'"{literal[1:-1]}"'
