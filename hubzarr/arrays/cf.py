"""CF encodings (masks, scales, times), read from attributes and applied as xarray does."""

import base64
import math
import struct
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays import times
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import TimeUnits


def fill_attribute(spec: ArraySpec) -> Any:
    """The value that xarray takes as ``_FillValue``: an attribute in v3, the fill in v2."""
    if spec.zarr_format == 2 and spec.document.get("fill_value") is not None:
        return spec.fill.item() if spec.dtype.kind in "iufcbSUO" else None
    value = spec.attrs.get("_FillValue")
    if spec.dtype.kind == "c" and isinstance(value, list) and len(value) == 2:
        return complex(*(_number(part) or 0 for part in value))
    if spec.dtype.kind in "iuf":
        return _number(value[0] if isinstance(value, list) and value else value)
    return value


def encode_fill_attribute(value: Any, dtype: DType) -> Any:
    """``_FillValue`` as xarray writes it in v3."""
    if dtype.kind == "f":
        return base64.b64encode(struct.pack("<d", value)).decode()
    if dtype.kind == "c":
        return [encode_fill_attribute(part, np.dtype(float)) for part in (value.real, value.imag)]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _number(value: Any) -> int | float | None:
    if isinstance(value, list) and len(value) == 1:
        return _number(value[0])
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    try:
        return float(value)
    except ValueError:
        try:
            return float(struct.unpack("<d", base64.b64decode(value))[0])
        except (ValueError, struct.error):
            return None


@dataclass(frozen=True)
class Coding:
    """How stored numbers become values. The fields are those of the index."""

    decoded: str  # the dtype of the values; "|O" for cftime dates
    view: str | None = None  # the stored bits are really of this integer type
    mask: tuple[int | float | str, ...] = ()  # stored numbers that mean "missing"
    scale: float | None = None
    offset: float | None = None
    units: str | None = None  # of dates or durations
    calendar: str | None = None

    @classmethod
    def from_json(cls, fields: Json) -> "Coding":
        return cls(**{**fields, "mask": tuple(fields.get("mask", ()))})

    def to_json(self) -> Json:
        fields = {**asdict(self), "mask": list(self.mask) or None}
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def dates(self) -> TimeUnits | None:
        return TimeUnits.parse(self.units, self.calendar)

    def missing(self, stored: Array) -> Array:
        missing = np.zeros(stored.shape, bool)
        with np.errstate(over="ignore"):
            for value in self.mask:
                missing |= stored == (float(value) if isinstance(value, str) else value)
        return missing

    def decode(self, stored: Array, dtype: DType | None = None) -> Array:
        """Decode ``stored``, which may be overwritten. ``dtype`` may ask for cftime dates."""
        decoded = np.dtype(self.decoded)
        values = stored.view(self.view) if self.view else stored
        missing = self.missing(values) if self.mask else None
        if self.scale is not None or self.offset is not None:
            values = values.astype(decoded if decoded.kind in "fc" else np.float64, copy=False)
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        if self.units is not None:
            return self._decode_times(values, missing, decoded if dtype is None else dtype)
        values = values.astype(decoded, copy=False)
        if missing is not None:
            np.copyto(values, np.nan, where=missing)
        return values

    def _decode_times(self, numbers: Array, masked: Array | None, dtype: DType) -> Array:
        not_a_time = numbers == np.iinfo(np.int64).min if numbers.dtype.kind == "i" else False
        missing = np.asarray(np.isnan(numbers) | not_a_time | (False if masked is None else masked))
        if dates := self.dates:
            convert = dates.to_cftime if dtype.kind == "O" else dates.to_datetime64
            return convert(numbers, missing)
        step = times.NANOSECONDS[str(self.units)]
        tick = int(np.ones((), self.decoded).astype("m8[ns]").item())
        if step % tick:
            return times.ticks(numbers, missing, step).view("m8[ns]").astype(self.decoded)
        return times.ticks(numbers, missing, step // tick).view(self.decoded)


def coding_of(spec: ArraySpec, inherited: Json | None = None) -> Coding | None:
    """The coding that an array's attributes describe; None if values are stored as they are.

    The dtype of times also depends on their values: see ``fitted``.
    """
    attrs, dtype = {**(inherited or {}), **spec.attrs}, spec.dtype
    if dtype.kind not in "iufc":
        return None
    if attrs.get("dtype") == "bool":
        return Coding("|b1")
    wanted = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")), dtype.kind)
    if dtype.kind in "iu" and wanted != dtype.kind:
        dtype = np.dtype(f"{wanted}{dtype.itemsize}")
    scale, offset = (_finite(attrs.get(name)) for name in ("scale_factor", "add_offset"))
    mask = _mask(spec, attrs, dtype)
    coding = Coding(dtype.str, dtype.str if dtype != spec.dtype else None, mask, scale, offset)

    units, duration = attrs.get("units"), str(attrs.get("dtype"))
    if dtype.kind != "c" and (dates := TimeUnits.parse(units, attrs.get("calendar"))):
        decoded = "<M8[ns]" if dates.gregorian else "|O"
        return replace(coding, decoded=decoded, units=units, calendar=dates.calendar)
    if str(units) in times.NANOSECONDS and duration.startswith("timedelta64"):
        unit = duration.removeprefix("timedelta64")
        fine = unit in ("[ms]", "[us]", "[ns]")
        return replace(coding, decoded=f"<m8{unit if fine else '[s]'}", units=units)
    if dtype.kind != "c" and (scale is not None or offset is not None):
        # JSON numbers are doubles, but xarray keeps the width of floats whose fill is NaN.
        keeps_width = dtype.kind == "f" and not mask and fill_attribute(spec) is not None
        return coding if keeps_width else replace(coding, decoded="<f8")
    if mask and dtype.kind in "iu":
        return replace(coding, decoded="<f4" if dtype.itemsize <= 2 else "<f8")
    return None if coding == Coding(spec.dtype.str) else coding


def fitted(coding: Coding, samples: Array) -> Coding:
    """Choose a dtype that holds the stored times: cftime for far dates, or a finer unit."""
    try:
        if coding.dates:
            coding.decode(samples.copy())
            return coding
        exact = replace(coding, decoded="<m8[ns]").decode(samples.copy())
    except OverflowError:
        return replace(coding, decoded="|O") if coding.dates else coding
    dtypes = (np.result_type(coding.decoded, f"m8[{unit}]") for unit in ("s", "ms", "us", "ns"))
    fits = (dtype for dtype in dtypes if np.array_equal(exact.astype(dtype), exact, equal_nan=True))
    return replace(coding, decoded=next(fits).str)


def _finite(value: Any) -> float | None:
    number = _number(value)
    return None if number is None or not math.isfinite(number) else number


def _mask(spec: ArraySpec, attrs: Json, dtype: DType) -> tuple[int | float | str, ...]:
    listed = attrs.get("missing_value")
    values = [_number(value) for value in (listed if isinstance(listed, list) else [listed])]
    fill = fill_attribute(spec)
    if isinstance(fill, int | float) and math.isfinite(fill) and dtype != spec.dtype:
        fill = np.array(int(fill)).astype(spec.dtype).view(dtype).item()
    elif isinstance(fill, complex):
        fill = None if fill.imag else fill.real
    usable = [v for v in (*values, fill) if isinstance(v, int | float) and not math.isnan(v)]
    # The index is strict JSON, which has no infinity.
    return tuple(dict.fromkeys(v if math.isfinite(v) else str(v) for v in usable))
