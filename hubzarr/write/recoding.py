"""Express one array's values in another's dtype and CF encoding, exactly or not at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hubzarr.arrays import times
from hubzarr.arrays.cf import Coding
from hubzarr.arrays.cf_attributes import holds_bytes
from hubzarr.arrays.comparing import differing, lost
from hubzarr.arrays.dtypes import Array, DType
from hubzarr.arrays.times import Ordinals


class InexactError(ValueError):
    """A value that the target cannot hold exactly."""


@dataclass(frozen=True)
class Recode:
    """Turns values stored under one coding into the same values stored under another."""

    source: Coding | None
    target: Coding | None
    dtype: DType  # that the target stores

    def __call__(self, stored: Array) -> Array:
        if has_characters(self.source, self.target):
            raise InexactError("of its strings")  # a chunk may hold only a part of each
        flat = stored.reshape(-1).copy()
        wanted = np.dtype(self.target.decoded) if self.target and self.target.units else None
        if (
            self.source
            and flat.dtype.kind not in "SUO"
            and wanted is None
            and self.source.scale is None
            and self.source.offset is None
        ):
            # A mask makes floats of integers, but what is stored must keep all its digits.
            whole = flat.view(self.source.view or flat.dtype)
            rounded = lost(whole, np.dtype(self.source.decoded)) & ~self.source.missing(whole)
            if rounded.any():
                raise InexactError(whole[rounded][0])
        try:
            values = self.source.decode(flat, wanted) if self.source else flat
            with np.errstate(all="ignore"):
                encoded = self._encode(values)
                wrong = self.misses(values, encoded)
        except OverflowError:
            raise InexactError("a time out of its range") from None
        except UnicodeError as error:
            raise InexactError(f"({error})") from None
        if wrong.any():
            raise InexactError(values[wrong][0])
        return encoded.reshape(stored.shape)

    def _encode(self, values: Array) -> Array:
        target = self.target
        if target is None:
            return values.astype(self.dtype)
        if self.dtype.kind in "SUO":
            return _as_strings(values, target, self.dtype)
        if target.units:
            missing, numbers = _in_units(
                values, target, whole=self.dtype.kind != "f" and not target.scale
            )
        else:
            missing, numbers = np.isnan(values), values
        if target.scale is not None or target.offset is not None:
            numbers = (numbers.astype(np.float64) - (target.offset or 0)) / (target.scale or 1)
        if self.dtype.kind in "iu" and numbers.dtype.kind == "f":
            numbers = np.rint(np.where(missing, 0, numbers))
        encoded = numbers.astype(target.view or self.dtype)
        if missing.any() and target.mask:
            encoded[missing] = np.array(
                float(m) if isinstance(m := target.mask[-1], str) else m
            ).astype(encoded.dtype)
        elif missing.any() and (self.dtype.kind == "f" or self.dtype == np.int64):
            encoded[missing] = np.nan if self.dtype.kind == "f" else np.iinfo(np.int64).min
        return encoded.view(self.dtype)

    def misses(self, values: Array, encoded: Array) -> Array:
        """Where what the target stores does not stand for the source's decoded values."""
        back = self.target.decode(encoded.copy()) if self.target else encoded
        wrong = differing(values, back)
        if values.dtype.kind != "f" or back.dtype.kind != "f":
            return wrong
        wrong &= (values != back) & ~(np.isnan(values) & np.isnan(back))
        if self.target and (self.target.scale or self.target.offset):
            # Two ways of scaling agree only up to the rounding of their own arithmetic.
            size = (
                np.abs(values)
                + abs(self.target.offset or 0)
                + abs((self.source and self.source.offset) or 0)
            )
            rounding = 4 * np.finfo(np.float64).eps * size
            wrong &= ~(np.abs(values - back) < rounding)  # which is never so for infinity
            wrong &= back.astype(values.dtype) != values
            if values.dtype == np.float32:  # in which xarray scales a file's values
                wrong &= replace(self.target, decoded="<f4").decode(encoded.copy()) != values
        return wrong


def has_characters(*codings: Coding | None) -> bool:
    return any(coding and coding.characters for coding in codings)


def respelled(stored: Array, source: Coding | None, target: Coding | None, dtype: DType) -> Array:
    """``Recode`` for whole strings, which either side may spell along an axis of characters.

    A ``dtype`` of no width takes the one that the strings need.
    """
    strings = source.strings(stored) if source else stored
    width = target and target.characters
    before, after = (coding and replace(coding, characters=None) for coding in (source, target))
    if not width or not dtype.itemsize:
        return Recode(before, after, dtype)(strings)
    return Recode(before, after, np.dtype(f"S{width}"))(strings)[..., None].view(dtype)


def _as_strings(values: Array, coding: Coding, dtype: DType) -> Array:
    missing = str(coding.mask[-1]) if coding.mask else ""
    items = [missing if item is None else item for item in values.tolist()]
    if holds_bytes(dtype):
        items = [i.encode(coding.text or "latin-1") if isinstance(i, str) else i for i in items]
    return np.array(items, dtype)


def _since_origin(values: Array, coding: Coding) -> tuple[Array, Array]:
    """Which times are missing, and their nanoseconds as Python integers, lest they overflow."""
    ordinals = Ordinals.of(values)
    if ordinals is None:
        return np.ones(len(values), bool), np.zeros(len(values), object)
    dates = coding.dates
    origin = dates.origin.since_1970(dates.calendar) if dates else 0
    nanoseconds = ordinals.numbers.astype(object) * ordinals.tick - origin
    return ordinals.missing, np.where(ordinals.missing, 0, nanoseconds)


def _step(coding: Coding) -> int:
    return coding.dates.step if coding.dates else times.NANOSECONDS[str(coding.units)]


def _in_units(values: Array, coding: Coding, whole: bool) -> tuple[Array, Array]:
    missing, nanoseconds = _since_origin(values, coding)
    if whole:
        return missing, (nanoseconds // _step(coding)).astype(np.int64)
    return missing, (nanoseconds / _step(coding)).astype(np.float64)


def finer_units(coding: Coding, arrays: Sequence[Array]) -> str:
    """The coarsest units, from the same origin, in which all of these times are whole numbers."""
    common = math.gcd(
        _step(coding), *(n for a in arrays for n in _since_origin(a.reshape(-1), coding)[1])
    )
    unit = next(name for name, step in times.NANOSECONDS.items() if common % step == 0)
    return f"{unit} {str(coding.units).split(None, 1)[1]}" if coding.dates else unit
