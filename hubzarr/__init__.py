"""Upload, index and stream Zarr on the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubzarr._common.version import VERSION
from hubzarr.errors import HubzarrError, HubzarrWarning

if TYPE_CHECKING:
    from hubzarr.api.inspecting import info, verify, view
    from hubzarr.api.reading import load, open_xarray, open_zarr, serve
    from hubzarr.api.writing import index, pack, remove, upload
    from hubzarr.arrays.statistics import Statistics
    from hubzarr.indexing.schema import Column
    from hubzarr.read.dataset import Dataset

__version__ = VERSION
__all__ = [
    "Column",
    "Dataset",
    "HubzarrError",
    "HubzarrWarning",
    "Statistics",
    "index",
    "info",
    "load",
    "open_xarray",
    "open_zarr",
    "pack",
    "remove",
    "serve",
    "upload",
    "verify",
    "view",
]

# Names are imported on first use, so that `import hubzarr` and `hubzarr --help` stay instant.
_HOMES = {
    "api.inspecting": ("info", "verify", "view"),
    "api.reading": ("load", "open_xarray", "open_zarr", "serve"),
    "api.writing": ("index", "pack", "remove", "upload"),
    "arrays.statistics": ("Statistics",),
    "indexing.schema": ("Column",),
    "read.dataset": ("Dataset",),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("hubzarr.testing")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"hubzarr.{module}"), name)
    raise AttributeError(f"module 'hubzarr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
