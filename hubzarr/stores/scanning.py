"""Walk a tree into a store: its groups, its arrays and the other files that lie in it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, as_folder, basename, join
from hubzarr._common.text import listed
from hubzarr._common.threads import gather
from hubzarr.arrays.dtypes import Array, Ints
from hubzarr.arrays.grid import Keys
from hubzarr.arrays.spec import METADATA_FILES, NODE_FILES, is_array, parse_spec
from hubzarr.errors import DataError
from hubzarr.storage.blobs import read_blob, read_blobs
from hubzarr.storage.tree import Blob, Tree
from hubzarr.stores.cells import KeyedBlobs
from hubzarr.stores.reading import Readable, ZarrArray
from hubzarr.stores.store import Store

STALE_COPY = "The consolidated metadata of"
"""How the warning opens that it differs from the nodes' own."""

_KEYS_AT_ONCE = 65_536


class Scanner:
    """Reads stores, fetching only once what they have in common: metadata and coordinates."""

    def __init__(self) -> None:
        self._contents: Memo[bytes] = Memo(capacity=64 * 2**20)
        self._values: Memo[Array] = Memo(capacity=256 * 2**20)

    def read(self, tree: Tree, blobs: Mapping[str, Blob]) -> dict[str, bytes]:
        """The contents of small files, by their paths."""
        for path, blob in blobs.items():
            jsonio.check_size(blob.size, tree.label(path))

        def read_once(blob: Blob) -> bytes:
            return self._contents.get(tree.content_id(blob), lambda: read_blob(tree, blob), len)

        if tree.holder is tree and tree.remote:
            return dict(zip(blobs, gather(read_once, [*blobs.values()]), strict=True))
        return dict(zip(blobs, read_blobs(tree.holder, [*blobs.values()]), strict=True))

    def read_whole(self, array: Readable) -> Array:
        assert isinstance(array, ZarrArray)
        contents = [(cell, array.tree.content_id(blob)) for cell, blob in array.blobs.all().items()]
        key = (jsonio.dumps(array.spec.document), *contents)
        return self._values.get(key, array.read, lambda values: values.nbytes + 1000)

    def scan(self, tree: Tree, root: str, ignore: Iterable[str] = ()) -> Store[ZarrArray]:
        """Read the store at ``root``, leaving out the top-level names in ``ignore``."""
        return _Scan(self, tree, root, set(ignore)).run()


