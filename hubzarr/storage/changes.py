"""The operations of a commit, and how to order many so that each prefix is safe to stop at."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hubzarr import limits
from hubzarr._common.paths import basename
from hubzarr.arrays.spec import METADATA_FILES
from hubzarr.storage.hashes import File

INLINE_BYTES = 100 * 10**6
"""What one commit may carry of the files that the Hub keeps in git."""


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


def fits_one_commit(changes: Sequence[Change]) -> bool:
    return (
        len(changes) <= limits.COMMIT_OPERATIONS
        and sum(c.inline_bytes for c in changes) <= INLINE_BYTES
    )


def in_commits(changes: Iterable[Change], last: Sequence[Change] = ()) -> list[list[Change]]:
    """Cut changes into commits, in their order, keeping ``last`` together if that can be."""
    commits: list[list[Change]] = [[]]
    paths: set[str] = set()
    size = 0
    groups: list[Sequence[Change]] = [[change] for change in changes]
    groups += [last] if fits_one_commit(last) else [[change] for change in last]
    for group in groups:
        added = sum(change.inline_bytes for change in group)
        full = len(paths) + len(group) > limits.COMMIT_OPERATIONS or size + added > INLINE_BYTES
        if paths and (full or any(change.path in paths for change in group)):
            commits.append([])
            paths, size = set(), 0
        commits[-1] += group
        paths |= {change.path for change in group}
        size += added
    return [commit for commit in commits if commit]
