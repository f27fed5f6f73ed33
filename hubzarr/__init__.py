"""Upload, index and stream Zarr on the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubzarr._common.version import VERSION
from hubzarr.errors import HubzarrError, HubzarrWarning

if TYPE_CHECKING:
    from hubzarr.api.inspecting import info, verify, view
    from hubzarr.api.reading import load, open_xarray, open_zarr
    from hubzarr.api.writing import index, pack, remove, upload
    from hubzarr.indexing.schema import Column
    from hubzarr.read.dataset import Dataset

__version__ = VERSION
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
    "index": "api.writing",
    "info": "api.inspecting",
    "load": "api.reading",
    "open_xarray": "api.reading",
    "open_zarr": "api.reading",
    "pack": "api.writing",
    "remove": "api.writing",
    "upload": "api.writing",
    "verify": "api.inspecting",
    "view": "api.inspecting",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("hubzarr.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'hubzarr' has no attribute {name!r}")
    return getattr(import_module(f"hubzarr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
