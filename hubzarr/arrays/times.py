"""CF times: numbers with units such as "hours since 2020-01-01", to dates and back."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from hubzarr._common.jsonio import Json
from hubzarr.arrays.dates import GREGORIAN, Date, instant
from hubzarr.arrays.dtypes import Array

NANOSECONDS = {
    "days": 86_400 * 10**9,
    "hours": 3_600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_SHORT_UNITS = {
    "d": "days",
    **dict.fromkeys(("h", "hr", "hrs"), "hours"),
    **dict.fromkeys(("min", "mins"), "minutes"),
    **dict.fromkeys(("s", "sec", "secs"), "seconds"),
    **dict.fromkeys(("ms", "msec", "msecs", "millisec", "millisecs"), "milliseconds"),
    **dict.fromkeys(("microsec", "microsecs"), "microseconds"),
}
_CALENDAR_UNITS = {  # in days; only these calendars have them all of one length
    ("months", "360_day"): 30,
    ("common_years", "noleap"): 365,
    ("common_years", "365_day"): 365,
}
_NAT = np.iinfo(np.int64).min
_NUMPY_UNITS: tuple[Any, ...] = ("W", "D", "h", "m", "s", "ms", "us", "ns")
_UNITS = re.compile(r"\s*(\w+)\s+since\s+(.+)")
_PLAIN_EPOCH = re.compile(
    r"""
    (?: \d{4} | \d{1,3}(?!.*\d{4}) )  # xarray pads a short year only if no four digits follow
    (?: -\d\d? ){0,2}
    (?: [\sT] (?: \d\d?:\d\d?(?::\d\d?(?:\.0*)?)? | \d\d?:\d\d:\d\d\.\d+ )
        \s? (?: Z | UTC | [+-]\d\d:?\d\d )? )?
    """,
    re.VERBOSE,
)


def step_of(unit: str) -> int | None:
    """The nanoseconds in a unit such as "h" or "Days"."""
    name = unit.lower()
    return NANOSECONDS.get(_SHORT_UNITS.get(name, name.removesuffix("s") + "s"))


def left_as_numbers(name: str, units: object) -> str:
    return f"{name} is left as numbers: its units, {units!r}, give no exact dates."


def plain_units(attrs: Json) -> Json:
    """Units to replace those whose epoch is certain, but spelt so that xarray may misread it."""
    match = _UNITS.fullmatch(str(attrs.get("units")).strip())
    if not match or _PLAIN_EPOCH.fullmatch(match[2]):
        return {}
    dates = TimeUnits.of_attributes(attrs, 2)
    return {"units": f"{match[1]} since {dates.origin.isoformat()}"} if dates else {}


@dataclass(frozen=True)
class TimeUnits:
    """A step of time, counted from a date in a calendar."""

    text: str
    calendar: str
    step: int  # nanoseconds
    origin: Date

    @classmethod
    def parse(cls, units: object, calendar: object = None) -> "TimeUnits | None":
        """Read units as the index has them; None unless they are valid units of dates."""
        match = _UNITS.fullmatch(units) if isinstance(units, str) else None
        if not match or not (origin := Date.parse_indexed(match[2])):
            return None
        name, calendar = match[1].lower(), str(calendar or "standard").lower()
        days = _CALENDAR_UNITS.get((name.removesuffix("s") + "s", calendar), 0)
        if not (step := step_of(name) or days * NANOSECONDS["days"]):
            return None
        try:
            origin.since_1970(calendar)
        except (OverflowError, ValueError):
            return None
        return cls(match[0], calendar, step, origin)

    @classmethod
    def of_attributes(cls, attrs: Json, format_version: int) -> "TimeUnits | None":
        """From version 2 on, None also if the epoch is in doubt, or xarray would take another."""
        units, calendar = attrs.get("units"), attrs.get("calendar")
        as_written = cls.parse(units, calendar)
        if format_version == 1 or not isinstance(units, str):
            return as_written
        if not (match := _UNITS.fullmatch(units.strip())) or not (
            epoch := Date.parse_epoch(match[2])
        ):
            return None
        dates = cls.parse(f"{match[1]} since {epoch.isoformat()}", calendar)
        if dates is None or dates._is_misread_by_cftime(match[1], match[2]):
            return None
        return as_written if as_written and as_written.origin == epoch else dates

    def _is_misread_by_cftime(self, unit: str, epoch: str) -> bool:
        """xarray leaves to cftime what pandas cannot do, and cftime skips what it cannot parse."""
        year, spelt_out = self.origin.fields[0], unit.lower().removesuffix("s") + "s" in NANOSECONDS
        if self.gregorian and 1677 < year < 2262 and spelt_out:
            return False
        if year == 0 and self.calendar in ("standard", "gregorian", "julian"):
            return True  # these have no such year
        import cftime

        try:
            theirs = cftime.num2date(0, f"days since {epoch}", self.calendar)
        except (OverflowError, TypeError, ValueError):
            return False
        return bool(abs(instant(theirs) - self.origin.since_1970(self.calendar)) > 1000)

    @property
    def is_certain(self) -> bool:
        """False for an epoch that version 1 of the index has guessed."""
        return self.of_attributes({"units": self.text, "calendar": self.calendar}, 2) == self

    @property
    def gregorian(self) -> bool:
        return self.calendar in GREGORIAN

    def to_datetime64(self, numbers: Array, missing: Array) -> Array:
        """Raise ``OverflowError`` outside the years 1678 to 2262."""
        origin = self.origin.since_1970(self.calendar)
        return ticks(numbers, missing, self.step, origin).view("M8[ns]")

    def to_cftime(self, numbers: Array, missing: Array) -> Array:
        import cftime

        origin = self.origin.in_calendar(self.calendar)
        dates = np.full(numbers.shape, None, object)
        present = numbers[~missing].astype(np.float64 if numbers.dtype.kind == "f" else np.int64)
        name = next((name for name, step in NANOSECONDS.items() if step == self.step), None)
        if name is None:
            name, present = "days", present * (self.step // NANOSECONDS["days"])
        elif name == "nanoseconds":
            name, present = "microseconds", present // 1000
        if present.size:
            units = f"{name} since {origin.replace(microsecond=0)}"
            found = cftime.num2date(present, units, self.calendar)
            fraction = timedelta(microseconds=origin.microsecond)
            dates[~missing] = found + fraction if fraction else found
        return dates


def ticks(numbers: Array, missing: Array, step: int, origin: int = 0) -> Array:
    """``origin + numbers * step`` as int64, with the bits of NaT where ``missing``."""
    result = np.full(numbers.shape, _NAT, np.int64)
    present = numbers[~missing]
    if not present.size:
        return result
    if not np.isfinite(present).all():
        raise OverflowError("a time is infinite")
    for end in (present.min(), present.max()):
        if not _NAT < origin + int(end) * step < -_NAT - step:
            raise OverflowError("a time does not fit 64 bits")
    if present.dtype.kind == "f":
        scaled = present.astype(np.float64) * step
        if np.abs(scaled).max() < 2**63:
            present, step = scaled.astype(np.int64), 1  # rounds as xarray does
        else:
            whole = np.floor(present)
            part = np.round((present - whole) * step / 1000).astype(np.int64) * 1000
            result[~missing] = ticks(whole.astype(np.int64), whole != whole, step, origin) + part
            return result
    # The sum fits, as was just checked, so terms that wrap around still give the right one.
    wrapped = present.astype(np.int64).view(np.uint64) * np.uint64(step) + np.uint64(origin % 2**64)
    result[~missing] = wrapped.view(np.int64)
    return result


@dataclass(frozen=True)
class Ordinals:
    """Dates, durations or numbers as plain numbers that sort and subtract."""

    numbers: Array
    missing: Array
    tick: int | None  # nanoseconds in one step; None if these are no times

    @classmethod
    def of(cls, values: Array) -> "Ordinals | None":
        """Return None for values with no such order: text, records."""
        if values.dtype.kind in "iuf":
            masked, numbers = np.ma.getmaskarray(values), np.ma.getdata(values)
            return cls(numbers, masked | ~np.isfinite(numbers), None)
        if values.dtype.kind in "Mm":
            unit: Any = np.datetime_data(values.dtype)[0]
            unit = {"Y": "D", "M": "D"}.get(unit, unit if unit in _NUMPY_UNITS else "ns")
            numbers = values.astype(f"{values.dtype.kind}8[{unit}]").view(np.int64)
            return cls(
                numbers, numbers == _NAT, int(np.timedelta64(1, unit).astype("m8[ns]").item())
            )
        present = [date for date in values.tolist() if date is not None]
        if values.dtype.kind != "O" or not present or not hasattr(present[0], "calendar"):
            return None
        missing = np.array([date is None for date in values.tolist()])
        numbers = np.zeros(len(values), np.int64)
        numbers[~missing] = [instant(date) // 1000 for date in present]
        return cls(numbers, missing, 1000)

    def extent(self) -> tuple[float, float] | None:
        """The least and the greatest value, if none is missing; times in ns from 1970."""
        if not self.numbers.size or self.missing.any():
            return None
        scale = self.tick or 1
        return self.numbers.min().item() * scale, self.numbers.max().item() * scale
