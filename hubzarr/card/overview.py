"""What the card, the preview and the page show, beyond what the index says outright."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any

from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, join
from hubzarr._common.text import format_range
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, Ints, dtype_name
from hubzarr.arrays.keeping import packages
from hubzarr.arrays.spec import ArraySpec, parse_spec
from hubzarr.arrays.summaries import Summary
from hubzarr.card.spreading import Cost
from hubzarr.errors import DataError, HubError, HubzarrError, warn
from hubzarr.indexing.conventions import anemoi
from hubzarr.indexing.conventions.common import decoded_values
from hubzarr.indexing.model import Entry, Index, Split
from hubzarr.indexing.ranges import offered
from hubzarr.indexing.recipes import ColumnType, Image
from hubzarr.indexing.snapshot import Snapshot
from hubzarr.indexing.statistics.ledger import PAGE_BYTES
from hubzarr.read.dataset import Dataset
from hubzarr.read.kept_statistics import kept_statistics
from hubzarr.read.query import Query
from hubzarr.read.table import Table
from hubzarr.storage.repo import Repo
from hubzarr.stores.reading import Readable
from hubzarr.stores.store import Store

_PREVIEW_MEMORY = 512 * 10**6
_SMALL_BYTES = 5 * 10**6
_LEDGER_BYTES = 32 * 10**6  # for long lists of labels, or to leave out the genes that a join drops
_READERS = 8

Lengths = tuple[int | str | None, ...]
"""With a range, such as "16 to 32", where stores or images differ."""


class Overview:
    """The splits of a repo, and ways to read a little of them."""

    def __init__(
        self, repo: Repo, index: Index, open_store: Callable[[Entry], Store[Readable]]
    ) -> None:
        self.repo_id = repo.label if repo.remote else None
        self.is_on_web = repo.remote and repo.git_like
        for_main = repo.revision == "main" or str(repo.revision).startswith("refs/pr/")
        self.revision = None if for_main else repo.revision  # a pull request's card gets merged
        self.is_current = True  # or the statistics would describe what the stores once were
        self.root = repo.uri if repo.remote else "."
        self.splits, self.stored = offered(index), index.splits  # ranges share their stores
        self.several_configs = len({split.config for split in index.splits}) > 1
        self._label, self._open_store, self._tables = repo.label, open_store, Memo[Table]()
        self._values, self._statistics = Memo[Array | None](), Memo[dict[str, Summary]]()

    @classmethod
    def for_reader(cls, snapshot: Snapshot, index: Index) -> "Overview":
        """Unlike a writer, a reader has to ask whether the stores are still as indexed."""
        overview = cls(snapshot.repo, index, snapshot.open)
        overview.revision = None if snapshot.repo.revision == "main" else snapshot.repo.revision

        def check(entry: Entry) -> None:
            snapshot.open(entry)
            snapshot.require_current(entry)

        try:
            entries = index.stores()
            kept = gather(lambda entry: entry.statistics.get(), entries, _READERS)
            snapshot.check_together(measured := [*compress(entries, kept)])
            gather(check, measured, _READERS)
        except DataError as error:
            overview.is_current = False
            warn(f"The statistics are left out. {error}")
        return overview

    @property
    def example(self) -> Split:
        """The split that stands for them all."""
        return next((split for split in self.splits if split.name == "train"), self.splits[0])

    def _table(self, split: Split) -> Table:
        key = split.key, split.digest  # a range may have the name of the split that it divides
        return self._tables.get(key, lambda: Table(self._label, split, self._open_store))

    def batch(self, split: Split, names: Sequence[str], rows: Ints) -> Mapping[str, Any]:
        """Read some rows of some columns, as one batch of ``hubzarr.load``."""
        query = Query.of(self._table(split), names, _PREVIEW_MEMORY)
        batch: Mapping[str, Any] = Dataset(query)[rows]
        return batch

    def statistics(self, split: Split, names: Sequence[str]) -> dict[str, Summary]:
        """Those that are kept of these columns. They have channels where that costs little."""

        def merge() -> dict[str, Summary]:
            table, wanted, size = self._table(split), names, 0
            with suppress(DataError):
                kept = filter(None, (store.statistics.get() for store in split.stores()))
                size = sum(item.size for each in kept for item in each.account["along"])
            if size > _LEDGER_BYTES and split.choices.join == "inner":
                wanted = [n for n in names if not table.alignment.axes(table.first.entry, n)]
            along = wanted if size <= _SMALL_BYTES and split.convention != "anndata" else []
            if not along and min(size, split.store_count * PAGE_BYTES) <= _LEDGER_BYTES:
                along = [n for n in wanted if table.schema[n].encoding == "categorical"]
            return kept_statistics(table, wanted, along) or {}

        key = split.key, split.digest, *names
        return self._statistics.get(key, merge) if self.is_current else {}

    def values(self, store: Entry, name: str, most_bytes: int = _SMALL_BYTES) -> Array | None:
        """A whole column or static array of one store; None if it is large or unreadable."""
        recipe = store.schema.columns.get(name) or store.schema.static.get(name)
        if recipe is None or recipe.array is None:
            return None
        if _spec(store, recipe.array).nbytes > most_bytes:
            return None

        def read() -> Array | None:
            try:
                return decoded_values(self._open_store(store), recipe)
            except HubError:
                raise
            except HubzarrError:
                return None

        return self._values.get((store.key, name), read)

    def labels(self, split: Split, name: str, dim: str) -> Array | None:
        """Those of a column's dimension. An upload has the last store at hand, so that is asked."""
        columns = split.columns.get()
        store = next((s for s in reversed(split.stores()) if name in s.schema.columns), None)
        if store is None:
            return None
        joined = self._table(split).alignment.axes(store, name)
        if axis := joined.get(columns[name].dims.index(dim)):
            return split.labels.get()[axis]
        path = coordinate_of(store, name, dim)
        # In a join by position, each store may have its own.
        return self.values(store, path) if path and path not in columns else None


