"""Read a repo's files from the Hub cache, which serves them offline once they are downloaded."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from huggingface_hub import constants

from hubzarr._common import jsonio
from hubzarr._common.memo import Memo
from hubzarr.arrays.runs import Runs
from hubzarr.errors import DataError, HubError, UnreachableError, warn
from hubzarr.storage import transport
from hubzarr.storage.folder.tree import CheckedFile
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub.cache import Copy
from hubzarr.storage.hub.links import DOWNLOAD_ATTEMPTS, Resolver, arrives_damaged
from hubzarr.storage.hub.survey import CachedSurvey
from hubzarr.storage.hub.tree import HubTree
from hubzarr.storage.survey import Survey
from hubzarr.storage.tree import Demand, Segment, Tree

LEAST_PART_BYTES = 64 * 2**20
_MOST_PARTS = 8  # of one file, each on a connection of its own


@dataclass(kw_only=True)
class _SavedSpan(transport.Span):
    """Bytes that go straight into a file. One thread writes all spans, so none needs a lock."""

    output: BinaryIO

    def write(self, at: int, piece: bytes) -> None:
        self.output.seek(at)
        self.output.write(piece)


class CachedTree(HubTree):
    """The files of one commit, each downloaded whole when it is first read."""

    remote = False
    _copies: Memo[CheckedFile]  # type: ignore[assignment]

    def __init__(
        self, resolver: Resolver, revision: str, commit: str | None = None, *, patient: bool = True
    ) -> None:
        """Unless ``patient``, a Hub that does not answer at all is given up on quickly."""
        super().__init__(resolver, revision, commit)
        self._patient, self._offline = patient, False

    def at(self, commit: str | None = None) -> Self:
        tree = type(self)(self._resolver, self._revision, commit or self.pinned())
        tree._offline = self._offline
        return tree

    def survey(self) -> Survey | None:
        return CachedSurvey(self._resolver, self.pinned(), self._offline)

    def get(self, path: str) -> bytes | None:
        copy = self._small(self.commit, path) if self.commit else self._pin(path)
        return self._contents(copy) if copy else None

    def _contents(self, copy: Copy) -> bytes:
        jsonio.check_size(copy.file.size, label := self.label(copy.file.path))
        return CheckedFile(copy.location, None, label).read(0, copy.file.size)

    def _pin(self, path: str) -> Copy | None:
        """Fetch the first file, and with it learn the commit: from the Hub, else from the cache."""
        cache, revision, repo_id = self._hub_cache, self._revision, self._resolver.address.repo_id
        cached = cache.find(last := cache.commit_of(revision), path)
        try:
            link = self._resolver.find(revision, path, self._patient and not cached)
        except UnreachableError:
            if not cached:
                raise
            warn_offline(repo_id)
            self.commit, self._offline = last, True
            return cached
        if link is None:
            return None
        if link.commit is None:
            raise HubError(f"The reply for {self.label(path)} is not a Hub's. Check HF_ENDPOINT.")
        self.commit, copy = link.commit, self._small(link.commit, path)
        cache.remember(revision, link.commit)
        return copy

    def _small(self, commit: str, path: str) -> Copy | None:
        if copy := self._hub_cache.find(commit, path):
            return copy
        if self._offline:
            raise UnreachableError(
                f"{self.label(path)} is not in the cache, and the Hub cannot be reached. Load it "
                "once while online."
            )
        if (found := self._resolver.download(commit, path)) is None:
            return None
        data, link = found
        return self._keep(commit, data, File.of_bytes(path, data), link.file)

    def _keep(self, commit: str, data: bytes, file: File, stated: File) -> Copy:
        def fill(location: Path) -> File:
            location.write_bytes(data)
            return file

        return self._hub_cache.add(commit, file, stated, fill)

    def read(self, path: str, start: int, stop: int) -> bytes:
        copy = self._copy(path)
        try:
            return copy.read(start, stop)
        except DataError:  # it was damaged or deleted after it was opened
            self._copies.discard(path, copy)
            return self._copy(path).read(start, stop)

    def prepare(self, path: str) -> None:
        pass

    def at_hand(self, path: str, start: int, stop: int) -> bool:
        return True

    def fetch(self, path: str, wanted: Runs, held: Runs, demand: Demand) -> list[Segment]:
        return Tree.fetch(self, path, wanted, held, demand)

    def _copy(self, path: str) -> CheckedFile:
        return self._copies.get(path, partial(self._open, path))

    def _open(self, path: str) -> CheckedFile:
        expected = self._expected.get(path)
        copy = self._hub_cache.find(self.pinned(), path)
        if expected and (expected.xet or (copy is None and self._offline)):
            copy = self._hub_cache.find_blob(expected) or copy  # it may be of another version
        if copy is None or (expected and self._differs(expected, copy.file)):
            try:
                copy = self._add_copy(expected or self.identify(path))
            except UnreachableError as error:
                raise UnreachableError(
                    f"{self.label(path)} is not in the cache, or was damaged there, and the Hub "
                    "cannot be reached. Load it once while online; with columns=, only those "
                    f"columns are downloaded. {error}"
                ) from None
        return CheckedFile(copy.location, None, self.label(path))

    def _differs(self, expected: File, copy: File) -> bool:
        """Only a commit vouches for a copy whose hashes cannot be compared."""
        same = expected.matches(copy)
        return same is False or (same is None and self.commit is None)

    def _add_copy(self, expected: File) -> Copy:
        label, stated = self.label(expected.path), self.link(expected.path).file
        wanted = expected._replace(
            sha256=stated.sha256 or expected.sha256,
            git=stated.git or expected.git,
            xet=stated.xet,
        )

        def fill(location: Path) -> File:
            for _ in range(DOWNLOAD_ATTEMPTS):
                self._save(wanted, location)
                if wanted.matches(file := wanted.hashed_alike(location)) is not False:
                    return file
            raise arrives_damaged(label)

        copy = self._hub_cache.add(self.pinned(), wanted, stated, fill)
        if expected.matches(copy.file) is False:  # the Hub states another kind of hash
            raise changed(label, "has changed")
        return copy

    def _save(self, file: File, location: Path) -> None:
        path, size = file.path, file.size
        step, link = max(LEAST_PART_BYTES, -(-size // _MOST_PARTS)), self.link(path)
        with location.open("wb") as output:
            spans = [
                _SavedSpan(at, min(at + step, size), may_be_whole=True, output=output)
                for at in range(0, size, step)
            ]
            requests = [self._start(path, link, span) for span in spans]
            try:
                for span, sent in zip(spans, requests, strict=True):
                    self._finish(path, link, span, sent)
            finally:
                for sent in requests:
                    sent.cancel()


def warn_offline(label: str) -> None:
    if not constants.HF_HUB_OFFLINE:
        warn(f"The Hub cannot be reached, so {label} is read from the cache.")
