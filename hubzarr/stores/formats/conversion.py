"""Put a store together from what another library says of its groups and arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.paths import is_safe, join
from hubzarr._common.text import listed
from hubzarr.arrays import cf_attributes, dtypes
from hubzarr.arrays.codecs import serializer
from hubzarr.arrays.documents import v3_array
from hubzarr.arrays.dtypes import Array, DType, Unsupported
from hubzarr.arrays.grid import Shape
from hubzarr.arrays.spec import METADATA_FILES, ORIGINAL_DTYPE, ArraySpec, parse_spec
from hubzarr.storage.tree import Blob, is_litter
from hubzarr.stores.formats.computed import ComputedArray, Values, reading, slabs
from hubzarr.stores.reading import ZarrArray
from hubzarr.stores.store import Store

_MASKS = ("_FillValue", "missing_value")


class Conversion:
    """A store in the making, with what had to be left out of it."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.groups: dict[str, Json] = {}
        self.arrays: dict[str, ZarrArray] = {}
        self._left_out: dict[str, list[str]] = {}  # by the reason
        self._not_json: list[str] = []

    def store(self, files: Sequence[Blob] = ()) -> Store[ZarrArray]:
        warnings = [
            f"In {self.label}, {listed(names)} is left out: {reason}."
            for reason, names in self._left_out.items()
        ]
        if self._not_json:
            warnings.append(
                f"Attributes in {self.label} hold NaN or Infinity, which JSON does not allow "
                f"({listed(self._not_json, 3)}). They become strings."
            )
        groups, arrays = dict(sorted(self.groups.items())), dict(sorted(self.arrays.items()))
        return Store(
            self.label, groups, arrays, metadata_files=files, warnings=warnings, converted=True
        )

    @contextmanager
    def or_left_out(self, path: str) -> Iterator[None]:
        """Go on without something that Zarr cannot hold."""
        with reading(join(self.label, path)):
            try:
                yield
            except Unsupported as error:
                self._left_out.setdefault(str(error), []).append(path)

    def add_group(self, path: str, attrs: Mapping[Any, Any]) -> None:
        attributes = self._attributes(path, attrs)
        self.groups[path] = {"zarr_format": 3, "node_type": "group", "attributes": attributes}

    def add_array(
        self, path: str, spec: ArraySpec, values: Values, reason: str, chunked: bool
    ) -> None:
        self.arrays[path] = ComputedArray(join(self.label, path), spec, values, reason, chunked)

    def spec(
        self,
        path: str,
        shape: Shape,
        dtype: DType,
        attrs: Mapping[Any, Any],
        dims: Sequence[str | None] = (),
        chunks: Shape | None = None,
        fill: Array | None = None,
        codecs: list[Json] | None = None,
    ) -> ArraySpec:
        """``fill`` is what was never written; by default, the ``_FillValue`` or else zero."""
        attributes = self._attributes(path, attrs)
        mask = attributes.get("_FillValue")
        if mask is not None and len(dims) == len(shape) and all(dims):
            del attributes["_FillValue"]
            attributes = _as_in_v3(mask, attrs["_FillValue"], dtype) | attributes
        if dtypes.without_subarrays(dtype) != dtype:
            attributes[ORIGINAL_DTYPE] = dtypes.to_numpy_json(dtype)
        if fill is None:
            fill = fill_of(attrs, dtype)
        cell = chunks or slabs(shape, dtype)
        document = v3_array(shape, dtype, cell, fill, codecs or [serializer(dtype)])
        document |= {"attributes": attributes, "dimension_names": [*dims]}
        return parse_spec(document, join(self.label, path))

    def _attributes(self, path: str, attrs: Mapping[Any, Any]) -> Json:
        attributes = {}
        for key, value in attrs.items():
            name, constants = str(_plain(key, [])), list[str]()
            with self.or_left_out(f"{path}@{name}"):
                attributes[name] = _plain(value, constants)
            if constants and name not in _MASKS:
                self._not_json.append(f"{path}@{name}")
        return attributes


def child(group: str, name: object) -> str:
    """The path of a group's member."""
    plain = isinstance(name, str) and "/" not in name and is_safe(name) and name.isprintable()
    if not plain or name in METADATA_FILES or is_litter(str(name)):
        raise Unsupported("no Zarr node in a repo can have that name. Rename it")
    return join(group, str(name))


def fill_of(attrs: Mapping[Any, Any], dtype: DType) -> Array | None:
    """The ``_FillValue``, if the dtype has it."""
    mask = np.ravel(attrs.get("_FillValue", ()))
    if len(mask) == 1 and (dtype.kind, mask.dtype.kind) in (("S", "S"), ("O", "U"), ("O", "O")):
        return None if dtypes.holds_bytes(dtype) else mask.astype(dtype).reshape(())
    if len(mask) != 1 or not {dtype.kind, mask.dtype.kind} <= {*"iuf"}:
        return None
    with np.errstate(all="ignore"):
        fill = mask.astype(dtype).reshape(())
    return fill if dtype.kind == "f" or fill == mask[0] else None


def _as_in_v3(mask: Any, given: Any, dtype: DType) -> Json:
    """``_FillValue`` as xarray looks for it. It opens no v3 store that has text there."""
    if dtype.kind in "SUO":
        is_bytes = isinstance(given, bytes) and cf_attributes.holds_bytes(dtype)
        text = given.rstrip(b"\0").decode("latin-1") if is_bytes else mask
        return {"missing_value": text} if text else {}
    number = complex(np.ravel(given)[0]) if dtype.kind == "c" else cf_attributes.number(mask)
    return {
        "_FillValue": mask if number is None else cf_attributes.encode_fill_attribute(number, dtype)
    }


def _plain(value: Any, constants: list[str]) -> Any:
    """An attribute as JSON. NaN and the infinities become strings, and go into ``constants``."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "Mm":
        value = value.astype(str)
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if isinstance(value, np.void):
        value = {name: value[name] for name in names} if (names := value.dtype.names) else value
    elif isinstance(value, np.generic):
        value = float(value) if isinstance(value, np.floating) else value.item()
    match value:
        case float() if not math.isfinite(value):
            constants.append("NaN" if math.isnan(value) else "-" * (value < 0) + "Infinity")
            return constants[-1]
        case None | int() | float():
            return value
        case str():  # h5py escapes what is not UTF-8
            return value.encode(errors="surrogateescape").decode(errors="replace")
        case bytes():
            return value.decode(errors="replace")
        case complex():
            return _plain([value.real, value.imag], constants)
        case Mapping():
            return {str(key): _plain(item, constants) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, constants) for item in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise Unsupported(f"an attribute in JSON cannot be a {type(value).__name__}")
