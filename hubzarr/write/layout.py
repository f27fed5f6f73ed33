"""Fit stores into the Hub's limits, by growing shards or zipping small arrays. Pure."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hubzarr import limits
from hubzarr._common.paths import ancestors, parent
from hubzarr._common.text import format_size, natural_key
from hubzarr.arrays.grid import Shape
from hubzarr.errors import DataError
from hubzarr.write.shapes import Footprint, choose_counts, table_bytes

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

    @property
    def leaves(self) -> list[str]:
        return [*self.groups, *self.arrays, *self.side_files]

    @property
    def stored_bytes(self) -> int:
        arrays = sum(array.stored_bytes for array in self.arrays.values())
        return arrays + sum(self.side_files.values())

    @property
    def fewest_plain_files(self) -> int:
        """With one shard for each array that has chunks, and one file for the store's record."""
        return len(self.leaves) + sum(array.count > 0 for array in self.arrays.values()) + 1


@dataclass(frozen=True)
class Layout:
    """How many chunks each shard of a store holds, and which arrays go into zips."""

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
    fewest = sum(store.fewest_plain_files for store in stores)
    must_zip = [_crowding(store.leaves) for store in stores]
    too_many = f"it would take {fewest:,} plain files, and there is room for {max(budget, 0):,}"
    if fewest <= budget or any(must_zip):
        # Growing shards cannot help while the plain files alone are too many.
        doublings = _MOST_DOUBLINGS if fewest <= budget else 1
        layouts, problem = _grow(stores, must_zip, shard_size, budget, doublings)
        if not problem:
            return layouts
    zip_all = [reason or too_many for reason in must_zip]
    layouts, problem = _grow(stores, zip_all, shard_size, budget, _MOST_DOUBLINGS)
    if problem:
        raise DataError(f"Nothing was sent, because no layout fits the Hub's limits: {problem}")
    return layouts


def _crowding(leaves: Sequence[str]) -> str | None:
    """Say which folder these nodes and files would fill past the Hub's limit, if any."""
    paths = {path for leaf in leaves for path in (leaf, *ancestors(leaf)) if path}
    for folder, entries in Counter(map(parent, paths)).most_common(1):
        if entries + 2 > limits.FOLDER_ENTRIES:  # its zarr.json, and a folder of shards
            return f"{folder or 'its root'} would hold over {limits.FOLDER_ENTRIES:,} entries"
    return None


def _grow(
    stores: Sequence[Outline],
    why_zipped: Sequence[str | None],
    shard_size: int,
    budget: int,
    doublings: int,
) -> tuple[list[Layout], str | None]:
    """Double shards and zips until they fit or that stops helping; return what is still wrong."""
    largest = max(store.stored_bytes for store in stores)
    layouts: list[Layout] = []
    for growth in (2**doubling for doubling in range(doublings)):
        pairs = zip(stores, why_zipped, strict=True)
        last, layouts = layouts, [_lay_out(store, shard_size, growth, why) for store, why in pairs]
        problem = next(filter(None, map(_past_a_limit, stores, layouts)), None)
        problem = problem or _over_budget(layouts, budget)
        settled = layouts == last and shard_size * growth > 8 * largest
        if not problem or settled or all(layout.is_one_zip for layout in layouts):
            break
    return layouts, problem


def _past_a_limit(store: Outline, layout: Layout) -> str | None:
    too_large = f"over {format_size(limits.FILE_BYTES)}"
    too_full = f"over {limits.FOLDER_ENTRIES:,} entries"
    for path, size in store.side_files.items():
        if size > limits.FILE_BYTES:
            return f"{store.label}/{path} is {too_large}. Move it away."
    cause = _crowding(layout.unzipped if layout.zips else store.leaves)
    if len(layout.zips) > limits.FOLDER_ENTRIES:
        cause = f"the folder of zips would hold {too_full}"
    for path in layout.unzipped:
        array, counts = store.arrays[path], layout.counts[path]
        if array.widest_folder(counts) > limits.FOLDER_ENTRIES:
            cause = f"a folder of {path or 'the array'} would hold {too_full}"
        elif array.shard_bytes(counts) > limits.FILE_BYTES:
            cause = f"a shard of {path or 'the array'} would be {too_large}"
    return cause and (
        f"in {store.label}, {cause}. Split the store, and upload the parts under their own names."
    )


def _over_budget(layouts: Sequence[Layout], budget: int) -> str | None:
    if (files := sum(layout.files for layout in layouts)) <= budget:
        return None
    return (
        f"it takes {files:,} files, and --max-files leaves room for {max(budget, 0):,}. "
        f"Raise --max-files by {files - budget:,} or more, or use several repos."
    )


def _lay_out(store: Outline, shard_size: int, growth: int, why_zipped: str | None) -> Layout:
    counts, files, sizes = {}, {}, {}
    for path, array in store.arrays.items():
        counts[path] = choose_counts(array, shard_size, growth)
        shards = array.files(counts[path])
        files[path] = 1 + shards
        sizes[path] = array.stored_bytes + shards * table_bytes(counts[path])
    target = min(shard_size * growth, limits.FILE_BYTES // 4)
    large = [path for path, size in sizes.items() if size > target // 2]
    if why_zipped is None or not store.may_zip or "" in large:
        total = sum(files.values()) + len(store.groups) + len(store.side_files) + 1
        return Layout(counts, (), [*store.arrays], total)

    small = {path: size for path, size in sizes.items() if size <= target // 2}
    zips = _cut({**small, **store.side_files}, files, target)
    groups = {folder for path in large for folder in ancestors(path)}
    record = 0 if len(zips) == 1 and not large else 1  # a lone zip has it as its comment
    total = len(zips) + len(groups) + sum(files[path] for path in large) + record
    return Layout(counts, zips, large, total, why_zipped)


def _cut(sizes: Mapping[str, int], members: Mapping[str, int], target: int) -> list[list[str]]:
    """Fill zips with whole groups, splitting only a group that would overfill one by itself."""

    def load(path: str) -> float:
        rounded = 2 ** max(sizes[path] - 1, 1).bit_length()  # so that the cuts seldom move
        return max(0.75 * rounded / target, members.get(path, 1) / _ZIP_MEMBERS)

    paths = sorted(sizes, key=lambda path: (natural_key(parent(path)), natural_key(path)))
    zips: list[list[str]] = [[]]
    used = 0.0
    for _, siblings in itertools.groupby(paths, parent):
        group = list(siblings)
        for unit in [group] if sum(map(load, group)) <= 1 else [[path] for path in group]:
            weight = sum(map(load, unit))
            if zips[-1] and used + weight > 1:
                zips.append([])
                used = 0
            zips[-1] += unit
            used += weight
    return zips
