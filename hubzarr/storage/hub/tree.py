"""Read a repo's files by range: resolve each once, then use its signed link."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from hubzarr._common.paths import join, parent, split_glob
from hubzarr._common.threads import Memo
from hubzarr.errors import HubError
from hubzarr.storage import transport
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub.address import Address
from hubzarr.storage.hub.links import Link, Resolver
from hubzarr.storage.hub.survey import HubSurvey
from hubzarr.storage.retries import Retries
from hubzarr.storage.tree import Blob, ListedTree, Place, Receive

if TYPE_CHECKING:
    from hubzarr.storage.hub.client import Client


def client_of(address: Address) -> "Client":
    from hubzarr.storage.hub.client import Client  # slow to import, and streaming never needs it

    return Client(address)


class HubTree(ListedTree):
    """The files of one commit. Unless that is given, the first request pins it for all others."""

    remote = True

    def __init__(
        self, resolver: Resolver, revision: str, commit: str | None = None, listed: str = ""
    ) -> None:
        """Only the folder ``listed`` is ever listed."""
        self._resolver, self._revision, self._listed = resolver, revision, listed
        self.commit = commit
        self._expected: dict[str, File] = {}
        self._links: Memo[Link] = Memo(capacity=50_000)

    def pinned(self) -> str:
        if self.commit is None:
            self.commit = client_of(self._resolver.address).head(self._revision)[0]
        return self.commit

    def at(self, commit: str | None = None) -> Self:
        return type(self)(self._resolver, self._revision, commit or self.pinned())

    def survey(self) -> HubSurvey:
        return HubSurvey(self._resolver, self.pinned())

    def label(self, path: str) -> str:
        return self._resolver.label(path).rstrip("/")

    def get(self, path: str) -> bytes | None:
        if (found := self._resolver.download(self.commit or self._revision, path)) is None:
            return None
        data, link = found
        self.commit = self.commit or link.commit
        return data

    @cached_property
    def _listing(self) -> Mapping[str, File]:
        listing = client_of(self._resolver.address).listing(self.pinned(), self._listed)
        self._expected = listing | self._expected
        return listing

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: file.size for path, file in self._listing.items()}

    def identify(self, path: str) -> File:
        return self._listing[path]

    def content_id(self, blob: Blob) -> Hashable:
        file = self._listing[blob.path]
        return file.sha256 or file.git, blob.offset, blob.size

    def expect(self, file: File) -> None:
        self._expected[file.path] = file

    def subset(self, paths: set[str]) -> Self:
        tree = type(self)(
            Resolver(self._resolver.address.portable()), self._revision, self.pinned()
        )
        tree._expected = {path: self._expected[path] for path in paths if path in self._expected}
        return tree

    def link(self, path: str) -> Link:
        """Resolve the file, and raise unless it is the one that was expected."""
        link = self._links.get(path, partial(self._resolver.resolve, self.pinned(), path))
        if path in self._expected and link.denies(self._expected[path]):
            raise changed(self.label(path), "has changed")
        return link

    def read(self, path: str, start: int, stop: int) -> bytes:
        return self._fetch(path, transport.Span(start, stop)) if start < stop else b""

    def stream(self, path: str, start: int, cuts: Sequence[int], receive: Receive) -> None:
        self._fetch(path, transport.Span(start, cuts[-1], cuts=cuts, receive=receive))

    def _fetch(self, path: str, span: transport.Span) -> bytes:
        if path in self._expected:
            span.total = self._expected[path].size
        retries, may_be_whole = Retries(), span.may_be_whole
        while True:
            link = self.link(path)
            span.may_be_whole = may_be_whole or link.on_hub
            reply = self._resolver.fetch(link.url, path, span=span)
            if reply.status < 300:
                return reply.body
            if reply.status == 416:
                raise changed(self.label(path), "is shorter than it should be")
            if reply.status == 402:
                raise self._resolver.refuse(reply, self.pinned(), path)
            self._links.discard(path, link)  # most likely it has expired
            if not retries.again():
                raise HubError(
                    f"Cannot read {self.label(path)}: its download link keeps answering "
                    f"{reply.status}. Check your access and try again."
                )


def places(address: Address, revision: str | None, path: str) -> list[Place]:
    """What a path in a repo names or matches."""
    top, pattern = split_glob(path)
    tree = HubTree(Resolver(address), revision or "main", listed=top if pattern else parent(top))
    matched = bool(pattern) and not tree.has_folder(path)
    return [
        Place(tree, each, join(f"hf://datasets/{address.repo_id}", each), tree.size(each), matched)
        for each in (tree.glob(pattern, top) if matched else [path])
    ]
