"""Read a repo's files by range: resolve each once, then use its signed link."""

import contextlib
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hubzarr._common.memo import Memo
from hubzarr._common.paths import join, parent, split_glob
from hubzarr._common.threads import Later
from hubzarr.arrays.frames import Buffer
from hubzarr.arrays.ranges import ByteRange, cut_large, plan_ranges
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, HubError, HubzarrError
from hubzarr.storage import transport
from hubzarr.storage.disk_cache import CachedFile, DiskCache
from hubzarr.storage.folder.tree import CheckedFile
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub import sharing
from hubzarr.storage.hub.address import Address
from hubzarr.storage.hub.cache import Cache
from hubzarr.storage.hub.links import Link, Resolver
from hubzarr.storage.hub.survey import HubSurvey
from hubzarr.storage.retries import Retries
from hubzarr.storage.spool import Spool
from hubzarr.storage.survey import Survey
from hubzarr.storage.tree import PIECE_BYTES, Blob, Demand, ListedTree, Place, Segment

if TYPE_CHECKING:
    from hubzarr.storage.hub.client import Client


_FEW_RANGES = 64  # so many can all be under way at once, and need no gaps spanned


def client_of(address: Address) -> "Client":
    from hubzarr.storage.hub.client import Client  # slow to import, and streaming never needs it

    return Client(address)


