"""Kerchunk and VirtualiZarr references: a JSON file that maps keys to ranges of other files."""

import base64
import os
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from hubzarr._common import jsonio
from hubzarr._common.jsonio import Json
from hubzarr._common.paths import is_safe
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import gather
from hubzarr.errors import DataError
from hubzarr.storage.blobs import Blob, Files
from hubzarr.storage.tree import ListedTree

OpenFile = Callable[[str], tuple[Files, str, int]]
"""Given a path or URL: the files that hold it, its path among them, and its size."""

_INLINE = "inline:"


@dataclass(frozen=True, repr=False)
class _ReferencedFiles(Files):
    origin: str
    inline: Mapping[str, bytes]
    targets: Mapping[str, tuple[Files, str, int]]
    remote = True

    def label(self, path: str) -> str:
        return self.origin if path in self.inline else without_secrets(path)

    def read(self, path: str, start: int, stop: int) -> bytes:
        if path in self.inline:
            return self.inline[path][start:stop]
        files, name, _ = self.targets[path]
        return files.read(name, start, stop)

    def subset(self, paths: set[str]) -> Files:
        inline = {path: self.inline[path] for path in paths if path in self.inline}
        return replace(self, inline=inline, targets={p: self.targets[p] for p in paths - {*inline}})


def holds_references(document: Json) -> bool:
    refs = document.get("refs", document)
    return isinstance(refs, dict) and any(key.endswith((".zarray", "zarr.json")) for key in refs)


class ReferenceTree(ListedTree):
    def __init__(self, document: Json, location: str, open_file: OpenFile, trusted: bool) -> None:
        """``trusted`` lets references lead anywhere, not just below their file's folder."""
        self._origin, self._location, self._trusted = without_secrets(location), location, trusted
        if document.get("gen"):
            raise DataError(f"{self._origin} generates references with 'gen'. Expand them first.")
        templates = document.get("templates")
        self._templates = templates if isinstance(templates, dict) else {}
        self._inline: dict[str, bytes] = {}
        refs = document.get("refs", document)
        urls = {
            ref[0] for ref in refs.values() if isinstance(ref, list) and ref and type(ref[0]) is str
        }
        self._resolved = {url: self._locate(self._expand(url)) for url in sorted(urls)}
        targets = sorted(set(self._resolved.values()))
        self._targets = dict(zip(targets, gather(open_file, targets, 16), strict=True))
        blobs = {key: self._blob(key, reference) for key, reference in refs.items()}
        files = _ReferencedFiles(self._origin, self._inline, self._targets)
        super().__init__(files, blobs, plain=False)

    def label(self, key: str) -> str:
        return f"{self._origin}/{key}".rstrip("/")

    def content_id(self, blob: Blob) -> Hashable:
        return self._origin, blob

    def stamp(self, folder: str) -> Hashable:
        statuses = [os.stat(path) for path in self._targets if os.path.exists(path)]
        return tuple((status.st_size, status.st_mtime_ns) for status in statuses)

    def _blob(self, key: str, reference: Any) -> Blob:
        if not is_safe(key):
            raise DataError(f"{self._origin} has the key {key!r}, which leaves the store. Mend it.")
        match reference:
            case dict():
                data = jsonio.dumps(reference)
            case str():
                encoded = reference.startswith("base64:")
                try:
                    data = base64.b64decode(reference[7:]) if encoded else reference.encode()
                except ValueError:
                    raise self._malformed(key) from None
            case [str(url)]:
                target = self._resolved[url]
                return Blob(target, 0, self._targets[target][2])
            case [str(url), int(offset), int(size)] if offset >= 0 and size >= 0:
                target = self._resolved[url]
                if offset + size > self._targets[target][2]:
                    raise DataError(
                        f"{self.label(key)} points past the end of {without_secrets(target)}. "
                        "Restore that file, or make the references again."
                    )
                return Blob(target, offset, size)
            case _:
                raise self._malformed(key)
        self._inline[_INLINE + key] = data
        return Blob(_INLINE + key, 0, len(data))

    def _malformed(self, key: str) -> DataError:
        return DataError(f"The reference {self.label(key)} is malformed. Make the file again.")

    def _expand(self, url: str) -> str:
        return re.sub(r"{{\s*(\w+)\s*}}", lambda m: str(self._templates.get(m[1], m[0])), url)

    def _locate(self, url: str) -> str:
        if url.startswith("file://"):
            path = url.removeprefix("file://")
            url = path if os.path.exists(path) else unquote(path)
        if "://" in self._location:
            base = urlsplit(self._location)._replace(query="").geturl().rpartition("/")[0]
            target = url if "://" in url or url[:1] == "/" else f"{base}/{url.removeprefix('./')}"
            inside = target.startswith(f"{base}/") and is_safe(target[len(base) + 1 :])
        else:
            base = os.path.dirname(os.path.abspath(self._location))
            target = url if "://" in url else os.path.normpath(os.path.join(base, url))
            inside = target.startswith(os.path.join(base, ""))
        if not inside and not self._trusted:
            raise DataError(
                f"{self._origin} refers to {without_secrets(url)}, outside its own folder. If you "
                "trust it to read and publish from there, pass --follow-references."
            )
        return target
