"""Read the files of an index back into its model. An index is untrusted input."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import is_safe
from hubzarr.errors import DataError, HubzarrError, StaleIndexError
from hubzarr.indexing.model import (
    PAGE_FOLDER,
    ArrayEntry,
    Detail,
    Entry,
    Extent,
    Index,
    Lazy,
    Piece,
    PiecePage,
    Split,
    StorePage,
)
from hubzarr.indexing.recipes import ColumnType, Recipe
from hubzarr.indexing.schema import Schema
from hubzarr.storage.blobs import ZIP_METHODS
from hubzarr.storage.hashes import File
from hubzarr.storage.tree import Blob, Zipped
from hubzarr.stores.record import FORMAT_VERSION

T = TypeVar("T")
ReadFile = Callable[[str], bytes | None]


def parse_index(data: bytes, label: str, read_file: ReadFile) -> Index:
    """``read_file`` fetches a page by its path in the repo, whenever one is needed."""
    try:
        root = jsonio.loads(data, label)
    except DataError:
        raise DataError(f"{label} is not valid JSON. Run `hubzarr index`.") from None
    jsonio.check_version(root, label, FORMAT_VERSION)
    with _checked(label):
        document = _Document(label, read_file, root["definitions"])
        splits = document.lazy(root["splits"], _Document.splits).get()
        return Index(splits, document.lazy(root.get("pending", {"content": []}), _Document.paths))


@contextmanager
def _checked(label: str) -> Iterator[None]:
    try:
        yield
    except HubzarrError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{label} is damaged ({type(error).__name__}: {error}). Run `hubzarr index`."
        ) from None


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a count")
    return value


def _hex(value: Any) -> str:
    if not re.fullmatch("[0-9a-f]{32,64}", value):
        raise ValueError(f"{value!r} is not a hash")
    return str(value)


def _path(value: Any) -> str:
    if not is_safe(value):
        raise ValueError(f"the path {value!r} leaves the repo")
    return str(value)


def _extent(fields: Json) -> Extent | None:
    if "range" not in fields:
        return None
    low, high = fields["range"]
    if not all(isinstance(end, int | float) for end in (low, high)):
        raise ValueError(f"{fields['range']!r} is not a range")
    return low, high


def _file(fields: Json) -> File:
    return File(
        _path(fields["path"]), _count(fields["bytes"]), fields.get("sha256"), fields.get("git")
    )


@dataclass(frozen=True)
class _Document:
    """The root or one page of an index, with the definitions that it refers to."""

    label: str
    read_file: ReadFile
    definitions: list[Json]

    def __post_init__(self) -> None:
        for definition in self.definitions:
            jsonio.check_depth(definition, self.label)

    def lazy(self, fields: Json, parse: Callable[["_Document", Any], T]) -> Lazy[T]:
        if "page" in fields:
            return Lazy(load=partial(self._page, _hex(fields["page"]), parse))
        return Lazy(load=partial(self._parse, fields["content"], parse))

    def _parse(self, content: Any, parse: Callable[["_Document", Any], T]) -> T:
        with _checked(self.label):
            return parse(self, content)

    def _page(self, name: str, parse: Callable[["_Document", Any], T]) -> T:
        path = f"{PAGE_FOLDER}/{name}.json"
        data = self.read_file(path)
        if data is None or not hashlib.sha256(data).hexdigest().startswith(name):
            raise StaleIndexError(
                f"The page {path} of {self.label} is missing or altered. Run `hubzarr index`."
            )
        with _checked(self.label):
            page = jsonio.loads(data, path)
            return parse(replace(self, definitions=page["definitions"]), page["content"])

    def paths(self, content: list[str]) -> list[str]:
        return [_path(path) for path in content]

    def splits(self, content: list[Json]) -> list[Split]:
        return [self._split(fields) for fields in content]

    def _split(self, fields: Json) -> Split:
        config, name = str(fields["config"]), str(fields["name"])
        parse = partial(_Document.stores, config=config, split=name)
        pages = []
        for paged, items in itertools.groupby(fields["stores"], lambda item: "page" in item):
            if not paged:
                pages.append(StorePage.of(parse(self, list(items))))
                continue
            for item in items:
                count, rows, episodes = (_count(item[key]) for key in ("count", "rows", "episodes"))
                pages.append(
                    StorePage(count, rows, episodes, _extent(item), self.lazy(item, parse))
                )
        split = Split(
            config=config,
            name=name,
            convention=fields["convention"],
            row_dim=fields["row_dim"],
            coordinate=fields["coordinate"],
            bytes=_count(fields["bytes"]),
            files=_count(fields["files"]),
            digest=fields["digest"],
            columns=self.lazy(fields["columns"], _Document.types),
            pages=pages,
        )
        if split.rows != fields["rows"] or not pages:
            raise ValueError(f"the rows of the split {name!r} do not add up")
        return split

    def types(self, content: Json) -> dict[str, ColumnType]:
        return {name: ColumnType.from_json(self.definitions[at]) for name, at in content.items()}

    def _recipes(self, content: Json) -> dict[str, Recipe]:
        return {name: Recipe.from_json(self.definitions[at], name) for name, at in content.items()}

    def stores(self, content: list[Json], config: str, split: str) -> list[Entry]:
        return [
            Entry(
                name=str(fields["name"]),
                config=config,
                split=split,
                path=fields["path"] and _path(fields["path"]),
                folder=fields.get("folder") and _path(fields["folder"]),
                zips=tuple(self.paths(fields.get("zips", []))),
                root_in_zip=fields.get("root_in_zip", "") and _path(fields["root_in_zip"]),
                position=fields.get("position"),
                commit=_hex(fields["commit"]) if "commit" in fields else None,
                rows=_count(fields["rows"]),
                bytes=_count(fields["bytes"]),
                files=_count(fields["files"]),
                episodes=_count(fields.get("episodes", 0)),
                extent=_extent(fields),
                digest=fields["digest"],
                detail=self.lazy(fields["detail"], partial(_Document.detail, entry=fields)),
            )
            for fields in content
        ]

    def detail(self, content: Json, entry: Json) -> Detail:
        schema = Schema(
            convention=content["convention"],
            dim=content["row_dim"],
            count=entry["rows"],
            columns=self._recipes(content["columns"]),
            static=self._recipes(content["static"]),
            coordinate=content["coordinate"],
            extent=_extent(entry),
            episodes=entry.get("episodes", 0),
            anchors=self.definitions[content["anchors"]],
            notes=content["notes"],
            format_version=_count(content.get("format_version", 1)),
        )
        arrays = {path: self._array(fields) for path, fields in content["arrays"].items()}
        for name, recipe in [*schema.columns.items(), *schema.static.items()]:
            _check_recipe(name, recipe, arrays, schema.count)
        if schema.is_one_step and schema.count != 1:
            raise ValueError("a column has no row axis, though its store is not one row")
        return Detail(
            schema=schema,
            groups={path: self.definitions[number] for path, number in content["groups"].items()},
            arrays=arrays,
            other_files=[_file(fields) for fields in content["files"]],
            consolidated=content["consolidated"],
        )

    def _array(self, fields: Json) -> ArrayEntry:
        pages = [
            PiecePage(
                _count(item["first"]), _count(item["last"]), self.lazy(item, _Document.pieces)
            )
            for item in fields["shards"]
            if "page" in item
        ]
        at_hand = self.pieces([item for item in fields["shards"] if "page" not in item])
        metadata = {**self.definitions[fields["metadata"]], "shape": fields["shape"]}
        return ArrayEntry(metadata, at_hand, pages)

    def pieces(self, content: list[Json]) -> dict[int, Piece]:
        return {_count(fields["cell"]): _piece(fields) for fields in content}


def _check_recipe(name: str, recipe: Recipe, arrays: dict[str, ArrayEntry], rows: int) -> None:
    shapes = {path: arrays[path].metadata["shape"] for path in recipe.arrays}
    if recipe.array is not None:
        expected = list(recipe.shape)
        if recipe.axis is not None:
            expected.insert(recipe.axis, rows)
        if recipe.coding and recipe.coding.characters:
            expected.append(recipe.coding.characters)
        if shapes[recipe.array] != expected or (recipe.axis or -1) >= len(expected):
            raise ValueError(f"the column {name!r} does not fit its array")


def _piece(fields: Json) -> Piece:
    file = _file(fields)
    rows = (fields["rows"][0], fields["rows"][1]) if "rows" in fields else None
    if "zip" not in fields:
        return Piece(Blob(file.path, 0, file.size), file, rows)
    member = dict(fields["zip"])
    offset, zipped = _count(member.pop("offset")), Zipped(**member)
    if zipped.method not in ZIP_METHODS or _count(zipped.packed) > _count(zipped.span):
        raise ValueError(f"the member {zipped.name!r} cannot be read")
    return Piece(Blob(file.path, offset, file.size, zipped), None, rows)
