"""HDF5, and so NetCDF 4 and .h5ad, through h5py."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from hubzarr import limits
from hubzarr._common.paths import join, parent
from hubzarr.arrays.dtypes import Array, DType, Unsupported
from hubzarr.arrays.grid import Grid
from hubzarr.errors import DataError
from hubzarr.stores.cells import RangeBlobs
from hubzarr.stores.formats import hdf5_dimensions, hdf5_values, kinds
from hubzarr.stores.formats.computed import ComputedArray, Sliced, reading, slabs
from hubzarr.stores.formats.conversion import Conversion, child, fill_of
from hubzarr.stores.formats.files import SourceFile
from hubzarr.stores.formats.hdf5_dimensions import NOT_A_COORDINATE, Dimensions
from hubzarr.stores.formats.hdf5_links import Links, Node, opened, require_inside
from hubzarr.stores.formats.hdf5_values import DatasetValues
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store


def convert(file: SourceFile, trusted: bool) -> Store[ZarrArray]:
    """``trusted`` lets links lead anywhere, not just below the file's folder."""
    conversion = Conversion(file.label)
    files = add_file(conversion, file, trusted)
    return conversion.store([each.blob for each in files])


def is_early_h5ad(file: SourceFile) -> bool:
    """Before anndata 0.7, the tables were arrays of records."""
    with reading(file.label), opened(file) as root:
        links = [root.get(name, getlink=True) for name in ("X", "obs", "var")]
        if not all(isinstance(link, h5py.HardLink) for link in links):
            return False
        return all(
            "index" in (getattr(root[n], "dtype", np.dtype(int)).names or ())
            for n in ("obs", "var")
        )


def add_file(conversion: Conversion, file: SourceFile, trusted: bool) -> list[SourceFile]:
    """Add all that a file holds or links to. Returns the files that this took."""
    with reading(conversion.label), Links(file, trusted) as links:
        root = links.root(file)
        _Walk(conversion, links, root).add_group("", root, ())
        return links.files


def add_dataset(
    conversion: Conversion, path: str, file: SourceFile, name: str, attrs: Mapping[str, Any]
) -> None:
    with reading(file.label), Links(file, trusted=False) as links:
        root = links.root(file)
        _Walk(conversion, links, root).add_dataset(path, Node(file, name, root.item[name]), attrs)


