"""A place that holds a dataset, and can be changed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hubzarr.errors import HubError
from hubzarr.storage.changes import Change, CommitSize, Put
from hubzarr.storage.hashes import Contents, File
from hubzarr.storage.retries import ATTEMPTS, Retries
from hubzarr.storage.tree import Tree

T = TypeVar("T")
Target = str | os.PathLike[str]

INDEX_FILE = "hubzarr.json"
"""Every change rewrites this file, so it can stand for a version where there are no commits."""


class MovedError(HubError):
    """The repo is no longer as it was last seen, or may not be. Look again."""


class BlobsLostError(HubError):
    """The Hub has dropped files that were sent but not yet committed. Send them again."""


def retried(attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Call ``attempt`` again after each ``MovedError``, until it fails often with no progress."""
    retries = Retries(2 * ATTEMPTS)
    while True:
        before = progress()
        try:
            return attempt()
        except MovedError:
            if progress() > before:
                retries.failures = 0
            if not retries.again():
                raise


class Repo(ABC):
    """A folder, a Hub repo or a bucket. Ask it what it can do, never what it is. It pickles."""

    remote: bool
    """Whether files have to be sent there, and fetched from there."""
    hashed: bool
    """Whether it tells the hash of a file that is not read."""
    git_like = True
    """Whether it is a dataset repo or may become one, with limits on files and a viewer."""
    atomic: bool
    """Whether the changes of one commit become visible together."""
    workers: int  # how many jobs should pack and deliver at once

    label: str
    uri: str  # as a source, and for stock readers
    url: str | None = None  # for people
    revision: str | None = None
    scratch: str  # where files are packed
    commits = 0  # made so far
    title = ""  # of the change that is being made, for a pull request
    resumed: str | None = None  # the title of an earlier run's change, if a turn has finished it

    @cached_property
    def commit_size(self) -> CommitSize:
        return CommitSize()

    @abstractmethod
    def tree(self) -> Tree:
        """Its files, for a reader. Nothing is asked of the place yet."""

    def cached_tree(self, patient: bool) -> Tree:
        """Its files through copies on this machine, which serve if the place does not answer."""
        return self.tree()

    def identify(self, file: File, contents: Contents) -> File:
        """A file that is to be written, with the hash that it will be known by."""
        return file

    def has_commit(self, commit: str) -> bool:
        return False

    def require_write_access(self) -> None:  # noqa: B027
        """Raise now if writing is bound to fail."""

    def require_valid_card(self, readme: bytes) -> None:  # noqa: B027
        """Raise now if a commit with this README.md would be refused."""

    def turn(self) -> AbstractContextManager[None]:
        """Within this, no commit is half done. Writers look and commit inside it."""
        return nullcontext()

    @abstractmethod
    def look(self) -> tuple[Tree, str | None]:
        """Its files now, for a writer, and the version that a commit names as its parent."""

    def around(self) -> Mapping[str, "Repo"]:
        """If the last look found no index: the datasets above, by this folder's path in each."""
        return {}

    @abstractmethod
    def prepare(self, paths: Sequence[str]) -> None:
        """Make the place ready for these files. Nothing is written before this."""

    @abstractmethod
    def deliver(self, files: Sequence[tuple[File, Path]], run: str) -> list[Put]:
        """Make packed files ready for a commit. Their folder is removed afterwards."""

    def with_delivered(self, files: Iterable[Put]) -> Tree | None:
        """Its files as they will be with these, if they can be read ahead of the commit."""
        return None

    def portable(self) -> "Repo":
        """The same repo, such that other machines can deliver to it."""
        return self

    def secret(self) -> str | None:
        """What lets us write there now. Once it is renewed, portable copies are out of date."""
        return None

    @abstractmethod
    def commit(self, changes: Sequence[Change], parent: str | None, message: str) -> str | None:
        """Apply changes to version ``parent`` and return the new one, or raise ``MovedError``."""

    def finish(self) -> None:  # noqa: B027
        """Note that the last commit is made."""

    def remains(self) -> str:
        """For an error: what an unfinished change has left there, and how to go on."""
        return ""

    def staged(self, name: str) -> Mapping[str, Put]:
        """The files that an earlier run of the upload ``name`` put aside."""
        return {}

    def stage(self, name: str, files: Sequence[Put]) -> list[Put]:
        """Put delivered files aside where they outlast this process, unseen by readers."""
        return list(files)

    def unstage(self, name: str) -> None:  # noqa: B027
        """Drop what was put aside."""