class HubTree(ListedTree):
    """The files of one commit. Unless that is given, the first request pins it for all others."""

    remote = True

    def __init__(
        self,
        resolver: Resolver,
        revision: str,
        commit: str | None = None,
        listed: str = "",
        cache: DiskCache | None = None,
    ) -> None:
        """Only the folder ``listed`` is ever listed."""
        self._resolver, self._revision, self._listed = resolver, revision, listed
        self.commit = commit
        self._expected: dict[str, File] = {}
        self._links: Memo[Link] = Memo(capacity=50_000)
        self._disk, self.cached = cache, cache is not None
        self._copies: Memo[CheckedFile | None] = Memo(capacity=200_000)
        sharing.volunteer()  # workers come and go, but the process that starts them stays

    def pinned(self) -> str:
        if self.commit is None:
            self.commit = client_of(self._resolver.address).head(self._revision)[0]
        return self.commit

    def at(self, commit: str | None = None) -> Self:
        return type(self)(self._resolver, self._revision, commit or self.pinned(), cache=self._disk)

    def survey(self) -> Survey | None:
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
        listing = self._list()
        self._expected = listing | self._expected
        return listing

    def _list(self) -> dict[str, File]:
        return client_of(self._resolver.address).listing(self.pinned(), self._listed)

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: file.size for path, file in self._listing.items()}

    def identify(self, path: str) -> File:
        return self._listing[path]

    def content_id(self, blob: Blob) -> Hashable:
        return self._listing[blob.path].digest, blob.offset, blob.size

    def expect(self, file: File) -> None:
        self._expected[file.path] = file

    def subset(self, paths: set[str]) -> Self:
        resolver = type(self._resolver)(self._resolver.address.portable())
        tree = type(self)(resolver, self._revision, self.pinned())
        tree._expected = {path: self._expected[path] for path in paths if path in self._expected}
        return tree

    def _version_of(self, path: str) -> str:
        return self.pinned()

    def link(self, path: str, refused: Link | None = None) -> Link:
        """Resolve the file, and raise unless it is the one that was expected."""
        if refused:
            self._links.discard(path, refused)
        link = self._links.get(path, lambda: self._resolver.resolve(self._version_of(path), path))
        if path in self._expected and link.denies(self._expected[path]):
            raise changed(self.label(path), "has changed")
        return link

    @property
    def _hub_cache(self) -> Cache:
        return Cache(self._resolver.address)  # that of the machine we are unpickled on

    def _copy(self, path: str) -> CheckedFile | None:
        """The whole file, if the Hub's cache on this machine has it."""
        return self._copies.get(path, partial(self._find_copy, path))

    def _find_copy(self, path: str) -> CheckedFile | None:
        stated = self.link(path).file
        with contextlib.suppress(HubzarrError, OSError):  # the network serves as well
            copy = self._hub_cache.find(self.pinned(), path) or self._hub_cache.find_blob(stated)
            if copy and copy.file.matches(stated._replace(size=copy.file.size)):
                return CheckedFile(copy.location, None, self.label(path))
        return None

    def _kept(self, path: str) -> CachedFile | None:
        """What the disk cache has of the file. Its key is the hash that the Hub states."""
        if self._disk is None:
            return None
        return self._disk.file(digest) if (digest := self.link(path).file.digest) else None

    def prepare(self, path: str) -> None:
        self._copy(path)

    def at_hand(self, path: str, start: int, stop: int) -> bool:
        if self._copy(path):
            return True
        kept = self._kept(path)
        return kept is not None and not len(
            Runs.of([start], [stop]).without(kept.held(start, stop))
        )

    def lead(self, path: str) -> float:
        return transport.pace_of(self.link(path).url).lead

    def distrust(self, path: str) -> None:
        if copy := self._copy(path):
            self._hub_cache.doubt(Path(copy.location))
            self._copies.discard(path, copy)
        elif kept := self._kept(path):
            kept.discard()

    def read(self, path: str, start: int, stop: int) -> bytes:
        with Spool() as spool:
            return bytes(spool.read_range(self, path, start, stop))

    def fetch(self, path: str, wanted: Runs, held: Runs, demand: Demand) -> list[Segment]:
        near: list[ByteRange] = []
        if self._copy(path):
            near = plan_ranges(wanted, held, PIECE_BYTES)
        elif kept := self._kept(path):
            on_disk = kept.held(wanted.starts.item(0), wanted.stops.item(-1))
            near = plan_ranges(wanted.without(wanted.without(on_disk)), held, PIECE_BYTES)
        if near:
            held = Runs.concatenate([held, Runs.of(*zip(*near, strict=True))]).sorted()
        pace = transport.pace_of(self.link(path).url)
        scattered = len(wanted.merged().starts) > _FEW_RANGES
        ranges = plan_ranges(
            wanted, held, pace.range_bytes, pace.gap_bytes * scattered, demand.ahead
        )
        far = cut_large(ranges, pace.range_bytes)
        return [
            *(Segment(*at, Later(partial(self._from_disk, path, at, demand))) for at in near),
            *(Segment(*at, self._download(path, at, demand)) for at in far),
        ]

    def _from_disk(self, path: str, at: ByteRange, demand: Demand) -> Buffer:
        if copy := self._copy(path):
            try:
                return copy.read(*at)
            except DataError:  # it was changed or deleted after it was found
                self._copies.discard(path, copy)
        elif (kept := self._kept(path)) and kept.read(
            at[0], data := demand.allocate(at[1] - at[0])
        ):
            return data
        return self._download(path, at, demand).result()

    def _download(self, path: str, at: ByteRange, demand: Demand) -> Later[Buffer]:
        span, link = transport.Span(*at, allocate=demand.allocate), self.link(path)
        sent = self._start(path, link, span, demand.ahead)

        def finish() -> Buffer:
            self._finish(path, link, span, sent)
            if kept := self._kept(path):
                kept.write(span.start, span.data)
            return span.data

        def mend_at_once(done: Future[transport.Reply]) -> None:
            # Naming `sent` here would make a cycle, which holds the bytes until it is collected.
            if not (done.cancelled() or done.exception() or done.result().status < 300):
                later.start()

        later = Later(finish, sent.cancel)
        sent.add_done_callback(mend_at_once)
        return later

    def _start(
        self, path: str, link: Link, span: transport.Span, ahead: bool = False
    ) -> Future[transport.Reply]:
        span.may_be_whole |= link.on_hub
        if path in self._expected:
            span.total = self._expected[path].size
        return self._resolver.start("GET", link.url, path, span=span, ahead=ahead)

    def _finish(
        self, path: str, link: Link, span: transport.Span, sent: Future[transport.Reply]
    ) -> tuple[Link, transport.Reply]:
        """Wait until the span has its bytes, and return what gave them."""
        retries = Retries()
        while (reply := self._resolver.fetch(link.url, path, sent, span=span)).status >= 300:
            if reply.status == 416:
                raise changed(self.label(path), "is shorter than it should be")
            if reply.status == 402:
                raise self._resolver.refuse(reply, self.pinned(), path)
            if not retries.again():
                raise HubError(
                    f"Cannot read {self.label(path)}: its download link keeps answering "
                    f"{reply.status}. Check your access and try again."
                )
            link = self.link(path, refused=link)  # most likely it has expired
            sent = self._start(path, link, span)
        return link, reply


def places(address: Address, revision: str | None, path: str) -> list[Place]:
    """What a path in a repo names or matches."""
    top, pattern = split_glob(path)
    tree = HubTree(Resolver(address), revision or "main", listed=top if pattern else parent(top))
    matched = bool(pattern) and not tree.has_folder(path)
    return [
        Place(tree, each, join(f"hf://datasets/{address.repo_id}", each), tree.size(each), matched)
        for each in (tree.glob(pattern, top) if matched else [path])
    ]