class _Scan:
    """One walk through a store, a level of groups at a time."""

    def __init__(self, scanner: Scanner, tree: Tree, root: str, ignore: set[str]) -> None:
        self.scanner, self.tree, self.root, self.ignore = scanner, tree, root, ignore
        self.width = 16 if tree.remote else 1
        self.groups: dict[str, Json] = {}
        self.arrays: dict[str, ZarrArray] = {}
        self.unreadable: dict[str, DataError] = {}
        self.metadata_files: list[Blob] = []
        self.side_files: dict[str, Blob] = {}
        self.warnings: list[str] = []
        self.consolidated: Json | None = None
        self.differing_copies: dict[str, Json] = {}
        self.not_json: list[str] = []
        self.passed_over: list[str] = []

    def run(self) -> Store[ZarrArray]:
        level = [""]
        for _ in range(limits.GROUP_DEPTH + 1):
            documents = self._documents(level)
            arrays = {path: found for path, found in documents.items() if is_array(found)}
            self.groups |= {path: documents[path] for path in documents if path not in arrays}
            gather(self._add_array, list(arrays.items()), self.width)
            others = [path for path in level if path not in arrays]
            level = list(itertools.chain(*gather(self._list_folder, others, self.width)))
            if not level:
                break
        else:
            raise DataError(
                f"{self._label(level[0])} is nested deeper than the limit of "
                f"{limits.GROUP_DEPTH} groups. Flatten the store, or remove any cycle of links."
            )
        self._add_implicit_groups()
        consolidated = self._is_consolidated()
        if self.not_json:
            self.warnings.append(
                f"Attributes in {self._label('')} hold NaN or Infinity, which JSON does not allow "
                f"({listed(sorted(set(self.not_json)), 3)}). They become strings."
            )
        if self.passed_over:
            self.warnings.append(
                f"{listed(sorted(self.passed_over))} in {self._label('')} is left out: such names "
                "are taken for files of git or of an operating system. Rename it to keep it."
            )
        return Store(
            self._label(""),
            dict(sorted(self.groups.items())),
            dict(sorted(self.arrays.items())),
            dict(sorted(self.unreadable.items())),
            self.metadata_files,
            {path: (self.tree.holder, blob) for path, blob in sorted(self.side_files.items())},
            consolidated,
            self.warnings,
            sorted(self.passed_over),
            read_whole=self.scanner.read_whole,
            differing_copies=self.differing_copies,
        )

    def _key(self, *parts: str) -> str:
        return join(self.root, *parts)

    def _label(self, path: str) -> str:
        return self.tree.label(self._key(path))

    def _metadata_blobs(self, path: str) -> dict[str, Blob]:
        """A node's own metadata files. Where both formats lie side by side, v3 wins."""

        def find(*names: str) -> Iterator[tuple[str, Blob]]:
            found = ((name, self.tree.find(self._key(path, name))) for name in names)
            return ((name, blob) for name, blob in found if blob)

        blobs = dict(itertools.islice(find(*NODE_FILES), 1))
        if "zarr.json" not in blobs:
            blobs.update(find(".zattrs") if path else find(".zattrs", ".zmetadata"))
        return blobs

    def _documents(self, paths: list[str]) -> dict[str, Json]:
        nodes = dict(zip(paths, gather(self._metadata_blobs, paths, self.width), strict=True))
        blobs = {self._key(p, name): blob for p in nodes for name, blob in nodes[p].items()}
        self.metadata_files += blobs.values()
        contents = self.scanner.read(self.tree, blobs)
        return {
            path: self._document(path, {name: contents[self._key(path, name)] for name in names})
            for path, names in nodes.items()
            if names.keys() - {".zmetadata"}
        }

    def _document(self, path: str, contents: dict[str, bytes]) -> Json:
        if ".zmetadata" in contents:
            try:
                self.consolidated = jsonio.loads(contents.pop(".zmetadata"), "").get("metadata")
            except DataError:
                self.consolidated = {}

        def note_constant(_: str) -> None:
            self.not_json.append(path or "/")

        document: Json = {"zarr_format": 2}
        for name, data in contents.items():
            label = self._label(join(path, name))
            if name == ".zattrs" and data.strip() in (b"", b"null"):
                self.warnings.append(f"{label} is empty, so it gives no attributes.")
            elif name == ".zattrs":
                document["attributes"] = jsonio.loads(data, label, note_constant)
            else:
                document = jsonio.loads(data, label, note_constant if name == "zarr.json" else None)
                if name == ".zarray" and not is_array(document):
                    parse_spec(document, self._label(path))  # raises, naming what is missing
                if name == "zarr.json" and document.get("node_type") not in ("array", "group"):
                    raise DataError(f"{label} says neither 'array' nor 'group'. Repair it.")
        consolidated = document.pop("consolidated_metadata", None)
        if isinstance(consolidated, dict) and not path:
            self.consolidated = consolidated.get("metadata")
        jsonio.check_depth(document, self._label(path))
        if not isinstance(document.get("attributes") or {}, dict):
            raise DataError(f"The attributes of {self._label(path)} are no object. Repair them.")
        return document

    def _list_folder(self, path: str) -> list[str]:
        files, folders = self.tree.listdir(as_folder(self._key(path)))
        skipped = set() if path else self.ignore
        for node in (join(path, name) for name in self.tree.litter(as_folder(self._key(path)))):
            if any(self.tree.size(self._key(node, name)) is not None for name in NODE_FILES):
                self.passed_over.append(node)
        for name in files:
            key = join(path, name)
            wanted = name not in METADATA_FILES and name not in skipped
            if wanted and (blob := self.tree.find(self._key(key))):
                self.side_files[key] = blob
        return [join(path, name) for name in folders if name not in skipped]

    def _add_array(self, node: tuple[str, Json]) -> None:
        path, document = node
        label = self._label(path)
        try:
            spec = parse_spec(document, label)
        except DataError as error:
            self.unreadable[path] = error
            return
        folder = as_folder(self._key(path))
        ids, sizes, others = _sort_keys(spec.keys, self.tree.walk_array(folder, spec.keys))
        if spec.zarr_format == 2 and not len(ids) and others:
            # Before zarr 2.8, nothing in .zarray said that keys are nested.
            keys = replace(spec.keys, separator="/" if spec.keys.separator == "." else ".")
            ids, sizes, others = _sort_keys(keys, others)
            if len(ids):
                document = spec.document | {"dimension_separator": keys.separator}
                spec = replace(spec, document=document, keys=keys)
        for name, size in others:
            key = join(path, name)
            if basename(name) not in METADATA_FILES and key.partition("/")[0] not in self.ignore:
                self.side_files[key] = self.tree.blob(folder + name, size)
        blobs = KeyedBlobs(self.tree, folder, spec.keys, ids, sizes)
        self.arrays[path] = ZarrArray(label, spec, self.tree.holder, blobs)

    def _add_implicit_groups(self) -> None:
        formats = [array.spec.zarr_format for array in self.arrays.values()]
        implicit: Json = {"zarr_format": 3, "node_type": "group"}
        if 3 not in formats:
            implicit = {"zarr_format": 2}
        for path in [*self.groups, *self.arrays, *self.unreadable]:
            for folder in ancestors(path):
                self.groups.setdefault(folder, implicit)

    def _is_consolidated(self) -> bool:
        if not isinstance(self.consolidated, dict) or "" in self.arrays:
            return False
        claimed = {
            key.removesuffix("/.zarray"): _outline(document)
            for key, document in self.consolidated.items()
            if isinstance(document, dict) and is_array(document) and not key.endswith(".zattrs")
        }
        real = {path: _outline(array.spec.document) for path, array in self.arrays.items()}
        paths = sorted((claimed.keys() | real.keys()) - {*self.unreadable, *self.passed_over})
        stale = [path for path in paths if claimed.get(path) != real.get(path)]
        nodes = self.groups | {path: array.spec.document for path, array in self.arrays.items()}
        for path, document in sorted(nodes.items()):
            if document.get("zarr_format") == 2:
                copy = self.consolidated.get(join(path, ".zarray"))
                attributes = self.consolidated.get(join(path, ".zattrs"))
            else:
                copy = self.consolidated.get(path)
                attributes = (copy or document).get("attributes")
            fields = _differing(copy, document)
            if (attributes or {}) != (document.get("attributes") or {}):
                stale += [] if path in stale else [path or "/"]
                fields |= {"attributes": attributes} if isinstance(attributes, dict) else {}
            if fields:
                self.differing_copies[path] = fields
        if stale:
            self.warnings.append(
                f"{STALE_COPY} {self._label('')} is stale for {listed(stale, 5)}. "
                "The arrays' own metadata is used."
            )
        return not stale


def _differing(copy: object, document: Json) -> Json:
    """What else than attributes can be corrected in a copy without touching the chunks."""
    if not isinstance(copy, dict):
        return {}
    names = copy.keys() & {"fill_value", "dimension_names"}
    return {name: copy[name] for name in sorted(names) if copy[name] != document.get(name)}


def _outline(document: Json) -> list[Any]:
    return [document.get(name) for name in ("shape", "chunks", "chunk_grid")]


def _sort_keys(
    keys: Keys, entries: Iterable[tuple[str, int]]
) -> tuple[Ints, Ints, list[tuple[str, int]]]:
    """Split a listing into chunks, ascending with their sizes, and other files."""
    ids, sizes, others = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    entries = iter(entries)
    while batch := list(itertools.islice(entries, _KEYS_AT_ONCE)):
        cells = keys.parse([name for name, _ in batch])
        ids.append(cells[cells >= 0])
        sizes.append(np.array([size for _, size in batch], np.int64)[cells >= 0])
        others += [batch[at] for at in np.flatnonzero(cells == -1).tolist()]
    order = np.argsort(all_ids := np.concatenate(ids))
    return all_ids[order], np.concatenate(sizes)[order], others
