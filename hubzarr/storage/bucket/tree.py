"""Read a bucket as one index or one listing describes it, holding each file to its hash."""

import re
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from hubzarr._common import jsonio
from hubzarr._common.memo import Memo
from hubzarr._common.paths import ancestors, as_folder, basename, join, parent, split_glob, stem
from hubzarr.arrays.spec import NODE_FILES
from hubzarr.errors import HubError, UnreachableError, warn
from hubzarr.storage.bucket import journal
from hubzarr.storage.bucket.remote import (
    JOURNAL,
    STAGE,
    BucketAddress,
    BucketResolver,
    BucketSurvey,
    replaced,
)
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.cached_tree import CachedTree, warn_offline
from hubzarr.storage.hub.links import Link
from hubzarr.storage.hub.tree import HubTree
from hubzarr.storage.repo import INDEX_FILE, MovedError, retried
from hubzarr.storage.survey import Survey
from hubzarr.storage.transport import Reply, Span
from hubzarr.storage.tree import Place

_NOW = "now"  # stands where a repo has a commit


class BucketTree(HubTree):
    """The files of a dataset in a bucket. Its revision is the hash of the index that it gave."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.commit = None
        self._tags: dict[str, str | None] = {}  # the ETags of replies that were the right file's
        self._pins: Memo[Mapping[str, File]] = Memo()

    @property
    def _address(self) -> BucketAddress:
        assert isinstance(self._resolver.address, BucketAddress)
        return self._resolver.address

    def pinned(self) -> str:
        return _NOW

    def survey(self) -> Survey | None:
        return BucketSurvey(self._resolver, self._address)

    def get(self, path: str) -> bytes | None:
        if path != INDEX_FILE and (file := self._expected.get(path)):  # held to its hash
            jsonio.check_size(file.size, self.label(path))
            return self.read(path, 0, file.size)
        data = self._get(path)
        if data is not None and path == INDEX_FILE:
            self._revision = self._revision or _digest(data)
        return data

    def _get(self, path: str) -> bytes | None:
        found = self._resolver.download(_NOW, path)
        return found and found[0]

    @cached_property
    def _all(self) -> Mapping[str, File]:
        """A listing comes in pages, so it counts only if no change was published meanwhile."""
        address, folders = self._address, (self._listed, *ancestors(self._listed))
        signs = [join(f.rstrip("/"), name) for f in folders for name in (INDEX_FILE, JOURNAL)]

        def attempt() -> dict[str, File]:
            before, files = address.look_up(signs), address.listing(self._listed)
            if address.look_up(signs) != before:
                raise MovedError(f"{address.label} keeps changing. Try again later.")
            return before | files

        return retried(attempt)

    def datasets_within(self) -> set[str]:
        return self._within

    @cached_property
    def _within(self) -> set[str]:
        indexed = {parent(path) for path in self._all if basename(path) == INDEX_FILE} - {""}
        return {f for f in indexed if not any(join(f, name) in self._all for name in NODE_FILES)}

    def _list(self) -> dict[str, File]:
        passed = self._within | {STAGE, JOURNAL}
        return {p: file for p, file in self._all.items() if passed.isdisjoint((p, *ancestors(p)))}

    def _version_of(self, path: str) -> str:
        if (file := self._expected.get(path)) is None or not file.xet:
            file = (self._pins.get(None, self._pin_all) if file else self._listing).get(path)
        if file is None or not file.xet:
            raise replaced(self.label(path))
        return file.xet

    def _pin_all(self) -> Mapping[str, File]:
        """An index that was copied here has no Xet hashes, so it is tied to the files of now."""
        label = self._address.label
        if JOURNAL in self._all or self._revision not in ("", _digest(self._get(INDEX_FILE))):
            raise replaced(self.label(INDEX_FILE))
        warn(
            f"The index of {label} was made elsewhere, so the bucket is listed, and streamed files "
            f"are compared with the index by size alone. Run `hubzarr index {label}`."
        )
        return self._listing

    def _finish(self, path: str, link: Link, span: Span, sent: Future[Reply]) -> tuple[Link, Reply]:
        """A link that names no content may have come to lead to the file's successor."""
        try:
            link, reply = super()._finish(path, link, span, sent)
        except UnreachableError:  # as when a reply keeps having another size
            self._require_same(path, link, patient=False)
            raise
        tag, known = reply.headers.get("ETag"), self._tags.get(path)
        if stated := reply.headers.get("X-Xet-Hash"):
            vouched = stated == link.file.xet
        else:
            vouched = tag == known if known else _names_content(link)
        if not vouched:
            self._require_same(path, link)
        self._tags[path] = tag
        return link, reply

    def _require_same(self, path: str, link: Link, patient: bool = True) -> None:
        now = self._resolver.find(_NOW, link.file.path, patient)
        if now is None or now.file.xet != link.file.xet:
            raise replaced(self.label(path))


def _digest(data: bytes | None) -> str:
    return str(File.of_bytes("", data or b"").sha256)


def _names_content(link: Link) -> bool:
    hashes = re.findall(r"[0-9a-f]{64}", urlsplit(link.url).path)
    return str(link.file.xet) in link.url or any(each not in link.file.path for each in hashes)


class CachedBucketTree(BucketTree, CachedTree):
    """The same through whole copies. The cache has the latest of each path, and all by hash."""

    def survey(self) -> Survey | None:
        return None if self._offline else super().survey()

    def _get(self, path: str) -> bytes | None:
        copy = self._hub_cache.find(_NOW, path)
        try:
            link = (
                None
                if self._offline
                else self._resolver.find(_NOW, path, self._patient and not copy)
            )
        except UnreachableError:
            if not copy:
                raise
            warn_offline(self._address.label)
            self._offline, link = True, None
        # A page that is gone from the bucket still serves a dataset that was opened before.
        if copy and (link.file.matches(copy.file) if link else self._offline or path != INDEX_FILE):
            return self._contents(copy)
        if link is None or (data := super()._get(path)) is None:
            return None
        file = File.of_bytes(path, data).with_xet(data)
        self._keep(_NOW, data, file, file)
        return data


class _SourceTree(BucketTree):
    """A part of a bucket, whatever datasets it belongs to."""

    def _list(self) -> dict[str, File]:
        return dict(self._all)


def places(address: BucketAddress, path: str) -> list[Place]:
    """What a path in a bucket names or matches."""
    top, pattern = split_glob(path)
    resolver = BucketResolver(address)
    # A bucket may hold much else. The record and the zips of a store begin as its name does.
    tree = _SourceTree(resolver, "", listed=as_folder(top) if pattern else stem(top))
    if not pattern and tree.size(top) is not None and not top.lower().endswith(".zip"):
        tree = _SourceTree(resolver, "", listed=as_folder(parent(top)))  # it may refer to others
    matched = bool(pattern) and not tree.has_folder(path)
    paths = tree.glob(pattern, top) if matched else [path]
    for folder in (parent(each) for each in tree.sizes if basename(each) == JOURNAL):
        found = journal.find(replace(address, prefix=folder))
        changing = (join(folder, step.path) for step in found[0].steps) if found else ()
        if not found or {*paths} & {part for p in changing for part in (p, *ancestors(p))}:
            raise HubError(
                f"A change to {tree.label(folder)} is unfinished. Wait for it or, if it was "
                f"stopped, finish it with `hubzarr index {tree.label(folder)}`."
            )
    return [Place(tree, each, tree.label(each), tree.size(each), matched) for each in paths]
