"""Fit stores into the Hub's limits, by growing shards or zipping small arrays. Pure."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hubzarr import limits
from hubzarr.arrays.grid import Shape
from hubzarr.errors import DataError
from hubzarr.packing.shapes import Footprint, choose_counts
from hubzarr.paths import ancestors, parent
from hubzarr.text import format_size, natural_key

_ZIP_MEMBERS = 20_000
_MOST_DOUBLINGS = 40


@dataclass(frozen=True)
class Outline:
    """What the layout needs to know of a store."""

    label: str
    groups: Sequence[str]
    arrays: Mapping[str, Footprint]
    side_files: Mapping[str, int]
    may_zip: bool = True

    def crowded(self, leaves: Sequence[str]) -> str | None:
        """A folder that these nodes and files would fill past the Hub's limit."""
        paths = {path for leaf in leaves for path in (leaf, *ancestors(leaf)) if path}
        entries = Counter(map(parent, paths)).most_common(1)
        return next(
            (folder for folder, count in entries if count + 2 > limits.FOLDER_ENTRIES), None
        )

    @property
    def leaves(self) -> list[str]:
        return [*self.groups, *self.arrays, *self.side_files]


@dataclass(frozen=True)
class Layout:
    counts: Mapping[str, Shape]
    zips: Sequence[Sequence[str]]  # the arrays and side files in each
    unzipped: Sequence[str]  # the arrays that stay plain
    files: int
    why_zipped: str | None = None

    @property
    def is_one_zip(self) -> bool:
        return len(self.zips) == 1 and not self.unzipped


def fit(stores: Sequence[Outline], shard_size: int, budget: int) -> list[Layout]:
    """Lay out stores in at most ``budget`` files, with shards as near ``shard_size`` as can be."""
    fewest = sum(
        len(store.leaves) + 1 + sum(array.count > 0 for array in store.arrays.values())
        for store in stores
    )
    crowded = [store.crowded(store.leaves) for store in stores]
    reasons = [
        None
        if folder is None
        else f"{folder or 'its root'} would hold over {limits.FOLDER_ENTRIES:,} entries"
        for folder in crowded
    ]
    too_many = f"it would take {fewest:,} plain files, and there is room for {max(budget, 0):,}"
    attempts = [reasons] * (fewest <= budget or any(reasons)) + [[r or too_many for r in reasons]]
    problem = ""
    for zipping in attempts:
        last: list[Layout] = []
        for doubling in range(_MOST_DOUBLINGS):
            layouts = [
                _lay_out(s, shard_size, 2**doubling, why)
                for s, why in zip(stores, zipping, strict=True)
            ]
            if not (problem := _problem(stores, layouts, budget)):
                return layouts
            hopeless = fewest > budget and not all(zipping)
            if hopeless or _is_final(stores, layouts, last, shard_size * 2**doubling):
                break
            last = layouts
    raise DataError(f"Nothing was sent, because no layout fits the Hub's limits: {problem}")


def _is_final(
    stores: Sequence[Outline], layouts: list[Layout], last: list[Layout], size: int
) -> bool:
    """Whether growing further cannot help."""
    largest = max(
        sum(a.stored_bytes for a in s.arrays.values()) + sum(s.side_files.values()) for s in stores
    )
    return all(layout.is_one_zip for layout in layouts) or (layouts == last and size > 8 * largest)


def _problem(stores: Sequence[Outline], layouts: Sequence[Layout], budget: int) -> str:
    for store, layout in zip(stores, layouts, strict=True):
        for path, size in store.side_files.items():
            if size > limits.FILE_BYTES:
                return (
                    f"{store.label}/{path} is over {format_size(limits.FILE_BYTES)}. Move it away."
                )
        folder = store.crowded(layout.unzipped if layout.zips else store.leaves)
        for path in layout.unzipped:
            array, counts = store.arrays[path], layout.counts[path]
            if (
                array.widest_folder(counts) > limits.FOLDER_ENTRIES
                or array.shard_bytes(counts) > limits.FILE_BYTES
            ):
                folder = f"{path}/c"
        if folder is not None or len(layout.zips) > limits.FOLDER_ENTRIES:
            return (
                f"in {store.label}, the folder {folder or '/'} would pass "
                f"{limits.FOLDER_ENTRIES:,} "
                "entries. Split the store, and upload the parts under their own names."
            )
    files = sum(layout.files for layout in layouts)
    if files > budget:
        return (
            f"it takes {files:,} files, and --max-files leaves room for {max(budget, 0):,}. "
            f"Raise --max-files by {files - budget:,} or more, or use several repos."
        )
    return ""


def _lay_out(store: Outline, shard_size: int, growth: int, why_zipped: str | None) -> Layout:
    counts = {
        path: choose_counts(array, shard_size, growth) for path, array in store.arrays.items()
    }
    files = {path: 1 + array.files(counts[path]) for path, array in store.arrays.items()}
    plain = Layout(
        counts,
        (),
        [*store.arrays],
        sum(files.values()) + len(store.groups) + len(store.side_files) + 1,
    )
    if why_zipped is None or not store.may_zip:
        return plain
    target = min(shard_size * growth, limits.FILE_BYTES // 4)
    sizes = {
        path: array.stored_bytes + (files[path] - 1) * 16 * math.prod(counts[path])
        for path, array in store.arrays.items()
    }
    large = [path for path, size in sizes.items() if size > target // 2]
    small = {path: size for path, size in sizes.items() if size <= target // 2} | dict(
        store.side_files
    )
    zips = _cut(small, files, target)
    folders = {folder for path in large for folder in ancestors(path)}
    record = 0 if len(zips) == 1 and not large else 1
    total = len(zips) + len(folders) + sum(files[path] for path in large) + record
    return plain if "" in large else Layout(counts, zips, large, total, why_zipped)


def _cut(sizes: Mapping[str, int], members: Mapping[str, int], target: int) -> list[list[str]]:
    """Fill zips with whole groups, splitting only a group that would overfill one by itself."""

    def load(path: str) -> float:
        rounded = 2 ** max(sizes[path] - 1, 1).bit_length()  # so that the cuts seldom move
        return max(0.75 * rounded / target, members.get(path, 1) / _ZIP_MEMBERS)

    zips: list[list[str]] = [[]]
    used = 0.0
    for _, siblings in itertools.groupby(
        sorted(sizes, key=lambda p: (natural_key(parent(p)), natural_key(p))), parent
    ):
        group = list(siblings)
        for unit in [group] if sum(map(load, group)) <= 1 else [[path] for path in group]:
            weight = sum(map(load, unit))
            if zips[-1] and used + weight > 1:
                zips.append([])
                used = 0
            zips[-1] += unit
            used += weight
    return zips