class _Walk:
    """One walk through a file, depth first."""

    def __init__(self, conversion: Conversion, links: Links, root: Node) -> None:
        self._conversion, self._links, group = conversion, links, root.item
        names = [name for name in group if isinstance(name, str)]  # others are not UTF-8
        own = [n for n in names if isinstance(group.get(n, getlink=True), h5py.HardLink)]
        self._netcdf = kinds.is_named_netcdf(root.file.label) or hdf5_dimensions.marks_netcdf(
            group, [group[name] for name in own]
        )
        self._anndata = {"obs", "var"} <= {*own} and "_index" in group["obs"].attrs
        self._dimensions = Dimensions(self._netcdf)
        self._visits: Counter[Any] = Counter()

    def add_group(self, path: str, group: Node, above: tuple[Any, ...]) -> None:
        conversion, identity = self._conversion, (group.file.label, hash(group.item.id))
        if identity in above:
            raise Unsupported("it links back to a group that holds it")
        self._visits[identity] += 1
        if len(above) > limits.GROUP_DEPTH or self._visits[identity] > limits.GROUP_LINKS:
            raise DataError(
                f"{join(conversion.label, path)} is past the limit of {limits.GROUP_DEPTH} nested "
                f"groups, or of {limits.GROUP_LINKS:,} links to one group. Flatten the file."
            )
        conversion.add_group(path, self._attributes(path, group))
        members: dict[str, Node] = {}
        for name in group.item:
            with conversion.or_left_out(join(path, str(name))):
                shown = name.removeprefix(NOT_A_COORDINATE) if isinstance(name, str) else name
                at, member = child(path, shown), self._links.member(group, name)
                if hdf5_dimensions.is_scale(member.item):
                    self._dimensions.note(member.item, name)
                if not hdf5_dimensions.is_only_a_dimension(member.item):
                    members[at] = member
        for at, member in members.items():
            with conversion.or_left_out(at):
                if isinstance(member.item, h5py.Group):
                    self.add_group(at, member, (*above, identity))
                elif isinstance(member.item, h5py.Dataset):
                    self.add_dataset(at, member, self._attributes(at, member))
                elif member.item.attrs:  # else all there is to it is in the arrays of that type
                    raise Unsupported("it is a named type, which Zarr has no place for")

    def _attributes(self, path: str, node: Node) -> dict[Any, Any]:
        attrs, hidden = {}, hdf5_dimensions.bookkeeping(node.item)
        for name in (name for name in node.item.attrs if name not in hidden):
            with self._conversion.or_left_out(f"{path}@{name}"):
                try:
                    value = node.item.attrs[name]
                except (OSError, TypeError) as error:
                    raise Unsupported(f"h5py cannot read it ({error})") from None
                attrs[name] = self._attribute(value, node)
        return attrs

    def _attribute(self, value: Any, node: Node) -> Any:
        if isinstance(value, h5py.Empty):
            return "" if value.dtype.kind in "SO" else []
        if type(value) is h5py.Reference and value:  # as anndata 0.7 points at categories
            return posixpath.relpath(node.item.file[value].name, f"/{parent(node.name)}")
        return value[0] if self._netcdf and np.shape(value) == (1,) else value

    def add_dataset(self, path: str, node: Node, attrs: Mapping[str, Any]) -> None:
        conversion, dataset = self._conversion, node.item
        if dataset.shape is None:  # anndata's None is a scalar in Zarr
            nothing = np.zeros(() if attrs.get("encoding-type") == "null" else 0, bool)
            spec = conversion.spec(path, nothing.shape, nothing.dtype, attrs)
            conversion.add_array(path, spec, Sliced.of(nothing), "it is empty", chunked=False)
            return
        require_inside(dataset)
        if dataset.is_virtual:
            self._links.require_sources(node)
        try:
            _ = dataset.dtype
        except (TypeError, ValueError) as error:
            raise Unsupported(f"NumPy has no dtype for it ({error})") from None
        conversion.arrays[path] = self._array(path, node, attrs)

    def _array(self, path: str, node: Node, attrs: Mapping[str, Any]) -> ZarrArray:
        dataset, label = node.item, join(self._conversion.label, path)
        (dims, shape), chunks = self._dimensions.of(dataset), dataset.chunks
        numeric, inner = dataset.dtype.kind in "biufc", dataset.dtype.shape
        as_stored = numeric and shape == dataset.shape
        stored = hdf5_values.stored_chunks(dataset) if chunks and as_stored else None
        codecs = hdf5_values.codecs_of(dataset) if stored and stored.filtered else None
        if codecs is None:
            hdf5_values.require_filters(dataset, label)
        ids = stored.ids if stored else None
        if numeric and not dataset.is_virtual and not dataset.id.get_storage_size():
            ids = np.empty(0, np.int64)
        if (
            ids is None
            and Grid(shape, chunks or slabs(shape, dataset.dtype)).size > limits.HDF5_CHUNKS
        ):
            raise DataError(
                f"{label} is past the limit of {limits.HDF5_CHUNKS:,} chunks for a dataset that "
                "only HDF5 reads. Rewrite it with larger chunks."
            )
        dtype = hdf5_values.dtype_of(dataset, all_text=self._anndata)
        spec = self._conversion.spec(
            path,
            (*shape, *inner),
            dtype,
            {**_flags(dataset.dtype), **attrs},
            [*dims, *[None] * len(inner)],
            chunks and (*chunks, *inner),
            self._fill(dataset, attrs, dtype) if numeric else None,
            codecs,
        )
        if stored and codecs:
            files = np.zeros_like(stored.ids)
            blobs = RangeBlobs([node.file.path], files, stored.ids, stored.offsets, stored.sizes)
            return ZarrArray(label, spec, node.file.tree, blobs)
        run = hdf5_values.run_of(dataset) if as_stored else None
        values = DatasetValues(node.file, node.name, dtype, spec.fill, dataset.is_virtual, run)
        reason = "only HDF5 reads its chunks" if chunks else "it is contiguous"
        return ComputedArray(label, spec, values, reason, bool(chunks), ids)

    def _fill(self, dataset: Any, attrs: Mapping[str, Any], dtype: DType) -> Array:
        is_set = (
            dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        )
        if is_set:
            return np.array(dataset.fillvalue, dtype)
        mask = fill_of(attrs, dtype) if self._netcdf else None
        return np.zeros((), dtype) if mask is None else mask


def _flags(dtype: DType) -> dict[str, Any]:
    """The names of an enum, as CF gives them."""
    names = sorted((h5py.check_enum_dtype(dtype) or {}).items(), key=lambda pair: pair[1])
    meanings = " ".join("_".join(str(name).split()) for name, _ in names)
    return (
        {"flag_values": [value for _, value in names], "flag_meanings": meanings} if names else {}
    )
