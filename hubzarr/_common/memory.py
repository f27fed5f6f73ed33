"""Refuse at once what could never be held, rather than fill the memory with the first part."""

import os
import sys

from hubzarr._common.text import format_size
from hubzarr.errors import DataError

_MACHINE_BYTES = (
    2**40 if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
)


class TooLargeError(DataError, MemoryError):
    """A result would not fit the machine: read it in parts."""


def require_memory(size: float, what: str, way_out: str = "Read it in parts") -> None:
    if size > _MACHINE_BYTES:
        raise TooLargeError(
            f"{what} would take {format_size(size)}, past the limit of this machine's "
            f"{format_size(_MACHINE_BYTES)} of memory. {way_out}."
        )
