"""Data types and fill values, between Zarr's JSON and NumPy."""

import base64
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from hubzarr import limits
from hubzarr._common.text import format_size

Array = npt.NDArray[Any]
Ints = npt.NDArray[np.int64]
DType = np.dtype[Any]

# Variable-length values are held in object arrays; the dtype's metadata says of what.
TEXT: DType = np.dtype(object, metadata={"of": "string"})
BLOBS: DType = np.dtype(object, metadata={"of": "bytes"})

_NUMBERS = {"bool", "float16", "float32", "float64", "complex64", "complex128"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_SIZED = {"null_terminated_bytes": "S", "fixed_length_utf32": "U", "raw_bytes": "V"}
_TIMES = {"numpy.datetime64": "M", "numpy.timedelta64": "m"}
_TEXT_CODECS = {"json2", "json", "msgpack2", "msgpack", "categorize"}
_MOST_SUBARRAY_FIELDS = 256


class Unsupported(ValueError):
    """Valid metadata that asks for something we cannot or will not decode."""


def holds_bytes(dtype: DType) -> bool:
    return dtype.metadata is not None and dtype.metadata.get("of") == "bytes"


def bounded(dtype: DType) -> DType:
    if dtype.itemsize > limits.VALUE_BYTES:
        raise Unsupported(
            f"one value takes {format_size(dtype.itemsize)}, past the limit of "
            f"{format_size(limits.VALUE_BYTES)}. Rewrite it with a narrower data type"
        )
    return dtype


def from_numpy_json(form: Any) -> DType:
    """Parse the notation of Zarr v2: a NumPy type string, or a list of fields."""
    if isinstance(form, str):
        return np.dtype(form)
    fields = [(name, from_numpy_json(kind), *map(tuple, shape)) for name, kind, *shape in form]
    return np.dtype(fields)


def to_numpy_json(dtype: DType) -> Any:
    if dtype.names is None:
        return dtype.str
    fields = [(name, dtype[name]) for name in dtype.names]
    return [[n, to_numpy_json(f.base), *([list(f.shape)] if f.shape else [])] for n, f in fields]


def from_v2(form: Any, codec_ids: list[str]) -> DType:
    dtype = from_numpy_json(form)
    first = codec_ids[0] if codec_ids else "none"
    if first in ("vlen-utf8", "vlen-bytes") and dtype.kind in "OSU":  # some writers say "S0"
        return TEXT if first == "vlen-utf8" else BLOBS
    if not dtype.hasobject:
        return dtype
    if dtype.names is None and first in _TEXT_CODECS:
        return TEXT
    raise Unsupported(
        f"it holds Python objects (codec {first!r}), which Zarr v3 cannot express. "
        "Rewrite it as strings, bytes or numbers"
    )


def from_v3(form: Any) -> DType:
    name, config = (
        (form, {}) if isinstance(form, str) else (form["name"], form.get("configuration"))
    )
    if name in _NUMBERS:
        return np.dtype(name)
    if name == "string":
        return TEXT
    if name in ("bytes", "variable_length_bytes"):
        return BLOBS
    if name in _SIZED:
        kind = _SIZED[name]
        return np.dtype(f"{kind}{config['length_bytes'] // (4 if kind == 'U' else 1)}")
    if name in _TIMES:
        unit = "" if config["unit"] == "generic" else f"[{config['scale_factor']}{config['unit']}]"
        return np.dtype(f"{_TIMES[name]}8{unit}")
    if name in ("struct", "structured"):
        pairs = [
            (f["name"], f["data_type"]) if isinstance(f, dict) else f for f in config["fields"]
        ]
        dtype = np.dtype([(field, from_v3(kind)) for field, kind in pairs])
        if not dtype.hasobject:
            return dtype
    if name[:1] == "r" and name[1:].isdigit():
        return np.dtype(f"V{int(name[1:]) // 8}")
    raise Unsupported(f"its data type {name!r} is unknown. Rewrite it with a standard data type")


def to_v3(dtype: DType) -> Any:
    if dtype.names is not None:
        if _count_fields(dtype) > limits.RECORD_FIELDS:
            raise Unsupported(
                f"its records are past the limit of {limits.RECORD_FIELDS:,} fields. Store its "
                "subarrays as arrays of their own"
            )
        # zarr 3.1 fails on a whole group that holds the newer name, "struct".
        flat = without_subarrays(dtype)
        fields = [[name, to_v3(flat[name])] for name in flat.names or ()]
        return {"name": "structured", "configuration": {"fields": fields}}
    if dtype.kind == "O":
        return "variable_length_bytes" if holds_bytes(dtype) else "string"
    for name, kind in _SIZED.items():
        if dtype.kind == kind:
            return {"name": name, "configuration": {"length_bytes": dtype.itemsize}}
    for name, kind in _TIMES.items():
        if dtype.kind == kind:
            unit, scale = np.datetime_data(dtype)
            return {"name": name, "configuration": {"unit": unit, "scale_factor": scale}}
    if dtype.name not in _NUMBERS:
        raise Unsupported(f"Zarr v3 has no data type for {dtype}. Cast it to a standard one")
    return dtype.name


def _count_fields(dtype: DType) -> int:
    """How many fields there are at all depths, once subarrays are spelled out."""
    if dtype.names is None:
        return 1
    parts = ((math.prod(dtype[name].shape), dtype[name].base) for name in dtype.names)
    return sum(1 if n > _MOST_SUBARRAY_FIELDS else n * _count_fields(base) for n, base in parts)


def without_subarrays(dtype: DType) -> DType:
    """The same bytes, with a field for each element of a subarray field: v3 has no subarrays."""
    if dtype.names is None:
        return dtype
    fields: list[tuple[str, DType]] = []
    for name in dtype.names:
        field = dtype[name]
        base = without_subarrays(field.base)
        if not field.shape:
            fields.append((name, base))
        elif np.prod(field.shape) > _MOST_SUBARRAY_FIELDS:
            fields.append((name, np.dtype(f"V{field.itemsize}")))
        else:
            fields += [
                (f"{name}{list(at)}".replace(" ", ""), base) for at in np.ndindex(field.shape)
            ]
    return np.dtype(fields)


def native(dtype: DType) -> DType:
    return dtype if dtype.kind == "O" else dtype.newbyteorder("=")


def fill_from_json(value: Any, dtype: DType) -> Array:
    """Return a fill value as a 0-d array. ``dtype`` has the byte order of the stored data."""
    bounded(dtype)
    try:
        return _fill(value, dtype).astype(native(dtype)).reshape(())
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"its fill value {value!r} is no {dtype_name(dtype)}") from None


