"""How a file in a repo is identified."""

import hashlib
import tempfile
from pathlib import Path
from typing import NamedTuple

from hubzarr import limits
from hubzarr.errors import StaleIndexError, needs
from hubzarr.storage import scratch

Contents = bytes | Path


class File(NamedTuple):
    """A repo knows a file by its SHA-256 or by its git blob id, and a bucket by its Xet hash."""

    path: str
    size: int
    sha256: str | None = None
    git: str | None = None
    xet: str | None = None

    @property
    def digest(self) -> str | None:
        return self.xet or self.sha256 or self.git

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

    def with_xet(self, contents: Contents) -> "File":
        with needs("A bucket", "hf_xet"):
            from hf_xet import hash_files
        if isinstance(contents, Path):
            return self._replace(xet=hash_files([str(contents)])[0].hash)
        with scratch.writing(scratch.temporary_folder()), tempfile.TemporaryDirectory() as folder:
            (location := Path(folder, "file")).write_bytes(contents)
            return self.with_xet(location)

    def hashed_alike(self, contents: Contents) -> "File":
        """A file of these contents at this path, with the kinds of hash that this one has."""
        if isinstance(contents, Path):
            file = File.on_disk(self.path, contents)
        else:
            file = File.of_bytes(self.path, contents)
        return file.with_xet(contents) if self.xet else file

    def matches(self, other: "File") -> bool | None:
        """Whether the contents are equal; None if the two have no kind of hash in common."""
        if self.size != other.size:
            return False
        if self.xet and other.xet:
            return self.xet == other.xet or not self.size
        if self.sha256 and other.sha256:
            return self.sha256 == other.sha256
        if self.git and other.git and len(self.git) == len(other.git):
            return self.git == other.git
        return None


def changed(label: str, how: str) -> StaleIndexError:
    return StaleIndexError(
        f"{label} {how}, so the index no longer describes the data. If an upload has finished "
        "since it was opened, open it again. Else, if the change was intended, run `hubzarr index` "
        "(without write access, add --output FILE and pass index=FILE); if not, `hubzarr verify` "
        "lists the damage."
    )
