"""What the card, the preview and the page show, beyond what the index says outright."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from hubzarr.arrays.dtypes import dtype_name
from hubzarr.arrays.keeping import packages
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.indexing.model import Entry, Index, Split
from hubzarr.indexing.ranges import offered
from hubzarr.indexing.recipes import ColumnType
from hubzarr.read.dataset import Dataset
from hubzarr.read.query import Query
from hubzarr.read.table import Table
from hubzarr.storage.repo import Repo
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PREVIEW_MEMORY = 512 * 10**6


class Overview:
    """The splits of a repo, and a way to read their first rows."""

    def __init__(
        self, repo: Repo, index: Index, open_store: Callable[[Entry], Store[Readable]]
    ) -> None:
        self.repo_id = repo.label if repo.remote else None
        self.splits, self.stored = offered(index), index.splits  # ranges share their stores
        self.several_configs = len({split.config for split in index.splits}) > 1
        self._tables = {(s.config, s.name): Table(repo.label, s, open_store) for s in self.splits}

    def head(self, split: Split, names: Sequence[str], count: int) -> Mapping[str, Any]:
        """Read the first rows of some columns, as one batch of ``hubzarr.load``."""
        query = Query.of(self._tables[split.config, split.name], names, _PREVIEW_MEMORY)
        batch: Mapping[str, Any] = Dataset(query)[:count]
        return batch


@dataclass(frozen=True)
class ColumnFacts:
    """A column of a split, with what the array behind it in the first store adds."""

    name: str
    kind: ColumnType
    units: str = ""
    description: str = ""
    chunk_rows: int = 1  # reading one row downloads and decodes this many


@dataclass(frozen=True)
class ArrayFacts:
    """An array of a store, or the sum of those that lie at one path in several stores."""

    store: Entry
    path: str  # within the store; "" for a root array
    spec: ArraySpec
    rows: int | None  # None for a static array
    shape: tuple[int | None, ...]  # None where the stores differ
    file_sizes: list[int]  # of each shard, or each chunk if unsharded
    units: str
    description: str

    @property
    def dtype(self) -> str:
        return dtype_name(self.spec.dtype)


def first_columns(split: Split, most: int) -> list[ColumnFacts]:
    stores = split.stores()

    def column(name: str, kind: ColumnType) -> ColumnFacts:
        having = (store for store in stores if name in store.schema.columns)
        store = next(having, stores[0]) if split.choices.join == "outer" else stores[0]
        recipe = store.schema.columns.get(name)
        if recipe is None or recipe.array is None:
            return ColumnFacts(name, kind)
        spec = parse_spec(store.arrays[recipe.array].metadata, recipe.array)
        units, description = _labels(spec)
        if recipe.is_time:  # each store has its own origin of time, and readers get dates anyway
            units = ""
        chunk_rows = 1 if recipe.axis is None else spec.chunks[recipe.axis]
        return ColumnFacts(name, kind, units, description, chunk_rows)

    return [column(name, kind) for name, kind in islice(split.columns.get().items(), most)]


def arrays_of(split: Split) -> list[ArrayFacts]:
    arrays = []
    for store in split.stores():
        with_rows = {*store.schema.axes(), *(r.array for r in store.schema.columns.values())}
        for path, array in store.arrays.items():
            spec, rows = parse_spec(array.metadata, path), store.rows if path in with_rows else None
            sizes = [piece.blob.size for piece in array.pieces().values()]
            arrays.append(ArrayFacts(store, path, spec, rows, spec.shape, sizes, *_labels(spec)))
    return arrays


def codec_packages(splits: Iterable[Split]) -> dict[str, list[str]]:
    """The packages that readers need besides zarr, each with the arrays that need it."""
    needed: dict[str, dict[str, None]] = defaultdict(dict)
    for store in (store for split in splits for store in split.stores()):
        for path, array in store.arrays.items():
            for package in packages(parse_spec(array.metadata, path).codec).values():
                needed[package][path or "/"] = None
    return {package: [*paths] for package, paths in sorted(needed.items())}


def merge_arrays(arrays: Iterable[ArrayFacts]) -> list[ArrayFacts]:
    """Sum up the arrays of a split, which its stores mostly repeat."""
    groups = defaultdict(list)
    for array in arrays:
        groups[array.path, len(array.shape)].append(array)

    def merge(group: list[ArrayFacts]) -> ArrayFacts:
        axes = zip(*(array.shape for array in group), strict=True)
        shape = tuple(lengths[0] if len(set(lengths)) == 1 else None for lengths in axes)
        sizes = [size for array in group for size in array.file_sizes]
        return replace(group[0], shape=shape, file_sizes=sizes)

    return [merge(group) for group in groups.values()]


def zarr_format(store: Entry) -> int:
    root = store.groups.get("") or next((array.metadata for array in store.arrays.values()), {})
    return int(root.get("zarr_format", 3))


def _labels(spec: ArraySpec) -> tuple[str, str]:
    """An array's units and its description."""
    names = ("long_name", "description", "standard_name", "title")
    description = next(filter(None, map(spec.attrs.get, names)), "")
    return str(spec.attrs.get("units") or ""), str(description)
