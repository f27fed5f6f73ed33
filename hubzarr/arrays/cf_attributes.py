"""CF attributes as writers spell them, and in the one spelling that all readers take alike."""

import base64
import math
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays import dtypes, times
from hubzarr.arrays.dtypes import DType
from hubzarr.arrays.spec import ArraySpec

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def fill_attribute(spec: ArraySpec) -> Any:
    """The value that xarray takes as ``_FillValue``: an attribute in v3, the fill in v2."""
    if spec.zarr_format == 2 and spec.document.get("fill_value") is not None:
        return spec.fill.item() if spec.dtype.kind in "iufcbSUO" else None
    value = spec.attrs.get("_FillValue")
    if spec.dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
        return complex(*(number(part) or 0 for part in value))
    if spec.dtype.kind in "iuf":
        return number(value[0] if isinstance(value, list) and value else value)
    return value


def encode_fill_attribute(value: Any, dtype: DType) -> Any:
    """``_FillValue`` as xarray writes it in v3."""
    if dtype.kind == "f":
        return base64.b64encode(struct.pack("<d", value)).decode()
    if dtype.kind == "c":
        return [encode_fill_attribute(part, np.dtype(float)) for part in (value.real, value.imag)]
    return value


def number(value: Any) -> int | float | None:
    if isinstance(value, list) and len(value) == 1:
        return number(value[0])
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    try:
        return float(value)
    except ValueError:
        try:
            return float(struct.unpack("<d", base64.b64decode(value))[0])
        except (ValueError, struct.error):
            return None


def finite(value: Any) -> float | None:
    found = number(value)
    return None if found is None or not math.isfinite(found) else found


def missing_values(attrs: Json) -> list[Any]:
    listed = attrs.get("missing_value", [])
    return listed if isinstance(listed, list) else [listed]


def viewed(dtype: DType, attrs: Json) -> DType:
    """The integer type that ``_Unsigned`` makes of the stored one."""
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")))
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def holds_bytes(dtype: DType) -> bool:
    return dtype.kind == "S" or dtypes.holds_bytes(dtype)


def text_encoding(spec: ArraySpec) -> str | None:
    """The encoding in which an array of bytes holds text, if Python knows it."""
    name = spec.attrs.get("_Encoding")
    try:
        "".encode(str(name))
    except (LookupError, ValueError):
        return None
    return name if isinstance(name, str) and holds_bytes(spec.dtype) else None


def text_masks(spec: ArraySpec) -> list[str]:
    """The texts that mean "missing". Bytes are given as Latin-1, which has them all."""
    no_fill = spec.document.get("fill_value") == 0  # as zarr 2 writes it for objects
    fill = None if no_fill or text_encoding(spec) else fill_attribute(spec)
    masks = [*missing_values(spec.attrs), fill]
    if isinstance(fill, str) and holds_bytes(spec.dtype):  # xarray writes base64, others text
        with suppress(ValueError):
            masks.append(base64.b64decode(fill, validate=True))
    masks = [mask.decode("latin-1") if isinstance(mask, bytes) else mask for mask in masks]
    return list(dict.fromkeys(mask for mask in masks if isinstance(mask, str)))


def restated(spec: ArraySpec) -> Json:
    """The attributes that tell xarray in v3 what an array's own ones mean."""
    attrs = dict(spec.attrs)
    if spec.dtype.kind in "iuf":
        return _of_numbers(attrs | times.plain_units(attrs), spec.dtype, fill_attribute(spec))
    if spec.dtype.kind in "SUO" and (spec.zarr_format == 2 or not holds_bytes(spec.dtype)):
        attrs.pop("_FillValue", None)  # xarray 2026.9 opens no v3 store that has text there
        if masks := text_masks(spec):
            attrs["missing_value"] = masks if len(masks) > 1 else masks[0]
    return attrs


def restated_spec(spec: ArraySpec) -> ArraySpec:
    """For reading an array's attributes as those of its copy."""
    if spec.dtype.kind not in "iufSUO":
        return spec
    return replace(spec, document=spec.document | {"zarr_format": 3, "attributes": restated(spec)})


def _of_numbers(attrs: Json, stored: DType, fill: int | float | None) -> Json:
    if (unsigned := str(attrs.get("_Unsigned")).lower()) in ("true", "false"):
        attrs["_Unsigned"] = unsigned
    dtype, numbers = viewed(stored, attrs), map(number, missing_values(attrs))
    masks = [value for value in numbers if value is not None]
    if dtype != stored:
        masks = [_wrapped(mask, dtype) for mask in masks]
        # xarray wants a fill that fits the signed type, whichever way _Unsigned points.
        fill = fill and _wrapped(fill, np.dtype(f"i{dtype.itemsize}"))
    if dtype.kind == "f":
        masks, fill = [_rounded(mask, dtype) for mask in masks], fill and _rounded(fill, dtype)
        if fill is None or math.isnan(fill):  # JSON has no infinity, but _FillValue can hold one
            fill = next(filter(math.isinf, masks), fill)
    elif fill is not None and not float(fill).is_integer():
        fill = None  # it matches nothing, and xarray would round it
    is_boolean = attrs.get("dtype") == "bool"  # xarray would turn what is masked into True
    if fill is None or is_boolean:
        attrs.pop("_FillValue", None)
    else:
        attrs["_FillValue"] = encode_fill_attribute(fill, stored)
    if usable := [mask for mask in masks if math.isfinite(mask) and not is_boolean]:
        attrs["missing_value"] = usable if isinstance(attrs["missing_value"], list) else usable[0]
    elif masks or attrs.get("missing_value") == []:
        del attrs["missing_value"]

    # xarray computes in the type of the scale, and integers hold no NaN and no fraction.
    whole = stored.kind != "f" and fill is None and not usable
    for name in ("scale_factor", "add_offset"):
        if (value := finite(attrs.get(name))) is not None:
            attrs[name] = value if whole else float(value)
        elif number(attrs.get(name)) is not None:
            del attrs[name]
    return attrs


def _wrapped(value: int | float, dtype: DType) -> int | float:
    """The same bits as an integer of the other sign."""
    least, count = np.iinfo(dtype).min, 256**dtype.itemsize
    fits = -count // 2 <= value < count and float(value).is_integer()
    return (int(value) - least) % count + least if fits else value


def _rounded(value: int | float, dtype: DType) -> int | float:
    with np.errstate(over="ignore"):
        held = float(dtype.type(value))
    return value if held == value else held
