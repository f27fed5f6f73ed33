"""An AnnData. anndata lays it out as an .h5ad in memory, but its matrices stay where they are."""

import io
import posixpath
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import anndata
import h5py
import numpy as np
from scipy import sparse

from hubzarr._common.paths import join
from hubzarr.arrays import dtypes
from hubzarr.errors import DataError
from hubzarr.storage.targets import open_file
from hubzarr.storage.tree import MemoryTree
from hubzarr.stores.formats import hdf5
from hubzarr.stores.formats.computed import Sliced, reading
from hubzarr.stores.formats.conversion import Conversion
from hubzarr.stores.formats.files import SourceFile
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

_PARTS = ("data", "indices", "indptr")
_BACKED = (anndata.abc.CSRDataset, anndata.abc.CSCDataset)
_IN_MEMORY = "Pass its .to_memory(), or the file that it was read from"
_DENSE = {"encoding-type": "array", "encoding-version": "0.2.0"}


def convert(data: Any) -> Store[ZarrArray]:
    def file_of(dataset: Any) -> SourceFile:
        dataset.file.flush()
        place = open_file(dataset.file.filename)
        return SourceFile(place.tree, place.path, place.size or 0, place.location)

    if data.isbacked and data.is_view:
        raise DataError(f"A view of a backed AnnData has no matrix of its own. {_IN_MEMORY}.")
    return _convert(Conversion("AnnData"), data, file_of).store()


def convert_early(file: SourceFile, trusted: bool) -> Store[ZarrArray]:
    """Only anndata knows what its first layouts meant."""
    hdf5.convert(file, trusted)  # which refuses the links that anndata would follow
    with reading(file.label), file.on_disk() as path, warnings.catch_warnings(action="ignore"):
        data = anndata.read_h5ad(path, backed="r")
        with closing(data.file):
            return _convert(Conversion(file.label), data, lambda _: file).store([file.blob])


def _convert(conversion: Conversion, data: Any, file_of: Callable[[Any], SourceFile]) -> Conversion:
    matrices: dict[str, tuple[Any, Mapping[str, str]]] = {}
    begun = set[str]()  # a list comes a second time, as an array

    def write(
        write: Any, group: Any, key: str, element: Any, *, iospec: Any, **options: Any
    ) -> None:
        path = posixpath.join(group.name, key).lstrip("/")
        if sparse.issparse(getattr(element, "_meta", None)):
            raise TypeError(f"{path} is a Dask array of sparse blocks")
        if sparse.issparse(element) or isinstance(element, _BACKED):
            attrs = {"encoding-type": f"{element.format}_matrix", "encoding-version": "0.1.0"}
            group.create_group(key).attrs.update(attrs | {"shape": element.shape})
            for part in _PARTS:
                array = (
                    element.group[part] if isinstance(element, _BACKED) else getattr(element, part)
                )
                matrices[join(path, part)] = array, {}
        elif iospec.encoding_type == "array" and _is_matrix(element) and path not in begun:
            matrices[path] = element, _DENSE
        else:
            begun.add(path)
            write(group, key, element, **options)

    with (
        reading(conversion.label, _IN_MEMORY),
        anndata.settings.override(allow_write_nullable_strings=True),
        h5py.File(rest := io.BytesIO(), "w") as root,
    ):
        anndata.experimental.write_dispatched(root, "/", data, write)
    tree = MemoryTree({conversion.label: rest.getvalue()})
    hdf5.add_file(
        conversion, SourceFile(tree, conversion.label, rest.seek(0, 2), conversion.label), False
    )
    for path, (array, attrs) in matrices.items():
        if isinstance(array, h5py.Dataset):
            hdf5.add_dataset(conversion, path, file_of(array), array.name, attrs)
        else:
            chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
            spec = conversion.spec(path, array.shape, dtypes.native(array.dtype), attrs, (), chunks)
            conversion.add_array(
                path, spec, Sliced.of(array), "it comes from AnnData", bool(chunks)
            )
    return conversion


def _is_matrix(element: Any) -> bool:
    is_plain = hasattr(element, "dtype") and not isinstance(element, np.ma.MaskedArray)
    return is_plain and element.ndim > 1 and element.dtype.kind in "biufc"