def coordinate_of(store: Entry, name: str, dim: str) -> str | None:
    """The static array that labels a column's dimension. Each group may have its own."""
    static = store.schema.static
    paths = (join(group, dim) for group in ancestors(name))
    return next((path for path in paths if path in static and static[path].dims == (dim,)), None)


@dataclass(frozen=True)
class ColumnFacts:
    """A column of a split, with what the array behind it in the first store adds."""

    name: str
    kind: ColumnType
    units: str = ""
    description: str = ""
    cost: Cost = field(default_factory=Cost)
    lengths: Lengths = ()  # of images

    @property
    def shape(self) -> Lengths:
        return self.lengths or self.kind.shape


@dataclass(frozen=True)
class ArrayFacts:
    """An array of a store, or the sum of those that lie at one path in several stores."""

    store: Entry
    path: str  # within the store; "" for a root array
    spec: ArraySpec
    column: str | None  # that it is a part of
    rows: int | None  # None if it has no row axis
    shape: Lengths
    chunks: Lengths
    shards: Lengths | None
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
        row_bytes = math.prod(length or 0 for length in kind.shape) * kind.dtype.itemsize
        if kind.encoding == "image":  # lazy, and paid for when it is drawn
            return ColumnFacts(name, kind, lengths=_image_lengths(stores, name, kind))
        if recipe and recipe.encoding == "csr":
            data, indices = (_spec(store, recipe.paths[role]) for role in ("data", "indices"))
            rows = store.rows * min(data.chunks[0], data.shape[0]) // max(data.shape[0], 1)
            cost = Cost(max(rows, 1), data.chunk_bytes + indices.chunk_bytes, row_bytes)
            return ColumnFacts(name, kind, cost=cost)
        if recipe is None or recipe.array is None:
            return ColumnFacts(name, kind, cost=Cost(dense_bytes=row_bytes))
        spec = _spec(store, recipe.array)
        units, description = units_and_description(spec)
        if recipe.is_time:  # each store has its own origin of time, and readers get dates anyway
            units = ""
        rows = 1 if recipe.axis is None else spec.chunks[recipe.axis]
        cost = Cost(max(min(rows, store.rows), 1), rows * row_bytes)
        return ColumnFacts(name, kind, units, description, cost)

    return [column(name, kind) for name, kind in islice(split.columns.get().items(), most)]


