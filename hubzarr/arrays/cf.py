"""CF encodings (masks, scales, times, text), read from attributes and applied as xarray does."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr._common.memory import Allocate, cast
from hubzarr.arrays import cf_attributes, times
from hubzarr.arrays.cf_attributes import fill_attribute, finite, number
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.spec import ArraySpec
from hubzarr.arrays.times import TimeUnits


@dataclass(frozen=True)
class Coding:
    """How stored numbers and bytes become values. The fields are those of the index."""

    decoded: str  # the dtype of the values; "|O" for cftime dates and for text
    view: str | None = None  # the stored bits are really of this integer type
    mask: tuple[int | float | str, ...] = ()  # stored values that mean "missing"
    scale: float | None = None
    offset: float | None = None
    units: str | None = None  # of dates or durations
    calendar: str | None = None
    characters: int | None = None  # the length of a last axis along which they make up strings
    text: str | None = None  # the encoding of bytes that are text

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

    def strings(self, stored: Array) -> Array:
        """The stored values, with characters joined."""
        if not self.characters:
            return stored
        return np.ascontiguousarray(stored).view(f"S{self.characters}")[..., 0]

    def decode(
        self, stored: Array, dtype: DType | None = None, empty: Allocate = np.empty
    ) -> Array:
        """Decode ``stored``, which may be overwritten. ``dtype`` may ask for cftime dates."""
        if stored.dtype.kind in "SUO":
            return self._decode_text(self.strings(stored))
        decoded = np.dtype(self.decoded)
        values = stored.view(self.view) if self.view else stored
        missing = self.missing(values) if self.mask else None
        if self.scale is not None or self.offset is not None:
            values = cast(values, decoded if decoded.kind in "fc" else np.dtype(np.float64), empty)
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        if self.units is not None:
            return self._decode_times(values, missing, decoded if dtype is None else dtype)
        values = cast(values, decoded, empty)
        if missing is not None:
            np.copyto(values, np.nan, where=missing)
        return values

    def _decode_text(self, strings: Array) -> Array:
        if not self.text and not self.mask:
            return strings
        items = strings.ravel().tolist()
        if self.text:
            items = [item.decode(self.text) for item in items]
        if self.mask:
            missing = {*self.mask, *(str(m).encode("latin-1", "replace") for m in self.mask)}
            items = [None if item in missing else item for item in items]
        return np.fromiter(items, object, len(items)).reshape(strings.shape)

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


def coding_of(
    spec: ArraySpec, format_version: int, inherited: Json | None = None, strings: bool = False
) -> Coding | None:
    """The coding that an array's attributes describe; None if values are stored as they are.

    ``strings`` says that its last axis runs along strings. The dtype of times also depends on
    their values: see ``fitted``.
    """
    if format_version > 1:
        spec = cf_attributes.restated_spec(spec)
        if spec.dtype.kind in "SUO":
            return _of_text(spec, strings)
    attrs, dtype = {**(inherited or {}), **spec.attrs}, spec.dtype
    if dtype.kind not in "iufc":
        return None
    if attrs.get("dtype") == "bool":
        return Coding("|b1")
    dtype = cf_attributes.viewed(dtype, attrs)
    scale, offset = (finite(attrs.get(name)) for name in ("scale_factor", "add_offset"))
    mask = _mask(spec, attrs, dtype)
    coding = Coding(dtype.str, dtype.str if dtype != spec.dtype else None, mask, scale, offset)

    units, duration = attrs.get("units"), str(attrs.get("dtype"))
    if dtype.kind != "c" and (dates := TimeUnits.of_attributes(attrs, format_version)):
        decoded = "<M8[ns]" if dates.gregorian else "|O"
        return replace(coding, decoded=decoded, units=dates.text, calendar=dates.calendar)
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


def _of_text(spec: ArraySpec, strings: bool) -> Coding | None:
    characters = spec.shape[-1] if strings else None
    text = cf_attributes.text_encoding(spec)
    # Empty text, which is zarr's default fill, says by itself that it is missing.
    mask = tuple(filter(None, cf_attributes.text_masks(spec)))
    if text or mask:
        return Coding("|O", mask=mask, characters=characters, text=text)
    return Coding(f"|S{characters}", characters=characters) if characters else None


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


def _mask(spec: ArraySpec, attrs: Json, dtype: DType) -> tuple[int | float | str, ...]:
    values = [number(value) for value in cf_attributes.missing_values(attrs)]
    fill = fill_attribute(spec)
    if isinstance(fill, int | float) and math.isfinite(fill) and dtype != spec.dtype:
        fill = np.array(int(fill)).astype(spec.dtype).view(dtype).item()
    elif isinstance(fill, complex):
        fill = None if fill.imag else fill.real
    usable = [v for v in (*values, fill) if isinstance(v, int | float) and not math.isnan(v)]
    # The index is strict JSON, which has no infinity.
    return tuple(dict.fromkeys(v if math.isfinite(v) else str(v) for v in usable))
