"""A store on a plain web server, which may offer no listing at all."""

import html
import posixpath
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse
from urllib.parse import quote, unquote, urlsplit

import numpy as np

from hubzarr import limits
from hubzarr._common import jsonio
from hubzarr._common.memo import Memo
from hubzarr._common.paths import as_folder, glob, is_safe, join, split_glob
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import gather
from hubzarr.arrays.grid import Keys
from hubzarr.errors import DataError, HubError
from hubzarr.storage import transport
from hubzarr.storage.tree import Blob, Place, Tree, is_litter

_MOST_PROBES = 5_000_000


class WebTree(Tree):
    """A URL whose nodes come from index pages and consolidated metadata, and chunks by probing."""

    remote = True

    def __init__(self, url: str) -> None:
        self.url = url
        self._sizes: Memo[int | None] = Memo()

    def _url(self, path: str) -> str:
        parts = urlsplit(self.url)
        below = f"{parts.path.rstrip('/')}/{quote(path.lstrip('/'))}"
        return parts._replace(path=below).geturl() if path else self.url

    def label(self, path: str) -> str:
        return without_secrets(self._url(path)).rstrip("/")

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        span = transport.Span(start, stop, may_be_whole=True)
        self._accepted(self._get(path, span), path)
        return bytes(span.data)

    def _get(self, path: str, span: transport.Span) -> transport.Reply:
        return transport.request("GET", self._url(path), self.label(path), span=span, follow=True)

    def content_id(self, blob: Blob) -> Hashable:
        """A label lacks the query, which may be what chooses the file."""
        return self._url(blob.path), blob.offset, blob.size

    def _ask_size(self, path: str) -> int | None:
        """Only a 404 means absent: taking any other failure for that would invent fill values."""
        reply = transport.request("HEAD", self._url(path), self.label(path), follow=True)
        if reply.status in (403, 405):  # a signed link is good for GET alone
            reply = self._get(path, transport.Span(0, 1, may_be_whole=True))
        if reply.status == 404:
            return None
        length = self._accepted(reply, path).headers.get("Content-Length", "")
        if reply.status == 206:
            length = reply.headers.get("Content-Range", "").partition("/")[2]
        return int(length) if length.isdecimal() else len(self._page(path))

    def _page(self, path: str) -> bytes:
        url, label = self._url(path), self.label(path)
        reply = transport.request("GET", url, label, follow=True, limit=limits.METADATA_BYTES)
        return reply.body if reply.status == 200 else b""

    def _accepted(self, reply: transport.Reply, path: str) -> transport.Reply:
        if reply.status >= 300:
            raise HubError(
                f"Cannot read {self.label(path)}: the server answered {reply.status}. Check the "
                "URL and your access; for a bucket, use its own scheme, such as s3:// or gs://."
            )
        return reply

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for node in self._consolidated_nodes():
            while node and is_safe(node):
                parent, name = posixpath.split(node)
                folders.setdefault(f"{parent}/".lstrip("/"), set()).add(name)
                node = parent
        return folders

    def _consolidated_nodes(self) -> list[str]:
        for key in ("zarr.json", ".zmetadata"):
            if (data := self.get(key)) is not None:
                document = jsonio.loads(data, self.label(key))
                if key == ".zmetadata":
                    return [posixpath.dirname(name) for name in document.get("metadata", ())]
                return list((document.get("consolidated_metadata") or {}).get("metadata", ()))
        return []

    def size(self, path: str) -> int | None:
        return self._sizes.get(path, lambda: self._ask_size(path))

    def _names(self, folder: str) -> tuple[list[str], list[str]]:
        page = self._page(folder or "/").decode(errors="replace")
        links = {unquote(html.unescape(link)) for link in re.findall(r'href="([^"?#:]+)"', page)}
        names = {link.removeprefix("./") for link in links}
        names = {n for n in names if is_safe(n.rstrip("/"))}
        folders = {name[:-1] for name in names if name.count("/") == 1 and name.endswith("/")}
        if not page and not self._folders:
            raise DataError(
                f"Cannot tell what {self.label(folder)} holds: the server lists nothing and there "
                "is no consolidated metadata. Check the URL, or download the store first."
            )
        files = sorted(name for name in names if "/" not in name)
        return files, sorted(folders | self._folders.get(folder, set()))

    def listdir(self, folder: str) -> tuple[list[str], list[str]]:
        files, folders = ([*filterfalse(is_litter, names)] for names in self._names(folder))
        return files, folders

    def litter(self, folder: str) -> list[str]:
        return [*filter(is_litter, self._names(folder)[1])]

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        files, folders = self.listdir(folder)
        yield from self._probe(folder, files)
        for name in folders:
            yield from ((f"{name}/{key}", size) for key, size in self.walk(f"{folder}{name}/"))

    def walk_array(self, folder: str, keys: Keys) -> Iterator[tuple[str, int]]:
        if keys.grid.size > _MOST_PROBES:
            raise DataError(
                f"{self.label(folder)} may have {keys.grid.size:,} chunks, too many to look for "
                "over HTTP. Use the bucket's own scheme, such as s3://, or download the store."
            )
        ids = np.arange(keys.grid.size)
        found = self._probe(folder, keys.names(ids))
        if not found and not keys.prefix and keys.separator == ".":
            found = self._probe(folder, replace(keys, separator="/").names(ids))
        return iter(found)

    def _probe(self, folder: str, names: list[str]) -> list[tuple[str, int]]:
        sizes = gather(lambda name: self._ask_size(folder + name), names, 16)
        return [(name, size) for name, size in zip(names, sizes, strict=True) if size is not None]


def matches(url: str) -> list[Place]:
    """What a URL with wildcards matches in the server's index pages."""
    parts = urlsplit(url)
    top, pattern = split_glob(parts.path)
    if "*" not in pattern:
        return []
    tree, folders = WebTree(parts._replace(path=f"{top}/").geturl()), {""}

    def names_in(path: str) -> list[str]:
        files, below = tree.listdir(as_folder(path)) if path in folders else ([], [])
        folders.update(join(path, name) for name in below)
        return files + below

    def place(path: str) -> Place:
        own = WebTree(tree._url(path))
        size = None if path in folders else own.size("")
        return Place(own, "", join(tree.label(""), path), size, matched=True)

    if not (found := [*filter(None, glob(unquote(pattern), names_in))]):
        raise DataError(
            f"Nothing that {tree.label('')} lists matches {pattern!r}. Give the URL of each file."
        )
    return gather(place, found, 16)
