"""The index as files: a small root, and pages for what does not fit. See docs/index-format.md."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hubzarr._common import jsonio
from hubzarr._common.batching import batches
from hubzarr._common.jsonio import Json
from hubzarr.arrays import label_sets
from hubzarr.indexing import choices
from hubzarr.indexing.model import (
    PAGE_FOLDER,
    ArrayEntry,
    Entry,
    Index,
    Piece,
    Split,
    StorePage,
)
from hubzarr.indexing.recipes import ColumnType
from hubzarr.storage.hashes import File
from hubzarr.storage.repo import INDEX_FILE

ROOT_BYTES = 400_000
PAGE_BYTES = 500_000
_FIRST_STORES_BYTES = 32_000
_FEW_SPLITS = 100
_PIECES_AT_HAND = 600  # in a store; past that, only those of the first row stay
_PIECES_IN_PAGE = 2_000


@dataclass(frozen=True)
class _Shared:
    """A value that its document states once, however often it occurs."""

    value: Json


def _dumps(body: Json, format_version: int = 1) -> bytes:
    numbers: dict[str, int] = {}

    def compact(value: object) -> str:
        return json.dumps(value, allow_nan=False, separators=(",", ":"), default=refer)

    def refer(shared: _Shared) -> int:
        return numbers.setdefault(compact(shared.value), len(numbers))

    text = compact({"format_version": format_version, **body})
    return f'{text[:-1]},"definitions":[{",".join(numbers)}]}}\n'.encode()


def _with_checksum(root: bytes) -> bytes:
    """Of the content and not of the text, which git or an editor may lay out in another way."""
    return b'%s,"checksum":"%s"}\n' % (root[:-2], jsonio.fingerprint(json.loads(root)).encode())


def _size(value: object) -> int:
    return len(_dumps({"value": value}))


def index_files(index: Index) -> dict[str, bytes]:
    """The root, its pages and the choices, by their paths in the repo."""
    writer = _Writer(index.format_version, paged=True)
    root = writer.root(index)
    chosen = {choices.CHOICES_FILE: choices.dumps(index.chosen)} if index.chosen else {}
    return {**writer.pages, **chosen, INDEX_FILE: root}


def single_file(index: Index) -> bytes:
    """The whole index in one document, however large."""
    return _Writer(index.format_version, paged=False).root(index)


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _file(file: File) -> Json:
    # A bucket lists no other hash, and indexing it again must give the same bytes.
    hashes = {"xet": file.xet} if file.xet else {"sha256": file.sha256, "git": file.git}
    return _without_none({"path": file.path, "bytes": file.size, **hashes})


def _piece(cell: int, piece: Piece) -> Json:
    blob = piece.blob
    where = _file(piece.file) if piece.file else {"path": blob.path, "bytes": blob.size}
    if blob.zipped:
        where["zip"] = {"offset": blob.offset, **blob.zipped._asdict()}
    return _without_none({"cell": cell, **where, "rows": piece.rows})


def _columns(columns: Mapping[str, ColumnType]) -> Json:
    return {name: _Shared(column.to_json(name)) for name, column in columns.items()}


class _Writer:
    """Turns an index into JSON, collecting the pages that it moves parts to."""

    def __init__(self, format_version: int, paged: bool) -> None:
        self.format_version, self.paged = format_version, paged
        self.pages: dict[str, bytes] = {}

    def page(self, content: Any, **summary: Any) -> Json:
        data = _dumps({"content": content}, self.format_version)
        name = jsonio.page_name(data)
        self.pages[f"{PAGE_FOLDER}/{name}.json"] = data
        return _without_none({"page": name, **summary})

    def unless_large(self, content: Any, limit: int) -> Json:
        large = self.paged and _size(content) > limit
        return self.page(content) if large else {"content": content}

    def root(self, index: Index) -> bytes:
        entries = [split.stores() for split in index.splits]
        bodies = [[self.entry(entry) for entry in members] for members in entries]
        splits = list(map(self.split, index.splits, bodies))
        if self.paged and _size(splits) > ROOT_BYTES:
            # The first store of a split stays at hand where it can, so the first row needs no page.
            share = ROOT_BYTES // len(splits)
            if len(splits) > _FEW_SPLITS:  # they move to a page together, and not to one each
                share = _FIRST_STORES_BYTES
            for split, members, body in zip(splits, entries, bodies, strict=True):
                split["stores"] = self.paged_stores(members, body, share)
        root = {"splits": self.unless_large(splits, 2 * ROOT_BYTES)}
        if pending := index.pending.get():
            root["pending"] = self.unless_large(pending, ROOT_BYTES // 8)
        data = _dumps(root, self.format_version)
        return data if self.format_version == 1 else _with_checksum(data)

    def paged_stores(self, stores: list[Entry], bodies: list[Json], share: int) -> list[Json]:
        sized = [(number, _size(body)) for number, body in enumerate(bodies)]
        kept = (
            len(batches(sized, min(share, _FIRST_STORES_BYTES))[0]) if sized[0][1] <= share else 0
        )
        listed = bodies[:kept]
        for batch in batches(sized[kept:], PAGE_BYTES):
            page = StorePage.of([stores[number] for number in batch])
            summary = {"count": page.count, "rows": page.rows, "episodes": page.episodes}
            listed.append(self.page([bodies[k] for k in batch], **summary, range=page.extent))
        return listed

    def split(self, split: Split, bodies: list[Json]) -> Json:
        return {
            "config": split.config,
            "name": split.name,
            "convention": split.convention,
            "row_dim": split.row_dim,
            "coordinate": split.coordinate,
            "rows": split.rows,
            "bytes": split.bytes,
            "files": split.files,
            "digest": split.digest,
            "columns": self.unless_large(_columns(split.columns.get()), ROOT_BYTES),
            **self.chosen(split),
            "stores": bodies,
        }

    def chosen(self, split: Split) -> Json:
        fields = split.choices.to_json()
        if labels := split.labels.get():
            written = {name: label_sets.to_json(values) for name, values in labels.items()}
            fields["labels"] = self.unless_large(written, _FIRST_STORES_BYTES)
        if rows := split.range_rows.get():
            pairs = {n: np.stack([r.starts, r.stops], 1).tolist() for n, r in rows.items()}
            fields["range_rows"] = self.unless_large(pairs, _FIRST_STORES_BYTES)
        return fields

    def entry(self, entry: Entry) -> Json:
        return _without_none(
            {
                "name": entry.name,
                "path": entry.path,
                "folder": entry.folder,
                "zips": list(entry.zips) or None,
                "root_in_zip": entry.root_in_zip or None,
                "position": entry.position,
                "commit": entry.commit,
                "rows": entry.rows,
                "bytes": entry.bytes,
                "files": entry.files,
                "episodes": entry.episodes or None,
                "range": entry.extent,
                "digest": entry.digest,
                "detail": self.unless_large(self.detail(entry), ROOT_BYTES * 3 // 4),
            }
        )

    def detail(self, entry: Entry) -> Json:
        detail, schema = entry.detail.get(), entry.schema
        pieces = {path: array.pieces() for path, array in detail.arrays.items()}
        crowded = self.paged and sum(map(len, pieces.values())) > _PIECES_AT_HAND
        room = max(8, _PIECES_AT_HAND // max(len(pieces), 1)) if crowded else None
        return {
            **({"format_version": schema.format_version} if schema.format_version > 1 else {}),
            "convention": schema.convention,
            "row_dim": schema.dim,
            "coordinate": schema.coordinate,
            "columns": _columns(schema.columns),
            "static": _columns(schema.static),
            "anchors": _Shared(schema.anchors),
            "notes": schema.notes,
            "consolidated": detail.consolidated,
            "groups": {path: _Shared(document) for path, document in detail.groups.items()},
            "arrays": {p: self.array(array, pieces[p], room) for p, array in detail.arrays.items()},
            "files": [_file(file) for file in detail.other_files],
        }

    def array(self, array: ArrayEntry, pieces: dict[int, Piece], room: int | None) -> Json:
        cells = list(pieces)
        kept = cells
        if room is not None and len(cells) > max(room, 32):
            kept = sorted(sorted(cells, key=lambda cell: pieces[cell].rows or (0, 0))[:room])
        shards = [_piece(cell, pieces[cell]) for cell in kept]
        rest = sorted(set(cells) - set(kept))
        for start in range(0, len(rest), _PIECES_IN_PAGE):
            part = rest[start : start + _PIECES_IN_PAGE]
            content = [_piece(cell, pieces[cell]) for cell in part]
            shards.append(self.page(content, first=part[0], last=part[-1]))
        metadata = {name: value for name, value in array.metadata.items() if name != "shape"}
        return {"shape": array.metadata["shape"], "metadata": _Shared(metadata), "shards": shards}
