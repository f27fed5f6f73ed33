"""What all portraits use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hubzarr._common.text import clip
from hubzarr.card.figures import Figure
from hubzarr.card.spelling import format_value

MAX_STORES = 8  # of which one fact reads an array: each upload pays for that again


class Fact(NamedTuple):
    """One line of plain text."""

    label: str
    text: str


Findings = Iterator[Fact | Figure]


def some_of(items: Sequence[object], most: int = 8) -> str:
    """Join the first items, and count the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(clip(format_value(item), 64) for item in items[:most]) + rest
