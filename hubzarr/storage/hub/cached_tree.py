"""Read a repo's files from the Hub cache, which serves them offline once they are downloaded."""

import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from huggingface_hub import constants

from hubzarr._common import jsonio
from hubzarr._common.threads import Memo, gather
from hubzarr.arrays.frames import Buffer
from hubzarr.errors import DataError, HubError, UnreachableError, warn
from hubzarr.storage import transport
from hubzarr.storage.folder.tree import CheckedFile
from hubzarr.storage.hashes import File, changed
from hubzarr.storage.hub.cache import Cache, Copy
from hubzarr.storage.hub.links import DOWNLOAD_ATTEMPTS, Resolver, arrives_damaged
from hubzarr.storage.hub.survey import CachedSurvey
from hubzarr.storage.hub.tree import HubTree
from hubzarr.storage.tree import Receive, Tree

LEAST_PART_BYTES = 64 * 2**20
_MOST_PARTS = 8  # of one file, each on a connection of its own
_PIECE_BYTES = 2**20


class CachedTree(HubTree):
    """The files of one commit, each downloaded whole when it is first read."""

    remote = False

    def __init__(
        self, resolver: Resolver, revision: str, commit: str | None = None, *, patient: bool = True
    ) -> None:
        """Unless ``patient``, a Hub that does not answer at all is given up on quickly."""
        super().__init__(resolver, revision, commit)
        self._patient, self._offline = patient, False
        self._files: Memo[CheckedFile] = Memo(capacity=200_000)

    @property
    def _cache(self) -> Cache:
        return Cache(self._resolver.address.repo_id)  # that of the machine we are unpickled on

    def at(self, commit: str | None = None) -> Self:
        tree = super().at(commit)
        tree._offline = self._offline
        return tree

    def survey(self) -> CachedSurvey:
        return CachedSurvey(self._resolver, self.pinned(), self._offline)

    def get(self, path: str) -> bytes | None:
        copy = self._small(self.commit, path) if self.commit else self._pin(path)
        if copy is None:
            return None
        jsonio.check_size(copy.file.size, self.label(path))
        return CheckedFile(copy.location, None, self.label(path)).read(0, copy.file.size)

    def _pin(self, path: str) -> Copy | None:
        """Fetch the first file, and with it learn the commit: from the Hub, else from the cache."""
        cache, revision, repo_id = self._cache, self._revision, self._resolver.address.repo_id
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
        if copy := self._cache.find(commit, path):
            return copy
        if (found := self._resolver.download(commit, path)) is None:
            return None
        data, link = found
        file = File.of_bytes(path, data)

        def fill(location: Path) -> File:
            location.write_bytes(data)
            return file

        return self._cache.add(commit, file, link.file.sha256 or link.file.git, fill)

    def read(self, path: str, start: int, stop: int) -> bytes:
        file = self._files.get(path, partial(self._open, path))
        try:
            return file.read(start, stop)
        except DataError:  # the copy was damaged or deleted after it was opened
            self._files.discard(path, file)
            return self._files.get(path, partial(self._open, path)).read(start, stop)

    def stream(self, path: str, start: int, cuts: Sequence[int], receive: Receive) -> None:
        Tree.stream(self, path, start, cuts, receive)

    def _open(self, path: str) -> CheckedFile:
        expected = self._expected.get(path)
        copy = self._cache.find(self.pinned(), path)
        if copy is None and expected and self._offline:  # it may have come with another commit
            copy = self._cache.find_blob(expected)
        if copy is None or (expected and expected.matches(copy.file) is False):
            copy = self._download(expected or self.identify(path))
        return CheckedFile(copy.location, None, self.label(path))

    def _download(self, expected: File) -> Copy:
        label = self.label(expected.path)
        try:
            stated = self.link(expected.path).file
        except UnreachableError as error:
            raise UnreachableError(
                f"{label} is not in the cache, or was damaged there, and the Hub cannot be "
                "reached. Load it once while online; with columns=, only those columns are "
                f"downloaded. {error}"
            ) from None
        wanted = expected._replace(
            sha256=stated.sha256 or expected.sha256, git=stated.git or expected.git
        )

        def fill(location: Path) -> File:
            for _ in range(DOWNLOAD_ATTEMPTS):
                self._save(wanted, location)
                if wanted.matches(file := File.on_disk(wanted.path, location)) is not False:
                    return file
            raise arrives_damaged(label)

        copy = self._cache.add(self.pinned(), wanted, stated.sha256 or stated.git, fill)
        if expected.matches(copy.file) is False:  # the Hub states another kind of hash
            raise changed(label, "has changed")
        return copy

    def _save(self, file: File, location: Path) -> None:
        step, turn = max(LEAST_PART_BYTES, -(-file.size // _MOST_PARTS)), threading.Lock()

        def save_part(start: int) -> None:
            def write(piece: Buffer) -> None:
                with turn, self._cache.writing():  # or a full disk would pass for a bad network
                    output.seek(span.start)
                    output.write(piece)

            stop = min(start + step, file.size)
            cuts = [*range(start + _PIECE_BYTES, stop, _PIECE_BYTES), stop]
            span = transport.Span(start, stop, may_be_whole=True, cuts=cuts, receive=write)
            self._fetch(file.path, span)

        with location.open("wb") as output:
            gather(save_part, range(0, file.size, step))


def warn_offline(label: str) -> None:
    if not constants.HF_HUB_OFFLINE:
        warn(f"The Hub cannot be reached, so {label} is read from the cache.")
