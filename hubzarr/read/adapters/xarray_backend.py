"""``xarray.open_dataset("org/repo", engine="hubzarr")``.

xarray imports every installed backend whenever it opens anything, so this module stays light.
"""

from collections.abc import Iterable
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class HubzarrBackend(BackendEntrypoint):
    """The engine that xarray finds under the name "hubzarr"."""

    description = "Open a Zarr dataset on the Hugging Face Hub, or a packed folder, with hubzarr"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        concat_characters: Any = True,
        use_cftime: Any = None,
        config: str | None = None,
        split: str | None = None,
        group: str | None = None,
        data_files: Any = None,
        revision: str | None = None,
        token: str | bool | None = None,
        index: Any = None,
        disk_cache: Any = False,
        cache_size: int | str = "50GB",
        tag: str | None = None,
    ) -> xr.Dataset:
        """``tag`` is only for xarray to hash: it names Dask arrays after these arguments.

        Two opens of a repo that has changed in between need different tags, or Dask takes the
        arrays of one for those of the other.
        """
        from hubzarr.errors import warn
        from hubzarr.indexing import catalog
        from hubzarr.read.adapters.xarray import open_dataset
        from hubzarr.read.table import Table
        from hubzarr.storage.disk_cache import DiskCache
        from hubzarr.storage.targets import open_repo

        repo = open_repo(
            filename_or_obj, revision, token, cache=DiskCache.at(disk_cache, cache_size)
        )
        snapshot, chosen = catalog.open_split(repo, config, split, data_files, index)
        decoding = {
            "drop_variables": drop_variables,
            "mask_and_scale": mask_and_scale,
            "decode_times": decode_times,
            "decode_timedelta": decode_timedelta,
            "decode_coords": decode_coords,
            "concat_characters": concat_characters,
            "use_cftime": use_cftime,
        }
        table = Table.of(snapshot, chosen)
        for note in table.first.entry.schema.unreadable:
            warn(note)
        dataset = open_dataset(table, group, decoding)
        # Its attributes are the first store's. Reading a coordinate to index it waits as well.
        if not any(dataset.sizes[dim] and dim in dataset.coords for dim in dataset.sizes):
            table.require_current(table.first)
        return dataset

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return False
