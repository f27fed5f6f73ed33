"""Dates as people spell them, in units and as keys."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")
NUMPY_CALENDAR = "proleptic_gregorian"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WRITTEN_MONTH = re.compile(  # "1 January 1990", "01-JAN-1990" or "Jan 1, 1990"
    rf"^(?:(\d\d?)[ -])?({'|'.join(_MONTHS)})[a-z]*[ -](?:(\d\d?),? )?(\d{{4}})", re.IGNORECASE
)
_YEAR_LAST = re.compile(r"^(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_WITHOUT_SEPARATORS = re.compile(r"^(\d{4})(\d\d)(\d\d)(?:(\d{4}|\d{6})|(?!\d))(?!\d)")
_DATE = re.compile(
    r"""
    (?P<year> [+-]?\d{4,5} | [+-]?\d{1,3}(?=-\d\d?-\d) )
    (?: (?P<separator>[-/.]) (?P<month>\d\d?) (?: (?P=separator) (?P<day>\d\d?)
        (?: (?:\s+|[T_])
            (?P<hour> [01]\d | 2[0-4] | \d(?!\d) )
            (?: :? (?P<minute> [0-5]\d | \d(?!\d) )
                (?: :? (?P<second> [0-5]\d | \d(?!\d) ) (?: \. (?P<part>\d*) )? )? )?
            (?: \s* (?P<half>[AP]M) )?
        )?
    )? )?
    \s* (?P<utc> Z | UTC | GMT )?
    (?(day) (?: \s* (?P<sign> [+-] | (?<=\s)(?=\d\d?:|0+$) )
        (?P<zone_h>[01]?\d) (?: :? (?P<zone_m>[0-5]\d) )? )? )
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_INDEXED_DATE = re.compile(
    r"(?P<year>[+-]?\d{4}(?=\d{4})|[+-]?\d+)(?:[-/]?(?P<month>\d\d?)(?:[-/]?(?P<day>\d\d?))?)?"
    r"(?:[ T]+(?P<hour>\d\d?)(?::?(?P<minute>\d\d?)(?::?(?P<second>\d\d?)(?:\.(?P<part>\d*))?)?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-]|(?<= ))(?P<zone_h>\d\d?):?(?P<zone_m>\d\d)?)?"
)


def _in_figures(text: str) -> str:
    def rewrite(written: re.Match[str]) -> str:
        day_before, month, day_after, year = written.groups()
        day = day_before or day_after
        return f"{year}-{_MONTHS.index(month.lower()) + 1:02}" + (f"-{day}" if day else "")

    return _WRITTEN_MONTH.sub(rewrite, text.strip())


def _match(text: str) -> re.Match[str] | None:
    text = _in_figures(text)
    if written := _YEAR_LAST.match(text):
        month, day = sorted((int(written[1]), int(written[3])))
        if month != day <= 12:
            return None  # either could be the month
        text = f"{written[4]}-{month}-{day}{text[written.end() :]}"
    elif written := _WITHOUT_SEPARATORS.match(text):
        clock = f"T{written[4]}" if written[4] else ""
        text = "-".join(written.group(1, 2, 3)) + clock + text[written.end() :]
    return _DATE.fullmatch(text)


@dataclass(frozen=True)
class Date:
    """A date as written, in no calendar yet."""

    fields: tuple[int, ...]  # year to second
    nanoseconds: int  # to add: the fraction of a second, less the time zone
    precision: int  # how many of the fields were written; 7 with a fraction

    @classmethod
    def parse(cls, text: str) -> "Date | None":
        """Return None unless the text can mean only one date."""
        return cls._of(match) if (match := _match(text)) else None

    @classmethod
    def parse_epoch(cls, text: str) -> "Date | None":
        """As ``parse``, but None also for the spellings that pandas takes for another time."""
        if (
            not (match := _match(text))
            or match["hour"] == "24"
            or (match["half"] and match["zone_h"])
        ):
            return None
        zoned = int(match["zone_h"] or 0) or int(match["zone_m"] or 0)
        if zoned and (match["utc"] or not match["sign"] or not match["minute"]):
            return None
        if int(match["year"]) < 100 and not text.startswith(match["year"]):
            return None
        lone_digit = len(match["hour"] or "") == 1 and not (match["minute"] or match["half"])
        if (lone_digit and match["hour"] != "0") or (
            match["separator"] == "." and not match["day"]
        ):
            return None
        return cls._of(match)

    @classmethod
    def parse_indexed(cls, text: str) -> "Date | None":
        """As the index format reads an epoch, which for any odd spelling is a guess."""
        return cls._of(match) if (match := _INDEXED_DATE.fullmatch(_in_figures(text))) else None

    @classmethod
    def _of(cls, match: re.Match[str]) -> "Date":
        written = match.group("year", "month", "day", "hour", "minute", "second")
        fields = [int(w or d) for w, d in zip(written, (1, 1, 1, 0, 0, 0), strict=True)]
        if half := match.groupdict().get("half"):
            fields[3] = fields[3] % 12 + 12 * (half.upper() == "PM" or fields[3] > 12)
        zone = (60 * int(match["zone_h"] or 0) + int(match["zone_m"] or 0)) * 60 * 10**9
        part = int((match["part"] or "").ljust(9, "0")[:9])
        precision = sum(field is not None for field in (*written, match["part"]))
        return cls(tuple(fields), part + (zone if match["sign"] == "-" else -zone), precision)

    def isoformat(self) -> str:
        seconds, part = divmod(self.nanoseconds, 10**9)
        hours, minutes = divmod(abs(seconds) // 60, 60)
        return (
            "{:04}-{:02}-{:02} {:02}:{:02}:{:02}".format(*self.fields)
            + (f".{part:09}" if part else "")
            + (f"{'-' if seconds > 0 else '+'}{hours:02}:{minutes:02}" if seconds else "")
        )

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
        if calendar == NUMPY_CALENDAR or (calendar in GREGORIAN and self.fields[0] > 1582):
            year, month, day, hour, minute, second = self.fields
            days = int(np.datetime64(f"{year:04}-{month:02}-{day:02}", "D").astype(np.int64))
            return (((days * 24 + hour) * 60 + minute) * 60 + second) * 10**9 + self.nanoseconds
        whole = Date(self.fields, 0, self.precision).in_calendar(calendar)
        return instant(whole) + self.nanoseconds


def instant(date: Any) -> int:
    """Nanoseconds from 1970-01-01 to a cftime date, in its own calendar."""
    epoch = date.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return int((date - epoch) // timedelta(microseconds=1)) * 1000
