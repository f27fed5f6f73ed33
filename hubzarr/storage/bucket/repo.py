"""Write to a bucket. Its journal stands in for commits."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hubzarr._common.paths import ancestors, as_folder, join, parent
from hubzarr._common.progress import log
from hubzarr.errors import UsageError
from hubzarr.storage.bucket import journal
from hubzarr.storage.bucket.remote import JOURNAL, STAGE, BucketAddress, BucketResolver
from hubzarr.storage.bucket.tree import BucketTree, CachedBucketTree
from hubzarr.storage.changes import Change, Put
from hubzarr.storage.disk_cache import DiskCache
from hubzarr.storage.hashes import Contents, File, changed
from hubzarr.storage.hub.address import NoSuchRepoError
from hubzarr.storage.hub.hosted import HostedRepo
from hubzarr.storage.hub.tree import client_of
from hubzarr.storage.repo import INDEX_FILE, BlobsLostError, MovedError, Repo
from hubzarr.storage.tree import MemoryTree, Tree


class BucketRepo(HostedRepo):
    """A dataset in a folder of a bucket."""

    atomic = git_like = False
    address: BucketAddress

    def __init__(
        self,
        address: BucketAddress,
        *,
        create: bool = False,
        private: bool = False,
        scratch: str,
        cache: DiskCache | None = None,
    ) -> None:
        """With ``create``, a missing bucket counts as empty, and ``prepare`` makes it."""
        self.address, self.scratch, self._cache = address, scratch, cache
        self.label = self.uri = address.label
        self.url = address.url
        self._creates, self._private = create, private
        self._neighbours: set[str] = set()
        self._missing = self._unindexed = False

    def tree(self) -> BucketTree:
        return BucketTree(BucketResolver(self.address), "", cache=self._cache)

    def cached_tree(self, patient: bool) -> Tree:
        return CachedBucketTree(BucketResolver(self.address), "", patient=patient)

    def identify(self, file: File, contents: Contents) -> File:
        return file.with_xet(contents)

    def look(self) -> tuple[Tree, str | None]:
        client = client_of(self.address)
        try:
            info = client.call(
                f"look up {self.label}", lambda: client.api.bucket_info(self.address.repo_id)
            )
        except NoSuchRepoError:
            if not self._creates:
                raise
            self._missing = True
            return MemoryTree({}), None
        self._missing = self._creates = False  # from now on, only an expired token can hide it
        if self._private and info.private is False:
            raise self.address.is_public()
        tree = self.tree()
        self._neighbours = tree.datasets_within()
        index = {INDEX_FILE: tree.identify(INDEX_FILE)} if INDEX_FILE in tree.sizes else {}
        self._unindexed = not index
        return tree, journal.version(index)

    def around(self) -> dict[str, Repo]:
        prefix = self.address.prefix
        indexes = [join(folder, INDEX_FILE) for folder in ancestors(prefix) if self._unindexed]
        folders = map(parent, replace(self.address, prefix="").look_up(indexes))
        return {
            prefix.removeprefix(as_folder(folder)): BucketRepo(
                replace(self.address, prefix=folder), scratch=self.scratch
            )
            for folder in folders
        }

    def prepare(self, paths: Sequence[str]) -> None:
        if inside := self._neighbours.intersection(itertools.chain(*map(ancestors, paths))):
            raise UsageError(
                f"{self.label}/{min(inside)} is a dataset of its own, which this would write into. "
                "Choose another prefix, or another --name, --split or --config."
            )
        if self._missing:
            client, name = client_of(self.address), self.address.repo_id
            private = self._private or None
            client.create(lambda: client.api.create_bucket(name, private=private, exist_ok=True))
            self._missing = self._creates = False
        self._prepared = True

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        sent = journal.stage(self.address, files)
        return [Put(file, delivered=file.xet if file.xet in sent else None) for file, _ in files]

    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str | None:
        steps, small = [], list[tuple[File, Contents | None]]()
        for change in changes:
            if not isinstance(change, Put):
                steps.append(journal.Step(change.path))
                continue
            file = change.file
            if change.data is not None:
                file = file if file.xet else file.with_xet(change.data)
                small.append((file, change.data))
            elif not file.xet:  # it was to stay as an index from elsewhere describes it
                raise changed(f"{self.label}/{file.path}", "has changed")
            steps.append(journal.Step(file.path, file.xet, file.size))
        # Readers of the old version find what the change displaces there, until it is over.
        old = self.address.look_up(step.path for step in steps).values()
        journal.stage(self.address, [*((file, None) for file in old), *small])
        now = self.address.look_up([INDEX_FILE, JOURNAL])
        if JOURNAL in now or journal.version(now) != parent:
            raise journal.moved(self.address)
        self._carry_out(journal.Journal(message, parent, steps))
        return next((step.xet for step in reversed(steps) if step.path == INDEX_FILE), parent)

    def _carry_out(self, change: journal.Journal, replaces: str | None = None) -> None:
        self._publishing = True
        journal.carry_out(self.address, change, replaces)
        self._publishing = False
        self.commits += 1

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with contextlib.suppress(NoSuchRepoError):  # looking tells whether that is an error
            while found := journal.find(self.address):
                if journal.is_abandoned(self.address, change := found[0]):
                    log.info("Finishing an earlier change to %s: %s.", self.label, change.message)
                    with contextlib.suppress(BlobsLostError, MovedError):
                        self._carry_out(*found)
                        self.resumed = change.message
        yield

    def finish(self) -> None:
        if not (self.commits or self._missing or self.address.look_up([JOURNAL])):
            with contextlib.suppress(MovedError):
                journal.sweep(self.address, None)

    def _left(self) -> str:
        if self._publishing:
            return self._half_published()
        sent = f"Nothing is published: whatever was sent is kept in {self.label}/{STAGE}."
        return sent if self._prepared else ""
