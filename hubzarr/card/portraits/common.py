"""What all portraits use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hubzarr._common.text import clip, listed
from hubzarr.card.figures import Figure
from hubzarr.card.spelling import format_value

MAX_STORES = 8  # of which one fact reads an array: each upload pays for that again


class Fact(NamedTuple):
    """One line of plain text."""

    label: str
    text: str


Findings = Iterator[Fact | Figure]


def some_of(items: Sequence[object], most: int = 8) -> str:
    return listed(items, most, lambda item: clip(format_value(item), 64)) if items else ""
