"""A value that a user names, as the number that ``Ordinals`` would give it."""

import datetime
import math
import numbers
import re
from typing import Any

import numpy as np

from hubzarr.arrays import times
from hubzarr.arrays.dates import Date
from hubzarr.arrays.dtypes import DType

_DURATION = re.compile(r"\s*([+-]?\d+(?:\.\d*)?)\s*([a-zA-Z]+)\s*")


def number(label: Any, dtype: DType) -> float:
    if isinstance(label, bool | np.bool_ | np.timedelta64) or not isinstance(label, numbers.Number):
        raise ValueError("it is not a number")
    # A float32 coordinate holds 0.1 as float32 rounds it.
    with np.errstate(over="ignore"):
        number: float = np.array(label, dtype if dtype.kind == "f" else None).item()
    if math.isnan(number):
        raise ValueError("it is not a number")
    return number


def instant(label: Any, calendar: str, upper: bool) -> int:
    text = label if isinstance(label, str) else getattr(label, "isoformat", label.__str__)()
    date = Date.parse(text) if not isinstance(label, numbers.Number) else None
    if date is None:
        raise ValueError("it is not a date, or could be more than one")
    start = date.since_1970(calendar)
    if not upper or not isinstance(label, str) or date.precision == 7:
        return start
    # As in xarray, "2020-01" as an end includes the whole month.
    year, month = date.fields[:2]
    if date.precision > 2:
        unit = ("days", "hours", "minutes", "seconds")[date.precision - 3]
        return start + times.NANOSECONDS[unit] - 1
    following = (year + 1, 1) if date.precision == 1 or month == 12 else (year, month + 1)
    return Date((*following, 1, 0, 0, 0), 0, 6).since_1970(calendar) - 1


def nanoseconds(duration: Any) -> int:
    if isinstance(duration, str) and (match := _DURATION.fullmatch(duration)):
        if step := times.step_of(match[2]):
            return round(float(match[1]) * step)
    elif isinstance(duration, datetime.timedelta):
        finer: int = getattr(duration, "nanoseconds", 0)  # pandas has them
        return duration // datetime.timedelta(microseconds=1) * 1000 + finer
    elif isinstance(duration, np.timedelta64) and not np.isnat(duration):
        tick = np.ones((), duration.dtype).astype("m8[ns]")
        return int(duration.astype(np.int64)) * int(tick.astype(np.int64))
    raise ValueError("it is not a duration such as '6h' or numpy.timedelta64(6, 'h')")
