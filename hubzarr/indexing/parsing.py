"""Read the files of an index back into its model. An index is untrusted input."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr.arrays import label_sets
from hubzarr.arrays.dtypes import Array
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, StaleIndexError
from hubzarr.indexing import consistency, fields, format_1
from hubzarr.indexing.choices import Choices
from hubzarr.indexing.consistency import ListedArray
from hubzarr.indexing.fields import checked, count, each, items, mapping, optional, require, text
from hubzarr.indexing.model import (
    PAGE_FOLDER,
    ArrayEntry,
    Detail,
    Entry,
    Index,
    Lazy,
    Piece,
    PiecePage,
    Split,
    StorePage,
)
from hubzarr.indexing.recipes import ColumnType, Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.indexing.statistics.ledger import Ledger
from hubzarr.indexing.statistics_keys import attached
from hubzarr.storage.blobs import ZIP_METHODS
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import Blob, Zipped
from hubzarr.stores.record import FORMAT_VERSION

T = TypeVar("T")
ReadFile = Callable[[str], bytes | None]


def parse_index(data: bytes, label: str, read_file: ReadFile) -> Index:
    """``read_file`` fetches a file by its path in the repo, whenever a page is needed."""
    try:
        root = jsonio.loads(data, label)
    except DataError:
        raise DataError(f"{label} is not valid JSON. Run `hubzarr index`.") from None
    jsonio.check_version(root, label, FORMAT_VERSION)
    with checked(label):
        if root["format_version"] > 1 or "checksum" in root:
            intact = root.pop("checksum") == jsonio.fingerprint(root)
            require(intact, "it has been changed since it was written: its checksum differs")
        document = _Document(label, read_file, root["definitions"], Ledger(read_file))
        splits = document.lazy(root["splits"], _Document.splits).get()
        return Index(splits, document.lazy(root.get("pending", {"content": []}), _Document.paths))


def _file(given: Json) -> File:
    hashes = (optional(fields.digest, given.get(kind)) for kind in ("sha256", "git", "xet"))
    return File(fields.path(given["path"]), count(given["bytes"]), *hashes)


def _piece(given: Json) -> Piece:
    file, rows = _file(given), None
    if "rows" in given:
        start, stop = each(count, given["rows"])
        rows = start, stop
    if "zip" not in given:
        return Piece(Blob(file.path, 0, file.size), file, rows)
    member = given["zip"]
    zipped = Zipped(
        name=text(member["name"]),
        header=fields.flag(member["header"]),
        **{key: count(member[key]) for key in ("span", "packed", "method", "crc")},
    )
    sized = zipped.packed <= zipped.span and (zipped.method or zipped.packed == file.size)
    require(sized and zipped.method in ZIP_METHODS, "a member of a zip cannot be read")
    return Piece(Blob(file.path, count(member["offset"]), file.size, zipped), None, rows)


def _pieces(content: list[Json]) -> dict[int, Piece]:
    pieces = {count(given["cell"]): _piece(given) for given in items(content)}
    require(len(pieces) == len(content), "a cell is listed twice")
    return pieces


@dataclass(frozen=True)
class _Document:
    """The root or one page of an index, with the definitions that it refers to."""

    label: str
    read_file: ReadFile
    definitions: list[Json]
    ledger: Ledger

    def __post_init__(self) -> None:
        for definition in each(mapping, self.definitions):
            jsonio.check_depth(definition, self.label)

    def lazy(self, box: Json, parse: Callable[["_Document", Any], T]) -> Lazy[T]:
        if "page" in mapping(box):
            return Lazy(load=partial(self._page, fields.digest(box["page"]), parse), paged=True)
        return Lazy(load=partial(self._parse, box["content"], parse))

    def _parse(self, content: Any, parse: Callable[["_Document", Any], T]) -> T:
        with checked(self.label):
            return parse(self, content)

    def _page(self, name: str, parse: Callable[["_Document", Any], T]) -> T:
        path = f"{PAGE_FOLDER}/{name}.json"
        data = self.read_file(path)
        if data is None or jsonio.page_name(data) != name:
            raise StaleIndexError(
                f"The page {path} of {self.label} is missing or altered. Run `hubzarr index` or, "
                "if an upload has finished since it was opened, open it again."
            )
        with checked(self.label):
            page = jsonio.loads(data, path)
            return parse(replace(self, definitions=page["definitions"]), page["content"])

    def _defined(self, number: int) -> Json:
        require(count(number) < len(self.definitions), "a definition is missing")
        return self.definitions[number]

    def _all_defined(self, numbers: Json) -> dict[str, Json]:
        return {name: self._defined(number) for name, number in mapping(numbers).items()}

    def paths(self, content: list[str]) -> list[str]:
        return each(fields.path, content)

    def splits(self, content: list[Json]) -> list[Split]:
        splits = each(self._split, content)
        require(len({(s.config, s.name) for s in splits}) == len(splits), "a split is listed twice")
        return splits

    def _split(self, given: Json) -> Split:
        split = Split(
            config=text(given["config"]),
            name=text(given["name"]),
            convention=text(given["convention"]),
            row_dim=text(given["row_dim"]),
            coordinate=optional(text, given["coordinate"]),
            bytes=count(given["bytes"]),
            files=count(given["files"]),
            digest=text(given["digest"]),
            columns=self.lazy(given["columns"], _Document.types),
            pages=(),
            choices=(choices := Choices.from_json(given)),
            labels=self.lazy(given.get("labels", {"content": {}}), _Document.labels),
            range_rows=self.lazy(
                given.get("range_rows", {"content": {}}),
                partial(_Document.range_rows, choices=choices, rows=count(given["rows"])),
            ),
        )
        pages, stores = [], each(mapping, given["stores"])
        for paged, run in itertools.groupby(stores, lambda item: "page" in item):
            if paged:
                pages += [self._store_page(item, split) for item in run]
            else:
                pages.append(StorePage.of([self._entry(item, split) for item in run]))
        whole = replace(split, pages=pages)
        at_hand = not any("page" in item for item in stores)
        consistency.check_split(whole, count(given["rows"]), whole.stores() if at_hand else None)
        return whole

    def _store_page(self, given: Json, split: Split) -> StorePage:
        size, rows, episodes = (count(given[key]) for key in ("count", "rows", "episodes"))
        extent = optional(fields.extent, given.get("range"))
        stated = StorePage(size, rows, episodes, extent, Lazy([]))
        parse = partial(_Document.stores, split=split, stated=stated)
        return replace(stated, stores=self.lazy(given, parse))

    def labels(self, content: Json) -> dict[str, Array]:
        return {name: label_sets.from_json(given) for name, given in mapping(content).items()}

    def range_rows(self, content: Json, choices: Choices, rows: int) -> dict[str, Runs]:
        found = {}
        for name, pairs in mapping(content).items():
            edges = np.array([each(count, pair) for pair in items(pairs)], np.int64).reshape(-1, 2)
            require((np.diff(edges.ravel(), append=rows) >= 0).all(), "a range has no such rows")
            found[name] = Runs.of(*edges.T)
        require([*found] == [r.name for r in choices.ranges], "the rows of a range are missing")
        return found

    def types(self, content: Json) -> dict[str, ColumnType]:
        return {name: ColumnType.from_json(d) for name, d in self._all_defined(content).items()}

    def _recipes(self, content: Json) -> dict[str, Recipe]:
        return {name: Recipe.from_json(d, name) for name, d in self._all_defined(content).items()}

    def stores(self, content: list[Json], split: Split, stated: StorePage) -> list[Entry]:
        entries = [self._entry(given, split) for given in items(content)]
        consistency.check_summary(stated, entries)
        return entries

    def _entry(self, given: Json, split: Split) -> Entry:
        entry = Entry(
            name=text(given["name"]),
            config=split.config,
            split=split.name,
            path=fields.path_or_root(given["path"]),
            folder=optional(fields.path_or_root, given.get("folder")),
            zips=tuple(self.paths(given.get("zips", []))),
            root_in_zip=fields.path_or_root(given.get("root_in_zip", "")),
            position=optional(count, given.get("position")),
            commit=optional(fields.digest, given.get("commit")),
            rows=count(given["rows"]),
            bytes=count(given["bytes"]),
            files=count(given["files"]),
            episodes=count(given.get("episodes", 0)),
            extent=optional(fields.extent, given.get("range")),
            digest=text(given["digest"]),
            detail=Lazy(),
        )
        placed = entry.folder == entry.path or (entry.folder is None and entry.zips)
        require(placed, "a store has no folder at its path, and no zip")
        parse = partial(_Document.detail, entry=entry, split=split)
        return attached(replace(entry, detail=self.lazy(given["detail"], parse)), self.ledger)

    def detail(self, content: Json, entry: Entry, split: Split) -> Detail:
        schema = Schema(
            convention=text(content["convention"]),
            dim=text(content["row_dim"]),
            count=entry.rows,
            columns=self._recipes(content["columns"]),
            static=self._recipes(content["static"]),
            coordinate=optional(text, content["coordinate"]),
            extent=entry.extent,
            episodes=entry.episodes,
            anchors=self._defined(content["anchors"]),
            notes=each(text, content["notes"]),
            format_version=count(content.get("format_version", 1)),
        )
        arrays = mapping(content["arrays"])
        at_hand = {
            path: _pieces([item for item in items(given["shards"]) if "page" not in item])
            for path, given in arrays.items()
        }
        old, opened = schema.format_version == 1, {}
        recipes = {r.array: r for r in [*schema.columns.values(), *schema.static.values()] if old}
        for path, given in arrays.items():
            metadata = {**self._defined(given["metadata"]), "shape": each(count, given["shape"])}
            listed = ListedArray(entry, path, metadata, recipes.get(path))
            opened[path] = self._array(listed, at_hand[path], given["shards"])
        detail = Detail(
            schema=schema,
            groups=self._all_defined(content["groups"]),
            arrays=opened,
            other_files=each(_file, content["files"]),
            consolidated=fields.flag(content["consolidated"]),
        )
        consistency.check_detail(entry, detail, split)
        if not any(array.pages for array in detail.arrays.values()):
            files = (p.file for pieces in at_hand.values() for p in pieces.values() if p.file)
            consistency.check_files(entry, [*detail.other_files, *files])
        if old:
            format_1.check_types(entry, detail, split)
            format_1.check_metadata(entry, detail, self.read_file)
        return detail

    def _array(
        self, array: ListedArray, at_hand: dict[int, Piece], shards: list[Json]
    ) -> ArrayEntry:
        pages = []
        for item in (item for item in shards if "page" in item):
            first, last = count(item["first"]), count(item["last"])
            parse = partial(_Document.paged_pieces, array=array, ends=(first, last))
            pages.append(PiecePage(first, last, self.lazy(item, parse)))
        # Checking takes the array's grid, and a plate has thousands of arrays that nobody reads.
        pieces = self.lazy({"content": at_hand}, partial(_Document.checked_pieces, array=array))
        return ArrayEntry(array.metadata, pieces, pages)

    def checked_pieces(self, pieces: dict[int, Piece], array: ListedArray) -> dict[int, Piece]:
        array.check(pieces)
        return pieces

    def paged_pieces(
        self, content: list[Json], array: ListedArray, ends: tuple[int, int]
    ) -> dict[int, Piece]:
        pieces = self.checked_pieces(_pieces(content), array)
        require((min(pieces), max(pieces)) == ends, "a page holds other cells than it is said to")
        return pieces