def _fill(value: Any, dtype: DType) -> Array:
    fill = np.zeros((), dtype)
    if dtype.kind == "O":
        text = value if isinstance(value, str) else ""  # zarr 2 writes 0 for "no fill"
        fill[()] = _bytes_from_json(value) if holds_bytes(dtype) else text
    elif value is None:
        if dtype.kind in "Mm":
            fill[()] = "NaT"
    elif dtype.kind in "Mm":
        ticks = np.iinfo(np.int64).min if value == "NaT" else value
        fill = np.array(ticks, np.int64).view(native(dtype))
    elif dtype.kind == "f":
        fill = _float_from_json(value, native(dtype))
    elif dtype.kind == "c":
        parts = value if isinstance(value, list) else [value, 0]
        half = np.dtype(f"f{dtype.itemsize // 2}")
        fill = np.stack([_float_from_json(part, half) for part in parts]).view(native(dtype))
    elif dtype.names is not None and isinstance(value, dict):
        for name in dtype.names:
            fill[name] = fill_from_json(value[name], dtype[name])
    elif dtype.kind in "SV":
        fill = np.frombuffer(_bytes_from_json(value).ljust(dtype.itemsize, b"\0"), dtype, count=1)
    elif dtype.kind == "U":
        fill[()] = value if isinstance(value, str) else ""
    elif isinstance(value, float) and not value.is_integer():
        raise ValueError(value)
    else:
        fill[()] = value
    return fill


def _bytes_from_json(value: Any) -> bytes:
    if not isinstance(value, str):
        return bytes(value) if isinstance(value, list) else b""
    try:
        return base64.b64decode(value)
    except ValueError:  # zarr wrote plain text before it took to base64
        return value.encode()


def _float_from_json(value: Any, dtype: DType) -> Array:
    if isinstance(value, str) and value.startswith("0x"):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        return np.array(float(value), dtype)


def fill_to_v3(fill: Array, dtype: DType) -> Any:
    if dtype.kind == "f":
        return _float_to_json(fill)
    if dtype.kind == "c":
        return [_float_to_json(fill.real), _float_to_json(fill.imag)]
    if dtype.kind in "Mm":
        return int(fill.view(np.int64))
    if dtype.kind == "V":
        return base64.b64encode(fill.tobytes()).decode()
    value = fill.item()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _float_to_json(value: Array) -> float | str:
    if np.isfinite(value):
        return float(value)
    if np.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if value.tobytes() == np.array(np.nan, value.dtype).tobytes():
        return "NaN"
    return f"0x{int(value.view(f'u{value.itemsize}')):0{2 * value.itemsize}x}"  # keeps the payload


def item_bytes(dtype: DType) -> int:
    """What an element costs in memory; a guess for variable-length values."""
    return 64 if dtype.kind == "O" else max(dtype.itemsize, 1)


def dtype_name(dtype: DType) -> str:
    """A short name, also for a record of 90 fields."""
    if dtype.names is not None:
        return f"struct ({len(dtype.names)} fields)"
    return "object" if dtype.hasobject else str(dtype)
