"""The operations of a commit, and how to order many so that each prefix is safe to stop at."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hubzarr import limits
from hubzarr._common.paths import basename
from hubzarr.arrays.spec import METADATA_FILES
from hubzarr.storage.hashes import File

INLINE_BYTES = 100 * 10**6
"""What one commit may carry of the files that the Hub keeps in git."""

_FEWEST_OPERATIONS = 20  # a commit this small does not fail for its size
_COMMITS_BEFORE_GROWING = 10


@dataclass(frozen=True)
class Put:
    """A file and one way to come by its contents."""

    file: File
    data: bytes | None = None
    delivered: Any = None  # what the repo made of it, ahead of the commit
    found_at: str | None = None  # a commit that has it at the same path
    in_git: bool = False  # there; the client then downloads it and sends it again

    @classmethod
    def of(cls, path: str, data: bytes) -> "Put":
        return cls(File.of_bytes(path, data), data)

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def inline_bytes(self) -> int:
        """How much it may add to the body of a commit."""
        inline = self.data is not None or self.in_git
        return self.file.size if inline and self.file.size <= limits.GIT_FILE_BYTES else 0

    def landed(self, commit: str | None) -> "Put":
        """The same file, to be copied from now on from a commit that has it."""
        return Put(self.file, found_at=commit, in_git=bool(self.inline_bytes))


@dataclass(frozen=True)
class Delete:
    """A file to remove."""

    path: str
    inline_bytes = 0


Change = Put | Delete


def puts(files: Mapping[str, bytes]) -> list[Put]:
    return [Put.of(path, data) for path, data in files.items()]


def is_metadata(path: str) -> bool:
    return basename(path) in METADATA_FILES


def top_down(path: str) -> tuple[int, bool, str]:
    """Sorts metadata so that a group goes before all that it holds."""
    return path.count("/"), basename(path) == ".zattrs", path


class CommitSize:
    """How much a commit may hold. It halves after a failure, and grows back slowly."""

    def __init__(self) -> None:
        self._operations, self._successes = limits.COMMIT_OPERATIONS, 0

    def fits(self, changes: Sequence[Change]) -> bool:
        return _weight(len(changes), _inline_bytes(changes)) <= self._operations

    def cut(self, changes: Iterable[Change], last: Sequence[Change] = ()) -> Iterator[list[Change]]:
        """Cut changes into commits, in their order, keeping ``last`` together if that can be."""
        groups: list[Sequence[Change]] = [[change] for change in changes]
        groups += [last] if self.fits(last) else [[change] for change in last]
        commit: dict[str, Change] = {}
        size = 0
        for group in filter(None, groups):
            added = _inline_bytes(group)
            full = _weight(len(commit) + len(group), size + added) > self._operations
            if commit and (full or any(change.path in commit for change in group)):
                yield [*commit.values()]
                commit, size = {}, 0
            commit |= {change.path: change for change in group}
            size += added
        if commit:
            yield [*commit.values()]

    def shrink(self, failed: Sequence[Change]) -> bool:
        """Whether these changes will now take several commits."""
        weight = _weight(len(failed), _inline_bytes(failed))
        if weight <= _FEWEST_OPERATIONS or len(failed) == 1:
            return False
        self._operations, self._successes = max(weight // 2, _FEWEST_OPERATIONS), 0
        return True

    def succeeded(self) -> None:
        """A short outage must not leave a long upload with tiny commits, as each hour has few."""
        self._successes += 1
        if self._successes % _COMMITS_BEFORE_GROWING == 0:
            self._operations = min(2 * self._operations, limits.COMMIT_OPERATIONS)


def _inline_bytes(changes: Sequence[Change]) -> int:
    return sum(change.inline_bytes for change in changes)


def _weight(operations: int, inline_bytes: int) -> int:
    """The size of a commit in operations, where a full body counts as a full commit."""
    return max(operations, math.ceil(inline_bytes * limits.COMMIT_OPERATIONS / INLINE_BYTES))
