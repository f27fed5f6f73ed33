"""The names of an HDF5 dataset's axes. NetCDF 4 keeps its dimensions as dimension scales."""

from typing import Any, NamedTuple

import numpy as np

from hubzarr._common.paths import basename
from hubzarr.arrays.grid import Shape

_NO_VARIABLE = b"This is a netCDF dimension but not a netCDF variable"
_OF_ANY_NODE = {"DIMENSION_LIST", "DIMENSION_LABELS", "_Netcdf4Dimid", "_Netcdf4Coordinates"}
_OF_THE_ROOT = {"_NCProperties", "_nc3_strict"}
_OF_SCALES = {"CLASS", "NAME", "REFERENCE_LIST"}

NOT_A_COORDINATE = "_nc4_non_coord_"
"""NetCDF puts this before a variable that is named like a dimension but does not lie along it."""


class _Dimension(NamedTuple):
    """A dimension scale."""

    name: str
    size: int


def is_scale(item: Any) -> bool:
    return bool(getattr(item, "is_scale", False))


def is_only_a_dimension(item: Any) -> bool:
    return is_scale(item) and bytes(item.attrs.get("NAME", b"")).startswith(_NO_VARIABLE)


def bookkeeping(item: Any) -> set[str]:
    """The attributes that belong to the format, and not to the user."""
    return _OF_ANY_NODE | _OF_THE_ROOT | (_OF_SCALES if is_scale(item) else set())


def marks_netcdf(root: Any, members: list[Any]) -> bool:
    in_members = any("_Netcdf4Dimid" in member.attrs for member in members)
    return in_members or not _OF_THE_ROOT.isdisjoint(root.attrs)


class Dimensions:
    """The dimension scales that have been met so far."""

    def __init__(self, netcdf: bool) -> None:
        self._netcdf = netcdf
        self._by_object: dict[Any, _Dimension] = {}
        self._by_number: dict[int, _Dimension] = {}

    def note(self, scale: Any, name: str | None = None) -> _Dimension:
        """Without a ``name``, the library has to search the file for one."""
        if scale.id not in self._by_object:
            sizes = [(*scale.shape, 1)[0]]
            if self._netcdf and scale.maxshape[:1] == (None,):  # each variable grows by itself
                users = scale.attrs.get("REFERENCE_LIST", ())
                sizes += [scale.file[user].shape[axis] for user, axis in users]
            self._by_object[scale.id] = _Dimension(name or basename(scale.name), max(sizes))
            if (number := scale.attrs.get("_Netcdf4Dimid")) is not None:
                self._by_number[int(np.ravel(number)[0])] = self._by_object[scale.id]
        return self._by_object[scale.id]

    def of(self, dataset: Any) -> tuple[list[str | None], Shape]:
        """The names of its axes, and the shape that it has along them."""
        found: list[_Dimension | None] = [None] * dataset.ndim
        if is_scale(dataset) and dataset.ndim:
            numbers = dataset.attrs.get("_Netcdf4Coordinates", [None] * dataset.ndim)
            found = [self.note(dataset), *map(self._by_number.get, numbers[1:])]
        elif "DIMENSION_LIST" in dataset.attrs:
            attached = dataset.attrs["DIMENSION_LIST"]
            found = [self.note(dataset.file[refs[0]]) if len(refs) else None for refs in attached]
        labels = dataset.attrs.get("DIMENSION_LABELS", [""] * dataset.ndim)
        names, shape = [], []
        for dimension, label, size, most in zip(
            found, labels, dataset.shape, dataset.maxshape, strict=True
        ):
            if dimension and self._netcdf and most is None:
                size = max(size, dimension.size)
            fits = dimension and dimension.size == size
            text = label.decode(errors="replace") if isinstance(label, bytes) else label
            names.append(dimension.name if dimension and fits else text or None)
            shape.append(size)
        return names, tuple(shape)
