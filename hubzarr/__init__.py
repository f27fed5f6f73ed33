"""Upload, index and stream Zarr on the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubzarr.errors import HubzarrError, HubzarrWarning

if TYPE_CHECKING:
    from hubzarr.api.indexing import index
    from hubzarr.api.loading import load, open_xarray, open_zarr
    from hubzarr.api.removing import remove
    from hubzarr.api.showing import info, view
    from hubzarr.api.uploading import pack, upload
    from hubzarr.api.verifying import verify
    from hubzarr.indexing.schema import Column
    from hubzarr.read.dataset import Dataset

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
    "Column": "indexing.schema",
    "Dataset": "read.dataset",
    "index": "api.indexing",
    "info": "api.showing",
    "load": "api.loading",
    "open_xarray": "api.loading",
    "open_zarr": "api.loading",
    "pack": "api.uploading",
    "remove": "api.removing",
    "upload": "api.uploading",
    "verify": "api.verifying",
    "view": "api.showing",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("hubzarr.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'hubzarr' has no attribute {name!r}")
    return getattr(import_module(f"hubzarr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
