"""Upload, index and stream Zarr on the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubzarr.errors import HubzarrError, HubzarrWarning

if TYPE_CHECKING:
    from hubzarr.indexing.rows import Column
    from hubzarr.streaming.dataset import Dataset
    from hubzarr.verbs.indexing import index
    from hubzarr.verbs.loading import load, open_xarray, open_zarr
    from hubzarr.verbs.removing import remove
    from hubzarr.verbs.showing import info, view
    from hubzarr.verbs.uploading import pack, upload
    from hubzarr.verbs.verifying import verify

__version__ = "0.1.0"
__all__ = [
    "Column",
    "Dataset",
    "HubzarrError",
    "HubzarrWarning",
    "index",
    "info",
    "load",
    "open_xarray",
    "open_zarr",
    "pack",
    "remove",
    "upload",
    "verify",
    "view",
]

# Names are imported on first use, so that `import hubzarr` and `hubzarr --help` stay instant.
_HOMES = {
    "Column": "indexing.rows",
    "Dataset": "streaming.dataset",
    "index": "verbs.indexing",
    "info": "verbs.showing",
    "load": "verbs.loading",
    "open_xarray": "verbs.loading",
    "open_zarr": "verbs.loading",
    "pack": "verbs.uploading",
    "remove": "verbs.removing",
    "upload": "verbs.uploading",
    "verify": "verbs.verifying",
    "view": "verbs.showing",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("hubzarr.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'hubzarr' has no attribute {name!r}")
    return getattr(import_module(f"hubzarr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
