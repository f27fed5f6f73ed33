"""Any file system that fsspec knows."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from hubzarr._common.paths import basename, glob, is_safe, join, split_glob
from hubzarr._common.text import without_secrets
from hubzarr._common.threads import waiting
from hubzarr.errors import DataError, HubzarrError, MissingExtraError
from hubzarr.storage.tree import ListedTree, Place

_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "created")


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn whatever another library's storage raises into a clear error."""
    try:
        with waiting():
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


class UrlTree(ListedTree):
    """The files at or below a URL."""

    remote = True

    def __init__(self, filesystem: Any, root: str, url: str) -> None:
        self.filesystem, self.root, self.url = filesystem, root.rstrip("/"), url

    def label(self, path: str) -> str:
        return join(without_secrets(self.url).rstrip("/"), path).rstrip("/")

    def read(self, path: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        with reaching(self.label(path)):
            data = bytes(self.filesystem.cat_file(join(self.root, path), start=start, end=stop))
            if len(data) != stop - start:
                raise OSError(f"got {len(data):,} bytes instead of {stop - start:,}")
        return data

    def _listing(self, path: str = "") -> dict[str, dict[str, Any]]:
        with reaching(self.url):
            self.filesystem.invalidate_cache()
            found = self.filesystem.find(join(self.root, path), detail=True)
        prefix = self.root.strip("/")
        keys = {path.lstrip("/").removeprefix(prefix).lstrip("/"): found[path] for path in found}
        return {key: info for key, info in keys.items() if is_safe(key)}

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return {path: int(info["size"]) for path, info in self._listing().items()}

    def stamp(self, path: str, skim: bool) -> Hashable:
        return sum(
            hash((key, *(str(info.get(field)) for field in _VERSION_FIELDS)))
            for key, info in self._listing(path).items()
        )


def places(url: str, match: bool = True) -> list[Place]:
    """What a URL matches, or else what it names."""
    import fsspec

    def place(root: str, url: str) -> Place:
        size = int(filesystem.size(root)) if root and filesystem.isfile(root) else None
        return Place(UrlTree(filesystem, root, url), "", without_secrets(url).rstrip("/"), size)

    def names_in(path: str) -> list[str]:
        folder = join(top, path)
        listed = filesystem.ls(folder, detail=False) if filesystem.isdir(folder) else []
        names = (name.rstrip("/") for name in listed)
        return [basename(name) for name in names if name != folder]

    with reaching(url):
        filesystem, root = fsspec.url_to_fs(url)
        top, pattern = split_glob(root := root.rstrip("/"))
        matches = [join(top, path) for path in glob(pattern, names_in)] if pattern and match else []
        found = [place(path, filesystem.unstrip_protocol(path)) for path in matches]
        return found or [place(root, url)]
