"""Sum up the arrays of a split, which its stores mostly repeat."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from hubzarr.card.overview import ArrayFacts


@dataclass(frozen=True)
class MergedArray:
    """The arrays that lie at one path in their stores."""

    first: ArrayFacts
    shape: tuple[int | None, ...]  # None where they differ
    stores: int
    files: int
    bytes: int


def merge_arrays(arrays: Iterable[ArrayFacts]) -> list[MergedArray]:
    groups = defaultdict(list)
    for array in arrays:
        groups[array.path, len(array.shape)].append(array)
    return [
        MergedArray(
            group[0],
            tuple(
                lengths[0] if len(set(lengths)) == 1 else None
                for lengths in zip(*(array.shape for array in group), strict=True)
            ),
            stores=len(group),
            files=sum(len(array.file_sizes) for array in group),
            bytes=sum(sum(array.file_sizes) for array in group),
        )
        for group in groups.values()
    ]
