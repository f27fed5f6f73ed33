"""CF times: numbers with units such as "hours since 2020-01-01", to dates and back."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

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
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WRITTEN_MONTH = re.compile(  # "1 January 1990", "01-JAN-1990" or "Jan 1, 1990"
    rf"^(?:(\d\d?)[ -])?({'|'.join(_MONTHS)})[a-z]*[ -](?:(\d\d?),? )?(\d{{4}})", re.IGNORECASE
)
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")
_NAT = np.iinfo(np.int64).min
_NUMPY_UNITS: tuple[Any, ...] = ("W", "D", "h", "m", "s", "ms", "us", "ns")
_DATE = re.compile(
    r"(?P<year>[+-]?\d{4}(?=\d{4})|[+-]?\d+)(?:[-/]?(?P<month>\d\d?)(?:[-/]?(?P<day>\d\d?))?)?"
    r"(?:[ T]+(?P<hour>\d\d?)(?::?(?P<minute>\d\d?)(?::?(?P<second>\d\d?)(?:\.(?P<part>\d*))?)?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-]|(?<= ))(?P<zone_h>\d\d?):?(?P<zone_m>\d\d)?)?"
)


def step_of(unit: str) -> int | None:
    """The nanoseconds in a unit such as "h" or "Days"."""
    name = unit.lower()
    return NANOSECONDS.get(_SHORT_UNITS.get(name, name.removesuffix("s") + "s"))


def _in_figures(written: re.Match[str]) -> str:
    day_before, month, day_after, year = written.groups()
    day = day_before or day_after
    return f"{year}-{_MONTHS.index(month.lower()) + 1:02}" + (f"-{day}" if day else "")


@dataclass(frozen=True)
class Date:
    """A date as written, in no calendar yet."""

    fields: tuple[int, ...]  # year to second
    nanoseconds: int  # to add: the fraction of a second, less the time zone
    precision: int  # how many of the fields were written; 7 with a fraction

    @classmethod
    def parse(cls, text: str) -> "Date | None":
        if not (match := _DATE.fullmatch(_WRITTEN_MONTH.sub(_in_figures, text.strip()))):
            return None
        written = match.group("year", "month", "day", "hour", "minute", "second")
        fields = tuple(int(w or d) for w, d in zip(written, (1, 1, 1, 0, 0, 0), strict=True))
        zone = (60 * int(match["zone_h"] or 0) + int(match["zone_m"] or 0)) * 60 * 10**9
        part = int((match["part"] or "").ljust(9, "0")[:9])
        precision = sum(field is not None for field in (*written, match["part"]))
        return cls(fields, part + (zone if match["sign"] == "-" else -zone), precision)

    def in_calendar(self, calendar: str) -> Any:
        import cftime

        calendar = "standard" if calendar == "gregorian" else calendar
        kinds = {
            "standard": cftime.DatetimeGregorian,
            "proleptic_gregorian": cftime.DatetimeProlepticGregorian,
            "julian": cftime.DatetimeJulian,
            "360_day": cftime.Datetime360Day,
            **dict.fromkeys(("noleap", "365_day"), cftime.DatetimeNoLeap),
            **dict.fromkeys(("all_leap", "366_day"), cftime.DatetimeAllLeap),
        }
        if calendar not in kinds:
            raise ValueError(f"the calendar {calendar!r} is unknown")
        return kinds[calendar](*self.fields) + timedelta(microseconds=self.nanoseconds // 1000)

    def since_1970(self, calendar: str) -> int:
        """Nanoseconds from 1970-01-01 in the same calendar."""
        if calendar == "proleptic_gregorian" or (calendar in _GREGORIAN and self.fields[0] > 1582):
            year, month, day, hour, minute, second = self.fields
            days = int(np.datetime64(f"{year:04}-{month:02}-{day:02}", "D").astype(np.int64))
            return (((days * 24 + hour) * 60 + minute) * 60 + second) * 10**9 + self.nanoseconds
        whole = Date(self.fields, 0, self.precision).in_calendar(calendar)
        return instant(whole) + self.nanoseconds


def instant(date: Any) -> int:
    """Nanoseconds from 1970-01-01 to a cftime date, in its own calendar."""
    epoch = date.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return int((date - epoch) // timedelta(microseconds=1)) * 1000


@dataclass(frozen=True)
class TimeUnits:
    """A step of time, counted from a date in a calendar."""

    text: str
    calendar: str
    step: int  # nanoseconds
    origin: Date

    @classmethod
    def parse(cls, units: object, calendar: object = None) -> "TimeUnits | None":
        """Return None unless these are valid units of dates."""
        match = re.fullmatch(r"\s*(\w+)\s+since\s+(.+)", units) if isinstance(units, str) else None
        if not match or not (origin := Date.parse(match[2])):
            return None
        name, calendar = match[1].lower(), str(calendar or "standard").lower()
        days = _CALENDAR_UNITS.get((name.removesuffix("s") + "s", calendar), 0)
        if not (step := step_of(name) or days * NANOSECONDS["days"]):
            return None
        try:
            origin.since_1970(calendar)
        except ValueError:
            return None
        return cls(match[0], calendar, step, origin)

    @property
    def gregorian(self) -> bool:
        return self.calendar in _GREGORIAN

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
            dates[~missing] = cftime.num2date(present, f"{name} since {origin}", self.calendar)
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
