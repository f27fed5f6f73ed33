"""The Hub cache on this machine, into which only files with the right hash are let.

The layout is the one that huggingface_hub documents, so the two share their downloads:
``refs/<revision>`` names a commit, and ``snapshots/<commit>/<path>`` links to ``blobs/<hash>``.
"""

import contextlib
import json
import os
import re
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from hubzarr._common import jsonio
from hubzarr._common.paths import is_safe
from hubzarr.errors import UsageError
from hubzarr.storage import assets, scratch
from hubzarr.storage.folder.tree import unreadable
from hubzarr.storage.hashes import File
from hubzarr.storage.hub.address import Address


class Copy(NamedTuple):
    """A file in the cache, and what hashing it gave."""

    location: Path
    file: File


class Cache:
    """One repo's folder in the cache."""

    def __init__(self, address: Address) -> None:
        name = f"{address.kind}s--" + address.repo_id.replace("/", "--")
        self._setting, root = "HF_HUB_CACHE", Path(constants.HF_HUB_CACHE)
        if address.kind != "dataset":  # the Hub's tools would call it a corrupt repo
            self._setting, root = (
                "HF_ASSETS_CACHE",
                assets.path("buckets"),
            )
            name += "--" + jsonio.fingerprint(address.label)
        self._root = root.expanduser() / name
        self._locks = self._root.parent / ".locks" / name

    def _at(self, *parts: str) -> Path:
        if not is_safe(path := "/".join(parts)):
            raise UsageError(f"{path!r} would lie outside the cache. Check the revision.")
        return self._root / path

    def writing(self) -> contextlib.AbstractContextManager[None]:
        way_out = f"set {self._setting} to another disk, or pass streaming=True"
        return scratch.writing(self._root.parent, way_out)

    def commit_of(self, revision: str) -> str:
        """Where ``revision`` was when it was last loaded."""
        try:
            commit = self._at("refs", revision).read_text(errors="replace")
        except OSError:
            return revision
        return commit if commit.isalnum() else revision

    def remember(self, revision: str, commit: str) -> None:
        if self.commit_of(revision) != commit:
            with self.writing():
                assets.write_whole(self._at("refs", revision), commit.encode())

    def find(self, commit: str, path: str) -> Copy | None:
        """A file is hashed if it is new to us or was touched since, and evicted if it is wrong."""
        return self._checked(self._at("snapshots", commit, path), path)

    def find_blob(self, file: File) -> Copy | None:
        """A copy by its hash alone."""
        blobs = (self._at("blobs", name) for name in _blob_names(file))
        return next(filter(None, (self._checked(blob, file.path) for blob in blobs)), None)

    def doubt(self, location: Path) -> None:
        """Have a copy hashed again when it is next looked for."""
        with contextlib.suppress(OSError):
            _note_of(location).unlink()

    def _checked(self, pointer: Path, path: str) -> Copy | None:
        try:
            location = pointer.resolve(strict=True)
            version, noted = _read_note(location)
            if noted and version == _version(location):
                return Copy(location, noted)
            version = _version(location)
            claimed = _named(pointer, version[0]) or noted
            file = (claimed or File("", 0)).hashed_alike(location)._replace(path=path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise unreadable(str(pointer), error) from None
        if claimed and claimed.matches(file) is False:
            with self.writing():
                location.unlink(missing_ok=True)
                pointer.unlink(missing_ok=True)
            return None
        return _note(Copy(location, file), version)

    def add(self, commit: str, file: File, stated: File, fill: Callable[[Path], File]) -> Copy:
        """Unless the blob that the Hub has ``stated`` is here, ``fill`` writes and hashes it."""
        from huggingface_hub.utils import WeakFileLock  # slow to import

        name = next(iter(_blob_names(stated)), jsonio.fingerprint([commit, file.path]))
        pointer, blob = self._at("snapshots", commit, file.path), self._at("blobs", name)
        with self.writing():
            for folder in (self._locks, blob.parent, pointer.parent):
                folder.mkdir(parents=True, exist_ok=True)
            with WeakFileLock(self._locks / f"{name}.lock"):  # ranks share one download
                if blob.exists():
                    _point(pointer, blob)
                copy = self.find(commit, file.path)
                same = copy and file.matches(copy.file)
                if copy and (same or (same is None and not file.xet)):  # a commit vouches for it
                    return copy
                # Some file systems lock for one machine only.
                partial = blob.with_name(f"{name}.{socket.gethostname()}.incomplete")
                try:
                    file = fill(partial)
                    # File times are coarse: a write just after this must still give another.
                    os.utime(partial, (time.time() - 2,) * 2)
                    partial.replace(blob)
                finally:
                    partial.unlink(missing_ok=True)
                _point(pointer, blob)
                location = (blob if blob.exists() else pointer).resolve()
                return _note(Copy(location, file), _version(location))


def _point(pointer: Path, blob: Path) -> None:
    if pointer.resolve() == blob.resolve():
        return
    pointer.unlink(missing_ok=True)
    if not constants.HF_HUB_DISABLE_SYMLINKS:
        with contextlib.suppress(OSError):  # on Windows, few users may make links
            pointer.symlink_to(os.path.relpath(blob, pointer.parent))
            return
    blob.replace(pointer)


def _blob_names(file: File) -> list[str]:
    return [name for name in (file.xet and f"xet-{file.xet}", file.sha256, file.git) if name]


def _named(pointer: Path, size: int) -> File | None:
    """What a file must be, by the name of its blob."""
    name = pointer.resolve().name if pointer.is_symlink() or pointer.parent.name == "blobs" else ""
    if re.fullmatch(r"xet-[0-9a-f]{64}", name):
        return File("", size, xet=name.removeprefix("xet-"))
    if re.fullmatch(r"[0-9a-f]{64}", name):
        return File("", size, sha256=name)
    return File("", size, git=name) if re.fullmatch(r"[0-9a-f]{40}", name) else None


def _version(location: Path) -> list[int]:
    status = location.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _note_of(location: Path) -> Path:
    name = jsonio.fingerprint(str(location))
    return assets.path("hashes", name)


def _note(copy: Copy, version: list[int]) -> Copy:
    with contextlib.suppress(OSError):  # without its note, a file is merely hashed again
        assets.write_whole(_note_of(copy.location), jsonio.dumps([version, copy.file]))
    return copy


def _read_note(location: Path) -> tuple[list[int], File | None]:
    try:
        version, fields = json.loads(_note_of(location).read_bytes())
        return version, File(*fields)
    except (OSError, TypeError, ValueError):
        return [], None
