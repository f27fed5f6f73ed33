"""What publishing needs from a place, be it a folder or a repo on the Hub."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from hubzarr.errors import DataError, HubError
from hubzarr.indexing.building import Indexer
from hubzarr.indexing.model import INDEX_FILE, Entry, Index, NewerFormatError
from hubzarr.indexing.snapshot import Repo, Survey
from hubzarr.storage import transport
from hubzarr.storage.blobs import Blob, read_blob
from hubzarr.storage.changes import Change, Put
from hubzarr.storage.hashes import File
from hubzarr.stores import record

T = TypeVar("T")

ATTRIBUTES_FILE = ".gitattributes"
SHARD_RULE = "**/c/** filter=lfs diff=lfs merge=lfs -text"
_OTHER_RULES = {
    ".zip": "*.zip filter=lfs diff=lfs merge=lfs -text",
    ".parquet": "*.parquet filter=lfs diff=lfs merge=lfs -text",
}
_METADATA_RULE = "zarr.json -filter -diff -merge text"


class MovedError(HubError):
    """The destination is no longer as it was last seen, or may not be. Look again."""


class BlobsLostError(HubError):
    """The Hub has dropped files that were sent but not yet committed. Send them again."""


def retried(attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Call ``attempt`` again after each ``MovedError``, until it fails often with no progress."""
    failures = 0
    while True:
        before = progress()
        try:
            return attempt()
        except MovedError:
            failures = 1 if progress() > before else failures + 1
            if failures == 2 * transport.ATTEMPTS:
                raise
            time.sleep(transport.backoff(failures))


@dataclass(frozen=True, eq=False)
class State:
    """A destination at one moment."""

    repo: Repo
    survey: Survey
    version: str | None  # what a commit names as its parent

    def read(self, path: str) -> bytes | None:
        size = self.survey.sizes.get(path)
        return None if size is None else read_blob(self.survey.tree.files, Blob(path, 0, size))

    def holds(self, file: File) -> bool:
        held = self.survey.holds(file)
        if held is None:
            held = File.of_bytes(file.path, self.read(file.path) or b"").matches(file)
        return bool(held)

    @cached_property
    def readme(self) -> bytes | None:
        return self.read("README.md")

    @cached_property
    def index(self) -> Index | None:
        return self.repo.index() if INDEX_FILE in self.survey.sizes else None

    def salvaged_index(self) -> tuple[list[Entry], list[str]]:
        """The stores and the pending paths of the index, or nothing if it is damaged."""
        try:
            if self.index is None:
                return [], []
            stores = list(self.index.stores())
            for store in stores:
                store.all_files()
            return stores, self.index.pending.get()
        except NewerFormatError:
            raise
        except DataError:
            return [], []

    @cached_property
    def stores(self) -> list[Entry]:
        """Without an index, our own stores are found again, so that none drops out of the next."""
        if self.index is not None:
            return list(self.index.stores())
        if not any(path.endswith((record.SUFFIX, ".zarr.zip")) for path in self.survey.sizes):
            return []
        return Indexer(self.survey).entries(lambda found: [s for s in found if s.record])

    @property
    def pending(self) -> list[str]:
        return self.index.pending.get() if self.index else []

    def attributes_for(self, paths: Sequence[str]) -> bytes | None:
        """``.gitattributes`` with the rules that these files need; None if it has them all."""
        return with_rules(self.read(ATTRIBUTES_FILE) or b"", paths)


def with_rules(attributes: bytes, paths: Sequence[str]) -> bytes | None:
    """``attributes`` and the rules for these files that it lacks; None if it lacks none."""
    rules = [SHARD_RULE]
    rules += [rule for end, rule in _OTHER_RULES.items() if any(p.endswith(end) for p in paths)]
    if any(path.endswith("zarr.json") and "/c/" in f"/{path}" for path in paths):
        rules.append(_METADATA_RULE)  # for a group or an array that is itself called "c"
    present = {b" ".join(line.split()) for line in attributes.splitlines()}
    missing = "".join(f"{rule}\n" for rule in rules if rule.encode() not in present)
    if not missing:
        return None
    separator = b"\n" if attributes and not attributes.endswith(b"\n") else b""
    return attributes + separator + missing.encode()


class Sink(Protocol):
    """Takes files as they are packed, on whichever machine that is. It pickles."""

    @property
    def scratch(self) -> str: ...

    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        """Make the files ready for a commit. Their folder is removed afterwards."""


class Destination(ABC):
    label: str
    url: str | None = None  # None for a folder
    revision: str | None = None
    atomic: bool
    """Whether the changes of one commit become visible together."""
    workers: int
    commits = 0  # made so far

    @abstractmethod
    def look(self) -> State: ...

    def turn(self) -> AbstractContextManager[None]:
        """Within this, no commit is half done. Writers look and commit inside it."""
        return nullcontext()

    def require_writable(self, path: str) -> None:  # noqa: B027
        """Raise if a store must not be written at ``path``."""

    def look_if_reachable(self, notes: list[str]) -> State:
        """For a dry run, which should also work offline."""
        return self.look()

    @abstractmethod
    def prepare(self, paths: Sequence[str]) -> None:
        """Make the place ready for these files. Nothing is written before this."""

    @abstractmethod
    def sink(self, scratch_dir: str | None) -> Sink: ...

    @abstractmethod
    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str | None:
        """Apply changes to version ``parent`` and return the new one, or raise ``MovedError``."""

    def staged(self, name: str) -> Mapping[str, Put]:
        """The files that an earlier run of the upload ``name`` put aside."""
        return {}

    def stage(self, name: str, files: Sequence[Put]) -> list[Put]:
        """Put delivered files aside where they outlast this process, unseen by readers."""
        return list(files)

    def unstage(self, name: str) -> None:  # noqa: B027
        """Drop what was put aside."""
