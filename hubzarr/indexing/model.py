"""The index in memory. Parts that lie in pages are loaded when they are first asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar, cast

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.memo import Memo
from hubzarr._common.text import natural_key
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.runs import Runs
from hubzarr.indexing.choices import Choices, SplitKey
from hubzarr.indexing.joining import join_columns
from hubzarr.indexing.recipes import ColumnType
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.statistics.accounts import StoreStatistics
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import Blob

T = TypeVar("T")

PAGE_FOLDER = ".hubzarr/pages"
DEFAULT_CONFIG = "default"
DEFAULT_SPLIT = "train"

Extent = tuple[float, float]
Key = tuple[str, str, str]
"""The config, the split and the name of a store."""


class Lazy(Generic[T]):
    """A value that is at hand, or is loaded once."""

    def __init__(
        self, value: T | None = None, load: Callable[[], T] | None = None, paged: bool = False
    ) -> None:
        self.paged = paged  # whether loading it takes a request
        self._value, self._load, self._memo = value, load, Memo[T]()

    def get(self) -> T:
        return self._memo.get(None, self._load) if self._load else cast(T, self._value)


class Piece(NamedTuple):
    """One stored object of an array: a shard, or a chunk if the array has no shards."""

    blob: Blob
    file: File | None  # None for a member of a zip
    rows: tuple[int, int] | None


@dataclass(frozen=True)
class PiecePage:
    """An array's pieces from cell ``first`` to cell ``last``, loaded together."""

    first: int
    last: int
    pieces: Lazy[dict[int, Piece]]


@dataclass(frozen=True)
class ArrayEntry:
    """What the index says of an array: its metadata, and where its pieces lie."""

    metadata: Json
    at_hand: Lazy[dict[int, Piece]]  # by number in the array's grid of files
    pages: Sequence[PiecePage] = ()

    def pieces(self) -> dict[int, Piece]:
        pages = gather(lambda page: page.pieces.get(), self.pages, 16)
        return dict(sorted(item for part in (self.at_hand.get(), *pages) for item in part.items()))


@dataclass(frozen=True)
class Detail:
    """The part of an entry that is needed only to open the store."""

    schema: Schema
    groups: Mapping[str, Json]
    arrays: Mapping[str, ArrayEntry]
    other_files: Sequence[File]  # metadata, zips, side files and the record
    consolidated: bool


@dataclass(frozen=True)
class Entry:
    """What the index says of a store."""

    name: str
    config: str
    split: str
    path: str  # what the store is called in the repo: its folder, or its zip
    folder: str | None  # where its unzipped part lies
    zips: tuple[str, ...]
    root_in_zip: str
    position: int | None  # None for a store that hubzarr did not write
    commit: str | None  # read it there, not where the index was served
    rows: int
    bytes: int
    files: int
    episodes: int
    extent: Extent | None
    digest: str  # of its files
    detail: Lazy[Detail] = field(compare=False, repr=False)
    statistics: Lazy[StoreStatistics | None] = field(
        default_factory=Lazy, compare=False, repr=False
    )

    @property
    def managed(self) -> bool:
        return self.position is not None

    @property
    def key(self) -> Key:
        return self.config, self.split, self.name

    @property
    def schema(self) -> Schema:
        return self.detail.get().schema

    @property
    def groups(self) -> Mapping[str, Json]:
        return self.detail.get().groups

    @property
    def arrays(self) -> Mapping[str, ArrayEntry]:
        return self.detail.get().arrays

    def arrays_of(self, names: Iterable[str]) -> list[str]:
        """The paths of the arrays that those of these columns which it has are read from."""
        columns = self.schema.columns
        return [path for name in names if name in columns for path in columns[name].arrays]

    def all_files(self, paths: Iterable[str] | None = None) -> dict[str, File]:
        """With ``paths``, the shards of other arrays are left out."""
        detail = self.detail.get()
        arrays = (detail.arrays[path] for path in (detail.arrays if paths is None else paths))
        pieces = (piece for array in arrays for piece in array.pieces().values())
        files = [*detail.other_files, *(piece.file for piece in pieces if piece.file)]
        return {file.path: file for file in files}

    def contents(self, name: str) -> str | None:
        """A key that is equal for stores whose column or static array has the same bytes."""
        if (recipe := self.schema.static.get(name) or self.schema.columns.get(name)) is None:
            return None
        facts: list[object] = [recipe]
        for array in (self.arrays[path] for path in recipe.arrays):
            pieces = array.pieces().items()
            hashes = [(c, (p.file and p.file.digest) or p.blob) for c, p in pieces]
            facts += [array.metadata, hashes]
        return repr(facts)


def digest_of_files(files: Iterable[File]) -> str:
    return jsonio.fingerprint(sorted((file.path, file.digest) for file in files))