def _spec(store: Entry, path: str) -> ArraySpec:
    return parse_spec(store.arrays[path].metadata, path)


def images_of(stores: Iterable[Entry], name: str) -> list[tuple[Entry, Image]]:
    """The images of a column, each with its store."""
    recipes = ((store, store.schema.columns.get(name)) for store in stores)
    return [(store, i) for store, recipe in recipes if recipe for i in recipe.images if i]


def root_attributes(store: Entry) -> dict[str, Any]:
    root = store.arrays[""].metadata if "" in store.arrays else store.groups.get("", {})
    return root.get("attributes") or {}


def variables_of(split: Split) -> list[str]:
    """The names along the first axis of anemoi's ``data``, unless a join may have moved them."""
    store = split.stores()[-1]
    names = root_attributes(store).get("variables")
    is_plain = anemoi.recognises(store.schema) and split.choices.join == "exact"
    return [*map(str, names)] if is_plain and isinstance(names, list) else []


def _image_lengths(stores: Sequence[Entry], name: str, kind: ColumnType) -> Lengths:
    found = defaultdict(set)
    for store, image in images_of(stores, name):
        shape = store.arrays[image.levels[0]].metadata["shape"]
        for dim, length in zip(image.dims, shape, strict=True):
            found[dim].add(length)
    return tuple(
        format_range(min(found[dim]), max(found[dim])) if found[dim] else length
        for dim, length in zip(kind.dims, kind.shape, strict=True)
    )


def arrays_of(split: Split) -> list[ArrayFacts]:
    arrays = []
    for store in split.stores():
        recipes = store.schema.columns.values()
        counts = dict.fromkeys([*store.schema.axes(), *(r.array for r in recipes)], store.rows)
        counts |= {path: 1 for r in recipes for image in r.images if image for path in image.levels}
        owners = {path: name for name, r in store.schema.columns.items() for path in r.arrays}
        owners = {p: name for p, name in owners.items() if p not in store.schema.static}
        for path, array in store.arrays.items():
            spec, sizes = _spec(store, path), [piece.blob.size for piece in array.pieces().values()]
            lengths = spec.shape, spec.chunks
            place, words = (owners.get(path), counts.get(path)), units_and_description(spec)
            arrays.append(
                ArrayFacts(store, path, spec, *place, *lengths, spec.shards, sizes, *words)
            )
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

    def ranges(shapes: Iterable[Sequence[int]]) -> Lengths:
        return tuple(format_range(min(own), max(own)) for own in zip(*shapes, strict=True))

    def merge(group: list[ArrayFacts]) -> ArrayFacts:
        specs = [array.spec for array in group]
        return replace(
            group[0],
            shape=ranges(spec.shape for spec in specs),
            chunks=ranges(spec.chunks for spec in specs),
            shards=ranges(spec.shards for spec in specs if spec.shards) or None,
            file_sizes=[size for array in group for size in array.file_sizes],
        )

    return [merge(group) for group in groups.values()]


def zarr_format(store: Entry) -> int:
    root = store.groups.get("") or next((array.metadata for array in store.arrays.values()), {})
    return int(root.get("zarr_format", 3))


def units_and_description(spec: ArraySpec) -> tuple[str, str]:
    names = ("long_name", "description", "standard_name", "title")
    description = next(filter(None, map(spec.attrs.get, names)), "")
    return str(spec.attrs.get("units") or ""), str(description)
