"""Kerchunk and VirtualiZarr references: a JSON file that maps keys to ranges of other files."""

import base64
import os
import re
from collections.abc import Collection, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import as_folder, basename, is_safe, parent
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import gather
from hubzarr.arrays.spec import NODE_FILES, parse_spec
from hubzarr.errors import DataError
from hubzarr.storage.blobs import BlobTree
from hubzarr.storage.targets import open_file
from hubzarr.storage.tree import Blob, ListedTree, MemoryTree, Place, Tree

_INLINE = "inline:"
_SCALAR_KEYS = ("", "0", "c", "c/", "c/0")


class _Targets(ListedTree):
    """The files that references point into, each under its whole path or URL."""

    remote = True

    def __init__(self, places: Mapping[str, Place]) -> None:
        self._places = places

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: place.size or 0 for path, place in self._places.items()}

    def label(self, path: str) -> str:
        return self._places[path].location

    def read(self, path: str, start: int, stop: int) -> bytes:
        place = self._places[path]
        return place.tree.read(place.path, start, stop)

    def subset(self, paths: set[str]) -> Tree:
        return _Targets({path: self._places[path] for path in paths})


def holds_references(document: Json) -> bool:
    refs = document.get("refs", document)
    return isinstance(refs, dict) and any(key.endswith((".zarray", "zarr.json")) for key in refs)


class ReferenceTree(BlobTree):
    """The keys of the reference file at ``place``."""

    def __init__(self, document: Json, place: Place, trusted: bool) -> None:
        """``trusted`` lets references lead anywhere, not just below their file's folder."""
        self._place, self._label, self._trusted = place, place.location, trusted
        if document.get("gen"):
            raise DataError(f"{self._label} generates references with 'gen'. Expand them first.")
        templates = document.get("templates")
        self._templates = templates if isinstance(templates, dict) else {}
        refs = document.get("refs", document)
        self._resolved: dict[str, str] = {}
        self._targets: dict[str, Place] = {}
        lists = (ref for ref in refs.values() if isinstance(ref, list) and ref)
        self._open_targets({ref[0] for ref in lists if type(ref[0]) is str})
        self._blobs = {key: self._parse(key, reference) for key, reference in refs.items()}
        super().__init__(_Targets(self._targets), self._label)
        self._rename_scalars()
        if (key := next((key for key in self._blobs if not is_safe(key)), None)) is not None:
            raise DataError(f"{self._label} has the key {key!r}, which leaves the store. Mend it.")

    def _open_targets(self, urls: set[str]) -> None:
        new = sorted(url for url in urls if url not in self._resolved)
        self._resolved |= {u: locate(self._expand(u), self._label, self._trusted) for u in new}
        targets = sorted({self._resolved[url] for url in new} - self._targets.keys())
        self._targets.update(zip(targets, gather(open_file, targets, 16), strict=True))

    def _rename_scalars(self) -> None:
        """A scalar's chunk has no index, and writers disagree on what to call it."""
        for key in [key for key in self._blobs if basename(key) in NODE_FILES]:
            folder, label = as_folder(parent(key)), self.label(key)
            found = [folder + name for name in _SCALAR_KEYS if folder + name in self._blobs]
            if len(found) != 1:
                continue
            document = jsonio.loads(self.get(key) or b"", label)
            if document.get("shape") == []:
                name = parse_spec(document, label).keys.name(0)
                self._blobs[folder + name] = self._blobs.pop(found[0])

    def _paths(self) -> Collection[str]:
        return self._blobs

    def size(self, path: str) -> int | None:
        return self._blobs[path].size if path in self._blobs else None

    def blob(self, path: str, size: int) -> Blob:
        return self._blobs[path]

    def on_disk(self, path: str) -> Path | None:
        return self._place.tree.on_disk(self._place.path)

    def stamp(self, path: str, skim: bool) -> Hashable:
        places = [self._place, *self._targets.values()]
        return tuple(tree.stamp(at, skim) for tree, at, *_ in places if not tree.remote)

    def _parse(self, key: str, reference: Any) -> Blob:
        match reference:
            case dict():
                data = jsonio.dumps(reference)
            case bytes():
                data = reference
            case str():
                encoded = reference.startswith("base64:")
                try:
                    data = base64.b64decode(reference[7:]) if encoded else reference.encode()
                except ValueError:
                    raise self._malformed(key) from None
            case [str(url)]:
                target = self._resolved[url]
                return Blob(target, 0, self._targets[target].size or 0)
            case [str(url), int(offset), int(size)] if offset >= 0 and size >= 0:
                target = self._resolved[url]
                if offset + size > (self._targets[target].size or 0):
                    raise DataError(
                        f"{self.label(key)} points past the end of {without_secrets(target)}. "
                        "Restore that file, or make the references again."
                    )
                return Blob(target, offset, size)
            case _:
                raise self._malformed(key)
        self._targets[_INLINE + key] = Place(MemoryTree({key: data}), key, self._label, len(data))
        return Blob(_INLINE + key, 0, len(data))

    def _malformed(self, key: str) -> DataError:
        return DataError(f"The reference {self.label(key)} is malformed. Make the file again.")

    def _expand(self, url: str) -> str:
        return re.sub(r"{{\s*(\w+)\s*}}", lambda m: str(self._templates.get(m[1], m[0])), url)


def locate(url: str, label: str, trusted: bool) -> str:
    """Where the file at ``label`` leads with ``url``: below its own folder, unless ``trusted``."""
    if url.startswith("file://"):
        path = url.removeprefix("file://")
        url = path if os.path.exists(path) else unquote(path)
    if "://" in label:
        base = urlsplit(label)._replace(query="").geturl().rpartition("/")[0]
        target = url if "://" in url or url[:1] == "/" else f"{base}/{url.removeprefix('./')}"
        inside = target.startswith(f"{base}/") and is_safe(target[len(base) + 1 :])
    else:
        base = os.path.dirname(os.path.abspath(label))
        target = url if "://" in url else os.path.normpath(os.path.join(base, url))
        inside = target.startswith(os.path.join(base, ""))
    if not inside and not trusted:
        raise DataError(
            f"{label} refers to {without_secrets(url)}, outside its own folder. If you "
            "trust it to read and publish from there, pass --follow-references."
        )
    return target