def digest_of_stores(entries: Iterable[Entry]) -> str:
    return jsonio.fingerprint([entry.digest for entry in entries])


@dataclass(frozen=True)
class StorePage:
    """Consecutive stores, with what a reader needs to know to pass them by."""

    count: int
    rows: int
    episodes: int
    extent: Extent | None
    stores: Lazy[list[Entry]]

    @classmethod
    def of(cls, entries: list[Entry]) -> "StorePage":
        extents = [entry.extent for entry in entries if entry.extent]
        extent = None
        if extents and len(extents) == sum(entry.rows > 0 for entry in entries):
            extent = min(low for low, _ in extents), max(high for _, high in extents)
        rows, episodes = sum(e.rows for e in entries), sum(e.episodes for e in entries)
        return cls(len(entries), rows, episodes, extent, Lazy(entries))


@dataclass(frozen=True)
class Split:
    """Stores that are read one after another, and the columns that they have together."""

    config: str
    name: str
    convention: str
    row_dim: str
    coordinate: str | None
    bytes: int
    files: int
    digest: str
    columns: Lazy[dict[str, ColumnType]]
    pages: Sequence[StorePage]
    _: KW_ONLY
    choices: Choices = field(default_factory=Choices)
    labels: Lazy[dict[str, Array]] = field(default_factory=lambda: Lazy({}))
    """Those of each axis along which the stores are aligned."""
    range_rows: Lazy[dict[str, Runs]] = field(default_factory=lambda: Lazy({}))
    selection: Runs | None = None  # for one of those ranges, its rows among those of its stores

    @classmethod
    def of(cls, config: str, name: str, entries: list[Entry]) -> "Split":
        """The stores are taken to agree."""
        schemas = gather(lambda entry: entry.schema, entries, 8 if len(entries) < 100 else 1)
        first = entries[0].schema
        return cls(
            config=config,
            name=name,
            convention=first.convention,
            row_dim=first.dim,
            coordinate=first.coordinate,
            bytes=sum(entry.bytes for entry in entries),
            files=sum(entry.files for entry in entries),
            digest=digest_of_stores(entries),
            columns=Lazy(join_columns(schemas)),
            pages=[StorePage.of(entries)],
        )

    @property
    def key(self) -> SplitKey:
        return self.config, self.name

    @cached_property
    def rows(self) -> int:
        if self.selection is not None:
            return len(self.selection)
        return sum(page.rows for page in self.pages)

    @property
    def store_count(self) -> int:
        return sum(page.count for page in self.pages)

    def stores(self) -> list[Entry]:
        return [e for page in gather(lambda page: page.stores.get(), self.pages, 16) for e in page]


@dataclass(frozen=True)
class Index:
    """All that is known of a repo's stores, split by split."""

    splits: Sequence[Split] = ()
    pending: Lazy[list[str]] = field(default_factory=lambda: Lazy([]))
    """The paths of stores that an unfinished upload is writing."""

    @classmethod
    def of(
        cls, entries: Iterable[Entry], pending: Iterable[str] = (), order: Iterable[Key] = ()
    ) -> "Index":
        """In each split, the stores in ``order`` come first, and then the rest as uploaded."""
        ranks = {key: rank for rank, key in enumerate(order)}

        def place(entry: Entry) -> tuple[object, ...]:
            return _split_order(entry), ranks.get(entry.key, len(ranks)), upload_order(entry)

        grouped: dict[tuple[str, str], list[Entry]] = {}
        for entry in sorted(entries, key=place):
            grouped.setdefault((entry.config, entry.split), []).append(entry)
        splits = [Split.of(config, name, members) for (config, name), members in grouped.items()]
        return cls(splits, Lazy(sorted(set(pending))))

    def stores(self, config: str | None = None, split: str | None = None) -> list[Entry]:
        """The entries of all stores, or only of those in this config or split."""
        splits = [s for s in self.splits if config in (None, s.config) and split in (None, s.name)]
        return [entry for each in splits for entry in each.stores()]

    @property
    def format_version(self) -> int:
        """No newer than its stores need, so that a repo that nobody adds to stays as it is."""
        versions = (entry.schema.format_version for entry in self.stores())
        return max(*versions, 2 if self.chosen else 1, 1)

    @property
    def chosen(self) -> dict[SplitKey, Choices]:
        return {split.key: split.choices for split in self.splits if split.choices}


def _split_order(entry: Entry) -> tuple[object, ...]:
    usual = ("train", "validation", "test")
    return (
        entry.config != DEFAULT_CONFIG,
        natural_key(entry.config),
        usual.index(entry.split) if entry.split in usual else len(usual),
        natural_key(entry.split),
    )


def upload_order(entry: Entry) -> tuple[object, ...]:
    return -1 if entry.position is None else entry.position, natural_key(entry.name)
