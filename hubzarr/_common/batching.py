"""Cut a sequence into batches of a bounded size."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def batches(sized: Iterable[tuple[T, int]], limit: int, most_items: int = 0) -> list[list[T]]:
    """An item that is past ``limit`` by itself gets a batch of its own."""
    found: list[list[T]] = []
    total = 0
    for item, size in sized:
        if not found or total + size > limit or len(found[-1]) == most_items:
            found.append([])
            total = 0
        found[-1].append(item)
        total += size
    return found
