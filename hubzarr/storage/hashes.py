"""How a file in a repo is identified."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from hubzarr import limits
from hubzarr.errors import StaleIndexError


class File(NamedTuple):
    """The Hub knows a large file by its SHA-256, and one kept in git by its blob id."""

    path: str
    size: int
    sha256: str | None = None
    git: str | None = None

    @classmethod
    def of_bytes(cls, path: str, data: bytes) -> "File":
        git = None
        if len(data) <= limits.GIT_FILE_BYTES:
            git = hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()
        return cls(path, len(data), hashlib.sha256(data).hexdigest(), git)

    @classmethod
    def on_disk(cls, path: str, location: Path, sha256: str | None = None) -> "File":
        """Hash the file at ``location``; a known ``sha256`` saves reading a large one."""
        size = location.stat().st_size
        if size <= limits.GIT_FILE_BYTES:
            return cls.of_bytes(path, location.read_bytes())
        if sha256 is None:
            with location.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path, size, sha256)

    def matches(self, other: "File") -> bool | None:
        """Whether the contents are equal; None if the two have no kind of hash in common."""
        if self.size != other.size:
            return False
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        if self.git and other.git and len(self.git) == len(other.git):
            return self.git == other.git
        return None


def changed(label: str, how: str) -> StaleIndexError:
    return StaleIndexError(
        f"{label} {how}, so the index no longer describes the data. If that was intended, run "
        "`hubzarr index` (without write access, add --output FILE and pass index=FILE); if not, "
        "`hubzarr verify` lists the damage."
    )
