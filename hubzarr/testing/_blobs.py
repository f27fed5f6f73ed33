"""Large files on disk, named by their sha256."""

import hashlib
import secrets
from collections.abc import Container, Iterable
from io import BufferedReader
from pathlib import Path

from hubzarr.testing._http import Refusal


class Blobs:
    """The folder that holds the large files of every repo."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir()

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def open(self, sha256: str) -> BufferedReader:
        return open(f"{self._folder}/{sha256}", "rb")

    def write(self, blocks: Iterable[bytes], expected: str | None = None) -> tuple[str, int]:
        """Store a blob and return its sha256 and size. A failed write leaves nothing behind."""
        partial = self._folder / f"{secrets.token_hex(8)}.partial"
        digest, size = hashlib.sha256(), 0
        try:
            with partial.open("wb") as file:
                for block in blocks:
                    digest.update(block)
                    size += file.write(block)
            sha256 = digest.hexdigest()
            if expected not in (None, sha256):
                raise Refusal(400, f"The upload has sha256 {sha256}, expected {expected}")
            partial.replace(self.path(sha256))
        finally:
            partial.unlink(missing_ok=True)
        return sha256, size

    def keep_only(self, wanted: Container[str]) -> None:
        for path in list(self._folder.iterdir()):
            if not path.suffix and path.name not in wanted:
                path.unlink()
