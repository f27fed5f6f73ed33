"""What all portraits use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hubzarr._common.text import clip
from hubzarr.card.figures import Figure

MAX_STORES = 8  # of which one fact reads an array: each upload pays for that again


class Fact(NamedTuple):
    """One line of plain text."""

    label: str
    text: str


Findings = Iterator[Fact | Figure]


def some_of(items: Sequence[object], most: int = 8) -> str:
    """Join the first items, and count the rest."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    texts = (i.decode(errors="replace") if isinstance(i, bytes) else str(i) for i in items[:most])
    return ", ".join(clip(text, 60) for text in texts) + rest
