"""Any file system that fsspec knows."""

import glob
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hubzarr._common.paths import is_safe, join
from hubzarr._common.text import without_secrets
from hubzarr.errors import DataError, HubzarrError, MissingExtraError
from hubzarr.storage.blobs import Blob, Files
from hubzarr.storage.tree import ListedTree

_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except HubzarrError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"Reading {without_secrets(url)} needs a package: {error}"
        ) from None
    except Exception as error:  # each file system has its own errors
        raise DataError(
            without_secrets(f"Cannot read {url} ({type(error).__name__}: {error}). ")
            + "Check the URL and your credentials."
        ) from None


@dataclass(frozen=True, repr=False)
class UrlFiles(Files):
    filesystem: Any
    root: str
    url: str
    remote = True

    @classmethod
    def open(cls, url: str) -> "UrlFiles":
        import fsspec

        with _reaching(url):
            filesystem, root = fsspec.url_to_fs(url)
        return cls(filesystem, root.rstrip("/"), url)

    def label(self, path: str) -> str:
        return join(without_secrets(self.url).rstrip("/"), path)

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        with _reaching(self.label(path)):
            data = bytes(self.filesystem.cat_file(join(self.root, path), start=start, end=stop))
            if len(data) != stop - start:
                raise OSError(f"got {len(data):,} bytes instead of {stop - start:,}")
        return data

    def matches(self) -> list[str]:
        """The URLs that the root stands for, if it is a glob."""
        if not glob.has_magic(self.root):
            return []
        with _reaching(self.url):
            paths = self.filesystem.glob(self.root)
            return [self.filesystem.unstrip_protocol(path) for path in paths if path != self.root]

    def file_size(self) -> int | None:
        """The size of the root, if that is a file."""
        with _reaching(self.url):
            is_file = self.root and self.filesystem.isfile(self.root)
            return int(self.filesystem.size(self.root)) if is_file else None

    def listing(self) -> dict[str, dict[str, Any]]:
        with _reaching(self.url):
            self.filesystem.invalidate_cache()
            found = self.filesystem.find(self.root, detail=True)
        prefix = self.root.strip("/")
        keys = {path.lstrip("/").removeprefix(prefix).lstrip("/"): found[path] for path in found}
        return {key: info for key, info in keys.items() if is_safe(key)}


class UrlTree(ListedTree):
    def __init__(self, files: UrlFiles) -> None:
        self._source = files
        listing = files.listing()
        super().__init__(files, {key: Blob(key, 0, int(listing[key]["size"])) for key in listing})

    def stamp(self, folder: str) -> Hashable:
        listing = self._source.listing().items()
        return sum(
            hash((key, *(str(info.get(field)) for field in _VERSION_FIELDS)))
            for key, info in listing
            if key.startswith(folder)
        )
