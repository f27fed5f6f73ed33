"""Dates, durations and other single values, as people write them."""

from typing import Any

import numpy as np

from hubzarr._common.text import format_number
from hubzarr.arrays.times import NANOSECONDS


def format_value(value: Any) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):
        unit, _ = np.datetime_data(value.dtype)
        if np.isnat(value) or unit == "generic":
            return "NaT" if np.isnat(value) else str(value.view(np.int64))
        if isinstance(value, np.datetime64):
            return format_date(value.astype("M8[s]") if unit in ("h", "m") else value)
        if unit not in ("Y", "M", "as"):  # which NumPy cannot divide by a microsecond
            step = np.ones((), np.int64).astype(value.dtype) / np.timedelta64(1, "us")
            return format_duration(float(value.view(np.int64) * step))  # as floats never overflow
    if isinstance(value, float | np.floating):
        return format_number(float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def format_date(date: Any) -> str:
    """Without the zeros at its end."""
    day, _, clock = str(date).replace("T", " ").partition(" ")
    clock = clock.rstrip("0").rstrip(".") if "." in clock else clock
    return f"{day} {clock.removesuffix(':00')}".removesuffix("00:00").strip() if clock else day


def format_duration(microseconds: float) -> str:
    counts = {unit: abs(microseconds) * 1000 / size for unit, size in NANOSECONDS.items()}
    whole = (unit for unit, count in counts.items() if 1 <= count < 1000 and count.is_integer())
    unit = next(whole, None) or next((u for u, count in counts.items() if count >= 1), "seconds")
    number = "-" * (microseconds < 0) + format_number(counts[unit])
    return f"{number} {unit.removesuffix('s') if counts[unit] == 1 else unit}"


def format_share(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    percent = f"{100 * part / max(whole, 1):.1f}".removesuffix(".0")
    if 0 < part < whole:
        percent = {"0": "<0.1", "100": ">99.9"}.get(percent, percent)
    return f"{percent}%"
