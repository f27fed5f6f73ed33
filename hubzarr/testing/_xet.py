"""Xet without a CAS server: `hf_xet` accepts a `local://` folder as its endpoint.

Only one process at a time can open such a folder, so every token names a new one. A commit copies
the files it needs out of the upload folders into ordinary blobs, which the CDN can serve.
"""

import shutil
import struct
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hubzarr.testing._blobs import Blobs

_RECORD = 48
_EMPTY = "0" * 64
_HAS_VERIFICATION, _HAS_SHA256 = 1 << 31, 1 << 30


class _Upload(NamedTuple):
    """A file that a client has put into a Xet store."""

    store: Path
    xet_hash: str
    size: int
    sha256: str | None  # not stated for a bucket


class Xet:
    """The folders that clients use as Xet stores, and the copying between them and the blobs."""

    def __init__(self, folder: Path, blobs: Blobs) -> None:
        folder.mkdir()
        self._folder = folder
        self._blobs = blobs
        self._lock = threading.Lock()
        self._upload_stores: dict[Path, str] = {}
        self._parsed: set[Path] = set()
        self._uploads: dict[tuple[str, str], _Upload] = {}
        self._download_store = self._new_store()
        self._downloadable: set[str] = set()
        # Xet hashes by sha256, for the blobs that arrived through Xet.
        self.hashes: dict[str, str] = {}

    def upload_url(self, repo_id: str) -> str:
        with self._lock:
            store = self._new_store()
            self._upload_stores[store] = repo_id
        return _url(store)

    def download_url(self, sha256s: Iterable[str]) -> str:
        """Return the address of a store that holds those of the blobs that have a Xet hash."""
        with self._lock:
            missing = {sha256 for sha256 in sha256s if sha256 in self.hashes} - self._downloadable
            if missing:
                self._stock(missing)
            return _url(self._snapshot(self._download_store))

    def collect(self, repo_id: str, sha256s: Iterable[str]) -> dict[str, int]:
        """Turn those files that were uploaded to the repo into blobs, and return their sizes."""
        return dict(self.receive(repo_id, sha256s).values())

    def receive(self, repo_id: str, names: Iterable[str]) -> dict[str, tuple[str, int]]:
        """The same for files named by either hash, giving the sha256 and the size of each."""
        import hf_xet

        blobs = {}
        with self._lock:
            self._find_uploads()
            by_store: dict[Path, dict[str, _Upload]] = {}
            for name in names:
                if name == _EMPTY:
                    blobs[name] = self._blobs.write([])
                elif upload := self._uploads.get((repo_id, name)):
                    by_store.setdefault(upload.store, {})[name] = upload
            for store, uploads in by_store.items():
                snapshot = self._snapshot(store)
                group = self._session.new_download_stream_group(endpoint=_url(snapshot))
                for name, upload in uploads.items():
                    stream = group.download_stream(hf_xet.XetFileInfo(upload.xet_hash, upload.size))
                    blobs[name] = self._blobs.write(stream, upload.sha256)
                    self.hashes[blobs[name][0]] = upload.xet_hash
                shutil.rmtree(snapshot, ignore_errors=True)
        return blobs

    def hash_of(self, sha256: str) -> str:
        """Return the Xet hash of a blob, however it arrived."""
        import hf_xet

        if sha256 not in self.hashes:
            self.hashes[sha256] = hf_xet.hash_files([str(self._blobs.path(sha256))])[0].hash
        return self.hashes[sha256]

    def drop_uploads(self) -> None:
        with self._lock:
            self._find_uploads()
            self._uploads.clear()

    @cached_property
    def _session(self) -> Any:
        import hf_xet

        return hf_xet.XetSession(config=hf_xet.XetConfig().with_config("telemetry.enabled", False))

    def _stock(self, sha256s: set[str]) -> None:
        # The store stays open until `commit` goes out of scope.
        with self._session.new_upload_commit(endpoint=_url(self._download_store)) as commit:
            for sha256 in sha256s:
                commit.start_upload_file(str(self._blobs.path(sha256)), sha256=sha256)
        self._downloadable |= sha256s

    def _new_store(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def _snapshot(self, store: Path) -> Path:
        """Return a store with the same data and its own copy of the index, which holds the lock."""
        snapshot = self._new_store()
        data = snapshot / "xet/xorbs"
        data.mkdir(parents=True)
        for entry in store.glob("xet/xorbs/*"):
            if entry.is_dir():
                (data / entry.name).symlink_to(entry, target_is_directory=True)
            else:
                shutil.copyfile(entry, data / entry.name)
        return snapshot

    def _find_uploads(self) -> None:
        for store, repo_id in self._upload_stores.items():
            for shard in set(store.glob("xet/xorbs/shards/[!.]*.mdb")) - self._parsed:
                for sha256, xet_hash, size in _shard_files(shard.read_bytes()):
                    upload = _Upload(store, xet_hash, size, sha256)
                    self._uploads[repo_id, xet_hash] = upload
                    self._uploads[repo_id, sha256 or xet_hash] = upload
                self._parsed.add(shard)


def _url(store: Path) -> str:
    return f"local://{store}"


def _shard_files(shard: bytes) -> Iterator[tuple[str | None, str, int]]:
    """Yield the sha256, Xet hash and size of each file: a commit names only the first."""
    offset = _RECORD
    while shard[offset : offset + 32] != b"\xff" * 32:
        xet_hash = _hash_at(shard, offset)
        flags, terms = struct.unpack_from("<II", shard, offset + 32)
        offset += _RECORD
        # Each term is a 32-byte hash, four bytes of flags and then its unpacked length.
        size = sum(
            struct.unpack_from("<I", shard, offset + term * _RECORD + 36)[0]
            for term in range(terms)
        )
        offset += terms * _RECORD * (2 if flags & _HAS_VERIFICATION else 1)
        yield _hash_at(shard, offset) if flags & _HAS_SHA256 else None, xet_hash, size
        offset += _RECORD * bool(flags & _HAS_SHA256)


def _hash_at(shard: bytes, offset: int) -> str:
    return "".join(f"{word:016x}" for word in struct.unpack_from("<4Q", shard, offset))
